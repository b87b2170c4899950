//! Real admission that refuses objects in one test's namespace.

use anyhow::Result;
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use crate::support::Scene;

/// What the policy of [`require`] says.
pub const DENIED: &str = "the house rules forbid it";

/// Limits `resource` to the `used` that the namespace has, and waits until that is in force.
pub async fn fill_quota(scene: &Scene, resource: &str, used: usize) -> Result<()> {
    let create = format!("create quota full --hard={resource}={used}");
    scene.kubectl(&create).await?;
    let usage = || scene.kubectl("get quota full -o jsonpath={.status.used.*}");
    let in_force = eventually("the quota is full", usage);
    in_force.is(used.to_string()).await?;
    Ok(())
}

/// Adds a policy, named after the namespace, that new objects of `resource` must meet this CEL `rule`.
pub async fn require(scene: &Scene, resource: &str, rule: &str) -> Result<()> {
    let validation = json!({ "expression": rule, "message": DENIED });
    scene
        .add_policy(resource, &["CREATE"], validation, "Deny")
        .await
}

/// Waits until an object of this core `kind` and `spec` is denied, with `cause` in the message.
pub async fn until_denied(scene: &Scene, kind: &str, spec: &Value, cause: &str) -> Result<()> {
    let probe =
        json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": "probe" }, "spec": spec });
    let is_denied = || async {
        let args = "create --dry-run=server -f - -n".split(' ');
        let create = scene.cluster.kubectl(args.chain([&*scene.namespace]));
        let answer = create.stdin(probe.to_string()).await;
        anyhow::Ok(answer.is_err_and(|error| error.to_string().contains(cause)))
    };
    eventually("admission denies", is_denied).is(true).await?;
    Ok(())
}
