//! One Job or MyJob named `work`, in a namespace of its own. Its Pods end only when a test ends them.

use std::ops::Deref;

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::Pod,
    jiff::{SignedDuration, Timestamp},
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch},
};
use serde_json::{Value, json};
use workload_sdk::{Manager, manifests::Permission, work::INDEX};
use workload_sdk_testkit::{PodBehavior, eventually};

use crate::support::{Running, Scene};

pub struct Job {
    scene: Scene,
    resource: ApiResource,
    pub api: Api<DynamicObject>,
    /// `None` for the built-in kind.
    pub controller: Option<Running>,
}

impl Deref for Job {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

pub fn manager() -> Manager {
    Manager::new("jobs")
        .controller(workloads::job::controller())
        .permit(Permission::on::<workloads::MyJob>(&["delete"]))
}

impl Job {
    /// The object does not exist yet, and no controller of ours runs.
    pub async fn new(kind: &str) -> Result<Self> {
        let scene = super::scene(&kind.to_lowercase()).await?;
        let group = if kind == "Job" {
            "batch"
        } else {
            "apps.example.com"
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        Ok(Self {
            api: Api::namespaced_with(scene.client.clone(), &scene.namespace, &resource),
            controller: None,
            resource,
            scene,
        })
    }

    pub async fn started(kind: &str, spec: Value) -> Result<Self> {
        let mut job = Self::new(kind).await?;
        job.restart();
        job.create(spec).await?;
        Ok(job)
    }

    /// Kills our controller if it runs, and starts another.
    pub fn restart(&mut self) {
        self.controller = None;
        self.controller = (self.resource.kind == "MyJob").then(|| self.run(manager()));
    }

    pub async fn stop(&mut self) -> Result<()> {
        self.controller
            .take()
            .context("no controller runs")?
            .stop()
            .await
    }

    pub fn manifest(&self, spec: &Value) -> Result<DynamicObject> {
        let pod = json!({
            "nodeName": "unattended", "restartPolicy": "Never", "automountServiceAccountToken": false,
            "containers": [{ "name": "main", "image": "busybox" }],
        });
        let mut object = json!({
            "apiVersion": self.resource.api_version, "kind": self.resource.kind,
            "metadata": { "name": "work" }, "spec": { "template": { "spec": pod } },
        });
        json_patch::merge(&mut object["spec"], spec);
        Ok(serde_json::from_value(object)?)
    }

    pub async fn create(&self, spec: Value) -> Result<()> {
        self.api
            .create(&Default::default(), &self.manifest(&spec)?)
            .await?;
        Ok(())
    }

    pub async fn edit(&self, spec: &Value) -> Result<()> {
        self.api
            .patch(
                "work",
                &Default::default(),
                &Patch::Merge(json!({ "spec": spec })),
            )
            .await?;
        Ok(())
    }

    /// Waits until the status has these values. A condition is given by its type, and its reason while it is true.
    pub async fn reports(&self, expected: Value) -> Result<()> {
        let fields = || async {
            let summary = summary(&self.api.get("work").await?.data["status"]);
            let names = expected.as_object().context("no object")?.keys();
            anyhow::Ok(Value::from_iter(
                names.map(|name| (name, summary[name].clone())),
            ))
        };
        eventually("the status", fields)
            .is(expected.clone())
            .await?;
        Ok(())
    }

    pub async fn all_pods(&self) -> Result<Vec<Pod>> {
        Ok(self.pods.list(&Default::default()).await?.items)
    }

    /// Waits until so many Pods are running. They are in the order of their indexes.
    pub async fn running(&self, count: usize) -> Result<Vec<Pod>> {
        let names = || async {
            anyhow::Ok(Vec::from_iter(
                self.running_now().await?.iter().map(Pod::name_any),
            ))
        };
        eventually("the running Pods", names)
            .satisfies(|names| names.len() == count)
            .await?;
        self.running_now().await
    }

    pub async fn running_now(&self) -> Result<Vec<Pod>> {
        let mut pods = self.all_pods().await?;
        pods.retain(is_running);
        pods.sort_by_key(|pod| (index(pod), restarts(pod)));
        Ok(pods)
    }

    /// Has the Pod exit with this code an hour ago, so that any back-off is over.
    pub async fn end(&self, pod: &Pod, code: i32) -> Result<()> {
        self.end_at(pod, code, an_hour_ago()).await
    }

    pub async fn end_at(&self, pod: &Pod, code: i32, time: Timestamp) -> Result<()> {
        let state =
            json!({ "terminated": { "exitCode": code, "finishedAt": format!("{time:.0}") } });
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        self.write_status(
            pod,
            json!({ "phase": phase, "containerStatuses": [container(state, restarts(pod))] }),
        )
        .await
    }

    pub async fn restart_container(&self, pod: &Pod) -> Result<()> {
        let container = container(json!({ "running": {} }), restarts(pod) + 1);
        self.write_status(
            pod,
            json!({ "phase": "Running", "containerStatuses": [container] }),
        )
        .await
    }

    /// Deletes a Pod as a drain does. It has been unready for an hour, so there is no back-off.
    pub async fn disrupt(&self, pod: &Pod) -> Result<()> {
        let since = format!("{:.0}", an_hour_ago());
        let conditions = json!([{ "type": "Ready", "status": "False", "lastTransitionTime": since }, { "type": "DisruptionTarget", "status": "True" }]);
        self.write_status(pod, json!({ "conditions": conditions }))
            .await?;
        self.pods
            .delete(&pod.name_any(), &Default::default())
            .await?;
        Ok(())
    }

    /// Does to the terminating Pods what their kubelet would. Returns whether there were any.
    pub async fn kill_terminating(&self) -> Result<bool> {
        let mut pods = self.all_pods().await?;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_some() && !has_ended(pod));
        for pod in &pods {
            self.end(pod, 143).await?;
            self.pods
                .delete(&pod.name_any(), &DeleteParams::default().grace_period(0))
                .await?;
        }
        Ok(!pods.is_empty())
    }

    pub async fn no_finalizer_is_left(&self) -> Result<()> {
        let held = || async {
            anyhow::Ok(
                self.all_pods()
                    .await?
                    .iter()
                    .filter(|pod| !pod.finalizers().is_empty())
                    .count(),
            )
        };
        eventually("the Pods with a finalizer", held).is(0).await?;
        Ok(())
    }

    pub async fn write_status(&self, pod: &Pod, status: Value) -> Result<()> {
        self.pods
            .patch_status(
                &pod.name_any(),
                &Default::default(),
                &Patch::Merge(json!({ "status": status })),
            )
            .await?;
        Ok(())
    }
}

/// A template whose Pods a simulated node runs for so many seconds.
pub fn ending_by_itself(behavior: PodBehavior, seconds: u32) -> Value {
    let annotations = json!({ PodBehavior::KEY: behavior.as_str(), PodBehavior::RUN_SECONDS_KEY: seconds.to_string() });
    json!({ "metadata": { "annotations": annotations }, "spec": { "nodeName": "node-1" } })
}

/// What both kinds' statuses have, without the times and the messages.
pub fn summary(status: &Value) -> Value {
    let mut summary = json!({});
    for count in ["active", "ready", "terminating", "succeeded", "failed"] {
        summary[count] = status[count].as_i64().unwrap_or(0).into();
    }
    for indexes in ["completedIndexes", "failedIndexes"] {
        summary[indexes] = status[indexes].as_str().unwrap_or_default().into();
    }
    for time in ["startTime", "completionTime"] {
        summary[time] = status[time].is_string().into();
    }
    let uncounted = ["succeeded", "failed"].map(|list| {
        status["uncountedTerminatedPods"][list]
            .as_array()
            .map_or(0, Vec::len)
    });
    summary["uncounted"] = uncounted.iter().sum::<usize>().into();
    for condition in status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| it["status"] == "True")
    {
        summary[condition["type"].as_str().unwrap_or_default()] = condition["reason"].clone();
    }
    summary
}

pub fn index(pod: &Pod) -> Option<u32> {
    pod.annotations().get(INDEX)?.parse().ok()
}

pub fn phase(pod: &Pod) -> &str {
    pod.status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
        .unwrap_or_default()
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

pub fn is_running(pod: &Pod) -> bool {
    !has_ended(pod) && pod.metadata.deletion_timestamp.is_none()
}

pub fn restarts(pod: &Pod) -> i64 {
    json!(pod.status)["containerStatuses"][0]["restartCount"]
        .as_i64()
        .unwrap_or(0)
}

pub fn container(state: Value, restarts: i64) -> Value {
    json!({ "name": "main", "image": "busybox", "imageID": "", "ready": false, "restartCount": restarts, "state": state })
}

fn an_hour_ago() -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(1)
}
