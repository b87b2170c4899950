//! How the referee reads an update in place. Its first write counts as the removal of a Pod, and as the creation of one of the
//! new revision, which does not work until the update is finished.

use serde_json::Value;

use crate::simulation::{Object, Write, write::IN_PLACE_UPDATE};

/// How many updates of this Pod have begun.
pub fn updates_begun(pod: &Object) -> u64 {
    number_in(&pod["metadata"]["annotations"][IN_PLACE_UPDATE], "serial")
}

fn number_in(json: &Value, field: &str) -> u64 {
    let parsed = json
        .as_str()
        .and_then(|json| serde_json::from_str::<Value>(json).ok());
    parsed
        .and_then(|parsed| parsed[field].as_u64())
        .unwrap_or(0)
}

/// Whether it is ready as the revision that its label names.
pub fn works(pod: &Object) -> bool {
    pod.is_ready() && !is_being_updated(pod)
}

pub fn is_being_updated(pod: &Object) -> bool {
    let begun = updates_begun(pod);
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let is_receipt = |condition: &Value| {
        condition["type"] == "workload-sdk/in-place-ready"
            && number_in(&condition["message"], "finishedUpdate") >= begun
    };
    begun > 0 && !conditions.any(is_receipt)
}

pub fn begins_an_update(write: &Write) -> bool {
    let versions = write
        .before()
        .zip(write.after())
        .filter(|_| write.resource() == "pods");
    versions.is_some_and(|(before, after)| updates_begun(before) != updates_begun(after))
}

/// A container restarts only in a Pod that has no traffic, and an update ends only once the new one runs.
pub fn judge_patch(write: &Write) -> Result<(), String> {
    let Some((before, after)) = write
        .before()
        .zip(write.after())
        .filter(|(before, _)| before.kind() == "Pod")
    else {
        return Ok(());
    };
    let images = |list: &Value| {
        Vec::from_iter(
            list.as_array()
                .into_iter()
                .flatten()
                .map(|container| container["image"].clone()),
        )
    };
    let wanted = images(&after["spec"]["containers"]);
    if before.is_ready() && images(&before["spec"]["containers"]) != wanted {
        return Err(format!("{write} restarts a Pod that is still ready"));
    }
    let running = images(&after["status"]["containerStatuses"]);
    let is_reopened =
        write.resource() == "pods/status" && write.body().to_string().contains("finishedUpdate");
    if is_reopened && !running.is_empty() && running != wanted {
        return Err(format!(
            "{write} ends an update while the old container still runs"
        ));
    }
    Ok(())
}
