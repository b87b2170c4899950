//! Dependents on the real API server, under the generated roles.
//!
//! The controller here keeps whatever an annotation on the set `web` lists, so each test declares its own.

mod faults;
mod keeping;
mod refusals;
mod repairs;

use std::{
    ops::Deref,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::Result;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::ResourceExt;
use myreplicaset::MyReplicaSetStatus;
use serde_json::{Value, json};
use workload_sdk::{Action, Controller, Error, Manager, dependents::Dependent};
use workload_sdk_testkit::proxy::Request;

use crate::support::{Cx, Declared, Outcome, Running, Scene, Set, failure, parked_set};

/// An item of the list is an object, `["adopt", object]`, `["replace", object]`, `"return"` or `"again"`.
async fn reconcile(set: Set, cx: Cx) -> Outcome {
    let annotation = |key| set.annotations().get(key).cloned().unwrap_or_default();
    let items: Vec<Value> = serde_json::from_str(&annotation("dependents")).unwrap_or_default();
    let keep = async {
        let mut all = cx.dependents();
        for item in items {
            all = match item.as_str().or(item[0].as_str()) {
                Some("return") => return Ok(()),
                Some("again") => cx.dependents(),
                Some("adopt") => all.keep(Dependent::new(&item[1]).adopt()),
                Some(_) => all.keep(Dependent::new(&item[1]).replace_if_immutable()),
                None => all.keep(item),
            };
        }
        all.await
    };
    let kept: Result<(), Error> = keep.await;
    let mut status = set.status.clone().unwrap_or_default();
    status.observed_generation = set.metadata.generation.unwrap_or_default();
    status.selector = annotation("round");
    status
        .conditions
        .report("ReplicaFailure", kept.as_ref().err());
    cx.set_status(&status).await?;
    kept.map(|()| Action::await_change())
}

fn controller() -> Declared {
    Controller::new(reconcile)
        .keeps::<ConfigMap>()
        .keeps::<Secret>()
        .keeps::<k8s_openapi::api::core::v1::PersistentVolumeClaim>()
        .keeps::<Service>()
        .keeps::<PodDisruptionBudget>()
        .keeps::<pieces::Crew>()
}

fn manager() -> Manager {
    Manager::new("keeper").controller(controller())
}

fn config_map(name: &str, data: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": data })
}

fn service(spec: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": "web" }, "spec": spec })
}

struct Yard {
    scene: Scene,
    controller: Running,
    rounds: AtomicUsize,
}

impl Deref for Yard {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Yard {
    async fn start() -> Result<Self> {
        let scene = Scene::new("dependents").await?;
        scene.create_set(parked_set("web", 0)).await?;
        let controller = scene.run_with_roles(manager(), scene.options()).await?;
        Ok(Self {
            scene,
            controller,
            rounds: AtomicUsize::new(1),
        })
    }

    /// Changes the annotations and the generation, and waits for a pass that has seen that.
    async fn annotate(
        &self,
        mut annotations: Value,
        expected: Option<&str>,
    ) -> Result<MyReplicaSetStatus> {
        let round = self.rounds.fetch_add(1, Relaxed);
        annotations["round"] = round.to_string().into();
        let patch = json!({ "metadata": { "annotations": annotations }, "spec": { "minReadySeconds": round } });
        self.patch_set("web", patch).await?;
        self.status("web", |it| {
            it.selector == round.to_string() && failure(it) == expected
        })
        .await
    }

    async fn declare(&self, items: Value) -> Result<()> {
        self.annotate(json!({ "dependents": items.to_string() }), None)
            .await
            .map(drop)
    }

    /// Returns the failure's message.
    async fn declare_failing(&self, items: Value, reason: &str) -> Result<String> {
        self.annotate(json!({ "dependents": items.to_string() }), Some(reason))
            .await?;
        self.failure_message(reason).await
    }

    async fn another_pass(&self) -> Result<()> {
        self.annotate(json!({}), None).await.map(drop)
    }

    /// Null if there is none.
    async fn get(&self, kind_and_name: &str) -> Result<Value> {
        let text = self
            .kubectl(&format!("get {kind_and_name} --ignore-not-found -o json"))
            .await?;
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }

    async fn has_data(&self, name: &str, data: &str) -> Result<()> {
        self.shows(
            &format!("get configmap {name} --ignore-not-found -o jsonpath={{.data}}"),
            data,
        )
        .await
    }

    /// The requests for single dependents.
    fn requests(&self) -> Vec<Request> {
        let mut all = self.proxy.requests();
        all.retain(|it| it.name.is_some() && !["myreplicasets", "events"].contains(&&*it.resource));
        all
    }

    /// Fails unless two further passes send nothing.
    async fn assert_settled(&self) -> Result<()> {
        self.another_pass().await?;
        self.proxy.clear_requests();
        self.another_pass().await?;
        self.another_pass().await?;
        let sent = self.requests();
        anyhow::ensure!(sent.is_empty(), "{sent:#?}");
        Ok(())
    }
}
