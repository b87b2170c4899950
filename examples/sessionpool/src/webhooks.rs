//! What is checked and changed before it is stored.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use workload_sdk::{Error, Selector, webhook::Review};

use crate::api::SessionPool;

/// Two pools whose selectors overlap would take each other's Pods. A CEL rule sees only one object.
pub async fn refuse_overlap(pool: SessionPool, review: Review<SessionPool>) -> Result<(), Error> {
    let selector = Selector::try_from(&pool.spec.selector)?;
    let pools =
        Api::<SessionPool>::namespaced(review.client(), &pool.namespace().unwrap_or_default());
    for other in pools.list(&Default::default()).await? {
        let labels = other.spec.template.metadata.and_then(|it| it.labels);
        if other.metadata.name != pool.metadata.name
            && selector.matches(&labels.unwrap_or_default())
        {
            let name = other.metadata.name.unwrap_or_default();
            review.refuse("spec.selector", format!("selects the Pods of {name}"));
        }
    }
    Ok(())
}

/// Keeps Cluster Autoscaler from ending a Pod's sessions to empty its node.
pub async fn keep_on_its_node(mut pod: Pod, _: Review<Pod>) -> Result<Pod, Error> {
    let key = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    pod.annotations_mut().insert(key.into(), "false".into());
    Ok(pod)
}
