//! The first version of `SessionPool`, which is still served, and its conversions.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use workload_sdk::manifests::rules;

use crate::api::{self as v1, SessionPoolStatus};

/// The Pods that should exist.
#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "apps.example.com", version = "v1alpha1", kind = "SessionPool")]
#[kube(namespaced, status = "SessionPoolStatus")]
#[schemars(transform = rules::selector_and_template("selector", "pod"))]
pub struct SessionPoolSpec {
    /// How many Pods to keep.
    #[schemars(range(min = 0))]
    pub size: i32,
    /// Where each Pod listens, such as :8080.
    pub listen: String,
    /// Which Pods belong to the pool.
    pub selector: LabelSelector,
    /// What new Pods are made from.
    #[schemars(transform = rules::long_running_pod)]
    pub pod: PodTemplateSpec,
}

impl TryFrom<SessionPool> for v1::SessionPool {
    type Error = &'static str;

    fn try_from(SessionPool { spec, status, .. }: SessionPool) -> Result<Self, Self::Error> {
        let port = spec.listen.strip_prefix(':').and_then(|it| it.parse().ok());
        let spec = v1::SessionPoolSpec {
            replicas: spec.size,
            port: port.filter(|it| *it > 0).ok_or("listen must be :PORT")?,
            selector: spec.selector,
            template: spec.pod,
        };
        let mut new = Self::new("", spec);
        new.status = status;
        Ok(new)
    }
}

impl From<v1::SessionPool> for SessionPool {
    fn from(pool: v1::SessionPool) -> Self {
        let spec = SessionPoolSpec {
            size: pool.spec.replicas,
            listen: format!(":{}", pool.spec.port),
            selector: pool.spec.selector,
            pod: pool.spec.template,
        };
        let mut old = Self::new("", spec);
        old.status = pool.status;
        old
    }
}
