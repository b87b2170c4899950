//! A valid sample of each kind that the simulation knows, and changes that are valid for it.

use std::sync::LazyLock;

use serde_json::{Value, json};

pub struct Kind {
    pub name: &'static str,
    api_version: &'static str,
    body: Value,
    /// Merge patches for the object, and for its status if it has that subresource.
    pub edits: Vec<Value>,
    pub statuses: Vec<Value>,
    /// The fields that are compared besides the metadata. The real server fills in many others.
    pub compared: Vec<&'static str>,
}

impl Kind {
    pub fn is_namespaced(&self) -> bool {
        !matches!(self.name, "Node" | "Namespace")
    }

    pub fn has_scale(&self) -> bool {
        matches!(
            self.name,
            "Widget" | "Deployment" | "ReplicaSet" | "StatefulSet"
        )
    }

    pub fn collection(&self, namespace: &str) -> String {
        let (version, plural) = (self.api_version, self.name.to_lowercase() + "s");
        let root = if version == "v1" { "api" } else { "apis" };
        match self.is_namespaced() {
            true => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
            false => format!("/{root}/{version}/{plural}"),
        }
    }

    pub fn sample(&self, name: &str) -> Value {
        let mut sample = self.body.clone();
        sample["apiVersion"] = json!(self.api_version);
        sample["kind"] = json!(self.name);
        sample["metadata"] = json!({ "name": name });
        sample
    }
}

pub fn named(name: &str) -> &'static Kind {
    ALL.iter().find(|kind| kind.name == name).unwrap()
}

pub static ALL: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    let mut all = vec![widget(), pod(), budget()];
    all.extend(["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"].map(app));
    all.extend(small_kinds());
    all
});

fn kind(name: &'static str, api_version: &'static str, body: Value) -> Kind {
    let (edits, statuses, compared) = (Vec::new(), Vec::new(), Vec::new());
    Kind {
        name,
        api_version,
        body,
        edits,
        statuses,
        compared,
    }
}

impl Kind {
    /// Adds a field that takes these values. One under `/status` is written to the subresource.
    fn field(mut self, pointer: &'static str, values: Value) -> Self {
        for value in values.as_array().unwrap() {
            let names = pointer.rsplit('/').filter(|name| !name.is_empty());
            let patch = names.fold(value.clone(), |inner, name| json!({ name: inner }));
            match pointer.starts_with("/status/") {
                true => self.statuses.push(patch),
                false => self.edits.push(patch),
            }
        }
        self.compare(&[pointer])
    }

    fn compare(mut self, pointers: &[&'static str]) -> Self {
        self.compared.extend(pointers);
        self
    }

    fn edit(mut self, patch: Value) -> Self {
        self.edits.push(patch);
        self
    }

    fn status(mut self, status: Value) -> Self {
        self.statuses.push(json!({ "status": status }));
        self
    }
}

fn widget() -> Kind {
    let body = json!({ "spec": { "plain": null, "optional": null, "replicas": null } });
    kind("Widget", "example.com/v1", body)
        .field("/spec", json!([null]))
        .field("/spec/replicas", json!([0, 3, null]))
        .field("/spec/plain", json!(["text", "", null]))
        .field("/spec/optional", json!(["text", null]))
        .field("/spec/free", json!([{ "any": { "thing": [1, null] } }]))
        .field("/spec/nested", json!([{}, { "depth": 5, "unknown": 1 }]))
        .field(
            "/spec/ports",
            json!([[], [{ "port": 80, "unknown": 1 }, { "protocol": null }]]),
        )
        .field(
            "/spec/zones",
            json!([{ "a": {} }, { "a": null, "b": { "weight": 1 } }]),
        )
        .field("/spec/unknown", json!([1]))
        .field("/unknown", json!([1]))
        .field("/status/replicas", json!([2, null]))
        .field("/status/selector", json!(["tier=a"]))
        .field("/status/unknown", json!([1]))
        .compare(&["/status"])
}

fn containers(image: &str) -> Value {
    json!([{ "name": "main", "image": image }])
}

fn pod() -> Kind {
    let ready = |status| json!([{ "type": "Ready", "status": status }]);
    kind(
        "Pod",
        "v1",
        json!({ "spec": { "containers": containers("one") } }),
    )
    .field("/spec/nodeName", json!(["unattended"]))
    .field("/spec/terminationGracePeriodSeconds", json!([0, 600]))
    .field("/spec/activeDeadlineSeconds", json!([600]))
    .edit(json!({ "spec": { "containers": [] } }))
    .status(json!({ "phase": "Running", "conditions": ready("True") }))
    .status(json!({ "phase": "Running", "conditions": ready("True") }))
    .status(json!({ "phase": "Running", "conditions": ready("False") }))
    .field("/status/phase", json!(["Failed"]))
    .compare(&[
        "/spec/containers/0/image",
        "/spec/restartPolicy",
        "/spec/schedulerName",
    ])
    .compare(&["/status/conditions/0/type", "/status/conditions/0/status"])
    .compare(&["/status/conditions/1/type", "/status/conditions/1/reason"])
}

fn budget() -> Kind {
    let status = |allowed, healthy| {
        json!({
            "observedGeneration": 1, "disruptionsAllowed": allowed,
            "currentHealthy": healthy, "desiredHealthy": 2, "expectedPods": 3,
        })
    };
    let body = json!({ "spec": { "minAvailable": 2, "selector": {} } });
    kind("PodDisruptionBudget", "policy/v1", body)
        .field(
            "/spec/selector",
            json!([{ "matchLabels": { "tier": "a" } }, null]),
        )
        .field("/spec/unhealthyPodEvictionPolicy", json!(["AlwaysAllow"]))
        .status(status(1, 3))
        .status(status(0, 2))
        .status(status(0, 1))
        .compare(&["/status/disruptionsAllowed", "/status/disruptedPods"])
}

fn template(restart_policy: &str) -> Value {
    json!({
        "metadata": { "labels": { "app": "web" } },
        "spec": { "containers": containers("one"), "restartPolicy": restart_policy },
    })
}

fn app(name: &'static str) -> Kind {
    let spec =
        json!({ "selector": { "matchLabels": { "app": "web" } }, "template": template("Always") });
    kind(name, "apps/v1", json!({ "spec": spec }))
        .field("/spec/minReadySeconds", json!([5, 10, null]))
        .field("/status/observedGeneration", json!([1, 2]))
        .compare(&["/spec/replicas"])
}

fn small_kinds() -> [Kind; 12] {
    let job = json!({ "template": template("Never") });
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    let service = json!({ "clusterIP": "None", "ports": [{ "port": 80 }] });
    let subject = json!({ "kind": "Pod", "name": "a", "namespace": "#namespace" });
    let conditions = json!([[{
        "type": "Tested", "status": "True", "reason": "Test", "message": "test",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    }]]);
    [
        kind("ConfigMap", "v1", json!({ "data": { "key": "value" } }))
            .field("/data/other", json!(["a", "b", null])),
        kind("Secret", "v1", json!({}))
            .field("/stringData/key", json!(["a", "b"]))
            .compare(&["/data"]),
        kind("Service", "v1", json!({ "spec": service }))
            .field("/spec/publishNotReadyAddresses", json!([true, null]))
            .field("/status/conditions", conditions),
        kind("ServiceAccount", "v1", json!({}))
            .field("/automountServiceAccountToken", json!([true, null])),
        kind("PersistentVolumeClaim", "v1", json!({ "spec": claim }))
            .field("/status/phase", json!(["Lost", "Pending"])),
        kind("PodTemplate", "v1", json!({ "template": template("") }))
            .field("/template/spec/restartPolicy", json!(["Never", null]))
            .edit(json!({ "template": { "spec": { "containers": [] } } }))
            .compare(&[
                "/template/spec/schedulerName",
                "/template/spec/terminationGracePeriodSeconds",
            ]),
        kind("Event", "v1", json!({ "involvedObject": subject })).field("/count", json!([1, 2])),
        kind(
            "Lease",
            "coordination.k8s.io/v1",
            json!({ "spec": { "holderIdentity": "a" } }),
        )
        .field("/spec/holderIdentity", json!(["a", "b"])),
        kind(
            "ControllerRevision",
            "apps/v1",
            json!({ "data": { "spec": null }, "revision": 1 }),
        )
        .field("/revision", json!([1, 2]))
        .compare(&["/data"]),
        kind("Job", "batch/v1", json!({ "spec": job }))
            .field("/spec/activeDeadlineSeconds", json!([60, 600]))
            .field("/status/active", json!([1, 2])),
        kind(
            "CronJob",
            "batch/v1",
            json!({ "spec": { "schedule": "0 0 * * *", "jobTemplate": { "spec": job } } }),
        )
        .field("/spec/schedule", json!(["0 1 * * *", "0 2 * * *"]))
        .field("/status/lastScheduleTime", json!(["2020-01-01T00:00:00Z"])),
        kind("Node", "v1", json!({ "spec": {} }))
            .field("/spec/unschedulable", json!([true]))
            .field("/status/phase", json!(["Running", "Pending"])),
    ]
}

pub static NAMESPACE: LazyLock<Kind> =
    LazyLock::new(|| kind("Namespace", "v1", json!({})).compare(&["/status/phase"]));
