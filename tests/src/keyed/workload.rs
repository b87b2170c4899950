//! One object named `web`, of a built-in kind or of ours, in a namespace of its own.

use std::ops::Deref;

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, Pod},
    jiff::{SignedDuration, Timestamp},
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch},
};
use serde_json::{Value, json};
use workload_sdk::pod::PodFacts;
use workload_sdk_testkit::{PodBehavior, eventually};

use super::{image, key};
use crate::{
    rollouts::template,
    support::{Running, Scene},
};

pub struct Workload {
    scene: Scene,
    resource: ApiResource,
    pub api: Api<DynamicObject>,
    pub claims: Api<PersistentVolumeClaim>,
    /// `None` for a built-in kind.
    pub controller: Option<Running>,
}

impl Deref for Workload {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

pub fn claim_templates() -> Value {
    json!([{
        "metadata": { "name": "data", "labels": { "backup": "daily" }, "annotations": { "note": "x" } },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
    }])
}

impl Workload {
    /// The object does not exist yet. For one of our kinds, the example's controller runs.
    pub async fn new(kind: &str) -> Result<Self> {
        let mut workload = Self::without_controller(kind).await?;
        let controller = kind
            .starts_with("My")
            .then(|| workload.run(workloads::manager()));
        workload.controller = controller;
        Ok(workload)
    }

    pub async fn without_controller(kind: &str) -> Result<Self> {
        let scene = super::scene(&kind.to_lowercase()).await?;
        let group = if kind.starts_with("My") {
            "apps.example.com"
        } else {
            "apps"
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        Ok(Self {
            api: Api::namespaced_with(scene.client.clone(), &scene.namespace, &resource),
            claims: Api::namespaced(scene.client.clone(), &scene.namespace),
            controller: None,
            resource,
            scene,
        })
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    /// Its Pods run the image `v1`, unless `spec` says otherwise.
    pub fn manifest(&self, spec: &Value) -> Result<DynamicObject> {
        let mut object = json!({
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": { "name": "web" },
            "spec": { "selector": { "matchLabels": { "app": "web" } }, "template": template("v1") },
        });
        object["spec"]["template"]["spec"]["automountServiceAccountToken"] = false.into();
        json_patch::merge(&mut object["spec"], spec);
        Ok(serde_json::from_value(object)?)
    }

    pub async fn create(&self, spec: Value) -> Result<()> {
        let object = self.manifest(&spec)?;
        self.api.create(&Default::default(), &object).await?;
        Ok(())
    }

    pub async fn edit(&self, spec: Value) -> Result<()> {
        let patch = Patch::Merge(json!({ "spec": spec }));
        self.api.patch("web", &Default::default(), &patch).await?;
        Ok(())
    }

    pub async fn set_image(&self, image: &str) -> Result<()> {
        self.edit(json!({ "template": template(image) })).await
    }

    /// Waits for a status that answers the current spec and meets `expected`.
    pub async fn reports(&self, expected: impl Fn(&Value) -> bool) -> Result<Value> {
        let generation = self.api.get("web").await?.metadata.generation;
        let status = || async {
            self.api
                .get("web")
                .await
                .map(|it| it.data["status"].clone())
        };
        let reached = |it: &Value| it["observedGeneration"].as_i64() >= generation && expected(it);
        Ok(eventually("the status", status).satisfies(reached).await?)
    }

    /// Waits for a `ReplicaFailure` with this reason, and returns its message.
    pub async fn fails_with(&self, reason: &str) -> Result<String> {
        let is_failing = |it: &Value| condition(it, "ReplicaFailure")["reason"] == reason;
        let status = self.reports(is_failing).await?;
        Ok(condition(&status, "ReplicaFailure")["message"].to_string())
    }

    pub async fn complete(&self) -> Result<Value> {
        self.reports(|it| condition(it, "Reconciling").is_null())
            .await
    }

    /// Waits for a whole pass that begins after now: a chance to do what must not be done.
    pub async fn another_pass(&self) -> Result<Value> {
        let generation = self.api.get("web").await?.metadata.generation;
        self.ask_for_a_pass(generation.unwrap_or_default()).await?;
        self.reports(|_| true).await
    }

    /// Takes the object beyond its present `generation`, by an edit that moves no Pod.
    pub async fn ask_for_a_pass(&self, generation: i64) -> Result<()> {
        self.edit(json!({ "revisionHistoryLimit": 100 + generation }))
            .await
    }

    /// In the order of their keys, without those that have failed.
    pub async fn own_pods(&self) -> Result<Vec<Pod>> {
        let params = ListParams::default().labels("app=web");
        let params = params.fields("status.phase!=Failed");
        let mut pods = self.pods.list(&params).await?.items;
        pods.retain(|pod| !pod.owner_references().is_empty());
        pods.sort_by_key(|pod| (key(pod), image(pod).to_owned()));
        Ok(pods)
    }

    /// Waits until the Pods are the words of `expected`. `2:v1` is a ready Pod of key 2 and image
    /// `v1`, `2:v1?` is one that is not ready, and `2:v1-` is terminating.
    pub async fn runs(&self, expected: &str) -> Result<()> {
        let word = |pod: &Pod| format!("{}:{}", key(pod), describe(pod));
        let pods = || async {
            let words: Vec<_> = self.own_pods().await?.iter().map(word).collect();
            anyhow::Ok(words.join(" "))
        };
        eventually("the Pods", pods).is(expected).await?;
        Ok(())
    }

    pub async fn pod_of(&self, wanted: usize) -> Result<Pod> {
        let mut pods = self.own_pods().await?.into_iter();
        let pod = pods.find(|it| key(it) == wanted.to_string());
        pod.with_context(|| format!("key {wanted} has no Pod"))
    }

    /// Changes what its node does with this very Pod, and not with a later one of the same name.
    pub async fn set_behavior(&self, pod: &Pod, behavior: PodBehavior) -> Result<()> {
        let annotations = json!({ PodBehavior::KEY: behavior.as_str() });
        let patch = json!({ "metadata": { "annotations": annotations } });
        self.patch_pod(&pod.name_any(), patch).await.map(drop)
    }

    /// Leaves the Pod as it is ten minutes after its node has stopped answering.
    pub async fn lose_node_of(&self, name: &str, uid: &str) -> kube::Result<Pod> {
        let params = Default::default();
        let annotations = json!({ PodBehavior::KEY: PodBehavior::Manual.as_str() });
        let patch = json!({ "metadata": { "uid": uid, "annotations": annotations } });
        self.pods.patch(name, &params, &Patch::Merge(patch)).await?;

        let since = format!("{:.0}", Timestamp::now() - SignedDuration::from_mins(10));
        let unready = json!({ "type": "Ready", "status": "False", "lastTransitionTime": since });
        let patch = json!({ "metadata": { "uid": uid }, "status": { "conditions": [unready] } });
        let patch = Patch::Strategic(patch);
        self.pods.patch_status(name, &params, &patch).await
    }

    /// Waits until this very Pod is gone or has failed.
    pub async fn outlives(&self, pod: &Pod) -> Result<()> {
        let is_there = || async {
            let pods = self.own_pods().await?;
            anyhow::Ok(pods.iter().any(|it| it.uid() == pod.uid()))
        };
        eventually("the Pod is there", is_there).is(false).await?;
        Ok(())
    }
}

/// The image, and `-` if the Pod is terminating or else `?` if it is not ready.
pub fn describe(pod: &Pod) -> String {
    let state = match (&pod.metadata.deletion_timestamp, pod.is_ready()) {
        (Some(_), _) => "-",
        (None, false) => "?",
        (None, true) => "",
    };
    format!("{}{state}", image(pod))
}

pub fn condition<'a>(status: &'a Value, type_: &str) -> &'a Value {
    let mut all = status["conditions"].as_array().into_iter().flatten();
    all.find(|it| it["type"] == type_).unwrap_or(&Value::Null)
}
