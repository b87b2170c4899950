//! The objects that the benchmark uses. The usual Pod has two containers, and about 7.6 KB of JSON.

use kube::api::ApiResource;
use serde_json::{Value, json};

/// How many environment variables each container usually has.
const VARIABLES: usize = 12;
pub const ZONE: &str = "topology.kubernetes.io/zone";

fn container(name: &str, port: u16, variables: usize) -> Value {
    let variable = |n| json!({ "name": format!("SETTING_{n}"), "value": format!("value-of-setting-{n}-for-{name}") });
    json!({
        "name": name,
        "image": format!("registry.example.com/shop/{name}:1.42.0"),
        "env": (0..variables).map(variable).collect::<Vec<_>>(),
        "ports": [{ "name": name, "containerPort": port }],
        "readinessProbe": { "httpGet": { "path": "/healthz", "port": port } },
        "resources": {
            "requests": { "cpu": "100m", "memory": "128Mi" },
            "limits": { "cpu": "500m", "memory": "256Mi" },
        },
        "volumeMounts": [{ "name": "config", "mountPath": "/etc/shop", "readOnly": true }],
    })
}

fn template(app: &str, variables: usize) -> Value {
    json!({
        "metadata": { "labels": { "app": app, "tier": "backend", "team": "shop" } },
        "spec": {
            "containers": [container("server", 8080, variables), container("sidecar", 9090, variables)],
            "volumes": [{ "name": "config", "configMap": { "name": "shop" } }],
        },
    })
}

pub fn set(resource: &ApiResource, name: &str, replicas: usize) -> Value {
    json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": { "name": name },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": { "app": name } },
            "template": template(name, VARIABLES),
        },
    })
}

/// A bare Pod that the set named `app` would adopt.
pub fn pod(name: &str, app: &str) -> Value {
    let mut pod = template(app, VARIABLES);
    pod["metadata"]["name"] = name.into();
    pod["apiVersion"] = "v1".into();
    pod["kind"] = "Pod".into();
    pod
}

/// The spec of a Pod that has only what is required.
pub fn small_spec() -> Value {
    json!({ "containers": [{ "name": "main", "image": "registry.example.com/shop/main:1.42.0" }] })
}

/// A set of no Pods, which takes about 17 KB once it is stored, as `kubectl apply` leaves it.
pub fn applied_set(resource: &ApiResource, name: &str) -> Value {
    let mut set = set(resource, name, 0);
    set["spec"]["template"] = template(name, 48);
    let copy = set.to_string();
    set["metadata"]["annotations"] =
        json!({ "kubectl.kubernetes.io/last-applied-configuration": copy });
    set
}

/// A Node in one of three zones, with the labels and the list of images that a kubelet gives it.
pub fn node(number: usize) -> Value {
    let name = format!("node-{number}");
    let image = |n| json!({ "names": [format!("registry.example.com/shop/part-{n}@sha256:{n:064}")], "sizeBytes": 50_000_000 });
    json!({
        "metadata": {
            "name": name,
            "labels": {
                ZONE: format!("zone-{}", number % 3),
                "kubernetes.io/hostname": name,
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": "standard-8",
            },
        },
        "status": {
            "capacity": { "cpu": "8", "memory": "32Gi", "pods": "110" },
            "images": (0..25).map(image).collect::<Vec<_>>(),
        },
    })
}

/// The patch of a Pod's status that makes it ready.
pub fn ready() -> Value {
    let condition =
        json!({ "type": "Ready", "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z" });
    json!({ "status": { "phase": "Running", "conditions": [condition] } })
}
