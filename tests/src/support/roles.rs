//! Running a controller with nothing but the permissions that its own `rbac` output grants.

use anyhow::{Context, Result};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::{Api, Config};
use serde_json::{Value, json};
use workload_sdk::{Manager, Options};
use workload_sdk_testkit::eventually;

use super::{Running, Scene};

impl Scene {
    /// Runs `manager` through the proxy, as its service account in the scene's namespace.
    pub async fn run_with_roles(&self, manager: Manager, options: Options) -> Result<Running> {
        let config = self
            .grant(&manager.rbac_yaml(&self.namespace, &options)?)
            .await?;
        Ok(Running::start(manager, config, options))
    }

    /// Applies `rbac`, and waits until each role is in force. The configuration acts as its account.
    pub async fn grant(&self, rbac: &str) -> Result<Config> {
        self.cluster
            .kubectl(["apply", "-f", "-"])
            .stdin(rbac)
            .await?;
        let documents = rbac.split("---\n").map(serde_saphyr::from_str::<Value>);
        let documents = documents.collect::<Result<Vec<_>, _>>()?;
        let account = documents[0]["metadata"]["name"]
            .as_str()
            .context("no account")?;
        let user = format!("system:serviceaccount:{}:{account}", self.namespace);
        let reviews = Api::<SubjectAccessReview>::all(self.client.clone());
        for [role, _binding] in documents
            .array_windows()
            .filter(|[_, it]| it["roleRef"].is_object())
        {
            let rule = &role["rules"][0];
            let review = serde_json::from_value(
                json!({ "spec": { "user": user, "resourceAttributes": {
                "namespace": role["metadata"]["namespace"],
                "group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": rule["verbs"][0],
                "name": rule["resourceNames"][0],
            } } }),
            )?;
            let is_allowed = || async {
                let answer = reviews.create(&Default::default(), &review).await?;
                anyhow::Ok(serde_json::to_value(answer)?["status"]["allowed"].take())
            };
            eventually("the role is in force", is_allowed)
                .is(true)
                .await?;
        }
        let mut config = self.proxy.config();
        config.auth_info.impersonate = Some(user);
        config.default_namespace = self.namespace.clone();
        Ok(config)
    }

    /// `kubectl` in the scene's namespace. The words of `line` are separated by spaces.
    pub async fn kubectl(&self, line: &str) -> Result<String> {
        Ok(self
            .cluster
            .kubectl(["-n", &self.namespace].into_iter().chain(line.split(' ')))
            .await?)
    }

    /// Waits until `kubectl` prints `expected`.
    pub async fn shows(&self, line: &str, expected: &str) -> Result<()> {
        eventually(line, || self.kubectl(line)).is(expected).await?;
        Ok(())
    }
}
