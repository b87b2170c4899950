//! `undo`, `restart`, `pause`, `resume` and `promote`.
//!
//! Each leaves a [request](crate::api::requests), and waits until the status answers it. So whatever reads the status next
//! does not take the one from before for the result.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    output::{plain, print_line},
    workload::{Seen, Workload},
};
use crate::{
    BoxError, Child,
    api::requests::{Action, PAUSED, REQUEST, REQUESTED_AT, RESTARTED_AT, Request},
    api::status::ROLLED_OUT,
    replicas::revisions::{StoredRevision, id_of},
};

/// More than a strategy can have.
const ALL_STEPS: usize = 1_000_000;

pub(super) async fn undo(
    workload: &Workload,
    number: Option<i64>,
    limit: Option<Duration>,
) -> Result<(), BoxError> {
    let seen = steerable(workload, "undo", limit).await?;
    let status = &seen.status;
    let revisions = workload.revisions(&seen).await?;
    let is_rolled_back =
        !status.failed_revision.is_empty() && status.failed_revision != status.update_revision;
    let with_id = |id: &str| revisions.iter().find(|revision| id_of(revision) == id);
    let target = match number {
        Some(number) => revisions
            .iter()
            .find(|revision| revision.number == number)
            .ok_or_else(|| {
                let numbers =
                    Vec::from_iter(revisions.iter().map(|revision| revision.number.to_string()));
                format!(
                    "{workload} has no revision {number}, but only these: {}",
                    numbers.join(", ")
                )
            })?,
        None if is_rolled_back => return skip(workload, "it has rolled back by itself"),
        None => with_id(&status.current_revision)
            .filter(|_| status.current_revision != status.update_revision)
            .or_else(|| {
                let others = revisions
                    .iter()
                    .filter(|revision| id_of(revision) != status.update_revision);
                others
                    .filter(|revision| revision.rolled_out().is_some())
                    .max_by_key(|revision| revision.rolled_out())
            })
            .ok_or_else(|| format!("{workload} has no earlier revision that has worked"))?,
    };
    if id_of(target) == status.update_revision {
        return skip(
            workload,
            &format!("it has revision {} already", target.number),
        );
    }
    let action = Action::Undo {
        to: id_of(target).into(),
    };
    request(
        workload,
        &seen,
        &revisions,
        action,
        &format!("rolled back to revision {}", target.number),
        limit,
    )
    .await
}

pub(super) async fn promote(
    workload: &Workload,
    is_full: bool,
    limit: Option<Duration>,
) -> Result<(), BoxError> {
    let seen = steerable(workload, "promote", limit).await?;
    let (action, done) = match seen.status.step {
        _ if seen.revision_of_the_spec() != seen.status.update_revision => {
            (Action::Retry, "tries the revision of its spec again".into())
        }
        Some(_) if is_full => (
            Action::Promote { steps: ALL_STEPS },
            "promoted past all steps".into(),
        ),
        Some(step) => (
            Action::Promote {
                steps: step.try_into()?,
            },
            format!("promoted past step {step}"),
        ),
        None if !seen.status.failed_revision.is_empty() => {
            (Action::Retry, "tries the revision of its spec again".into())
        }
        None => return skip(workload, "it is at no step"),
    };
    request(
        workload,
        &seen,
        &workload.revisions(&seen).await?,
        action,
        &done,
        limit,
    )
    .await
}

pub(super) async fn restart(workload: &Workload, limit: Option<Duration>) -> Result<(), BoxError> {
    let seen = workload
        .read()
        .await
        .map_err(|error| workload.explain("read", &error))?;
    ensure_not_paused(workload, &seen, "restart")?;
    if seen.revision_of_the_spec() != seen.status.update_revision {
        return Err(format!("cannot restart {workload} while it is rolled back, since that would roll out its spec's template; change that, or use `rollout promote`").into());
    }
    send(
        workload,
        json!({ "metadata": { "annotations": { RESTARTED_AT: now() } } }),
        |_| true,
        "restarted",
        limit,
    )
    .await
}

pub(super) async fn pause(
    workload: &Workload,
    is_paused: bool,
    limit: Option<Duration>,
) -> Result<(), BoxError> {
    let seen = workload
        .read()
        .await
        .map_err(|error| workload.explain("read", &error))?;
    if seen.is_paused() == is_paused {
        return skip(
            workload,
            if is_paused {
                "it is paused already"
            } else {
                "it is not paused"
            },
        );
    }
    let in_the_spec = workload.kind.has_paused_field;
    let mut patch = json!({ "metadata": { "annotations": { PAUSED: (is_paused && !in_the_spec).then_some("true") } } });
    if in_the_spec {
        patch["spec"] = json!({ "paused": is_paused });
    }
    send(
        workload,
        patch,
        |_| true,
        if is_paused { "paused" } else { "resumed" },
        limit,
    )
    .await
}

/// A request is for the revision that the status names, so that must be the spec's.
async fn steerable(
    workload: &Workload,
    verb: &str,
    limit: Option<Duration>,
) -> Result<Seen, BoxError> {
    let seen = workload.answered(limit).await?;
    ensure_not_paused(workload, &seen, verb)?;
    if !seen.is_answered() || seen.status.update_revision.is_empty() {
        return Err(format!("cannot {verb} {workload}: its controller has not answered its last change; check that it is running").into());
    }
    Ok(seen)
}

fn ensure_not_paused(workload: &Workload, seen: &Seen, verb: &str) -> Result<(), String> {
    if seen.is_paused() {
        return Err(format!(
            "cannot {verb} {workload} while it is paused; use `rollout resume` first"
        ));
    }
    Ok(())
}

async fn request(
    workload: &Workload,
    seen: &Seen,
    revisions: &[Child<StoredRevision>],
    action: Action,
    done: &str,
    limit: Option<Duration>,
) -> Result<(), BoxError> {
    let before = &seen.status;
    let is_done = |after: &Seen| match &action {
        Action::Undo { to } => after.status.update_revision == *to,
        Action::Promote { .. } => after.status.step != before.step,
        Action::Retry => {
            after.status.failed_revision.is_empty() && after.status.undone_revision.is_empty()
        }
    };
    let request = Request {
        at: now(),
        revision: seen.revision_of_the_spec().into(),
        highest_number: revisions.last().map_or(0, |newest| newest.number),
        action: action.clone(),
    };
    let patch = json!({ "metadata": { "annotations": { REQUEST: json!(request).to_string() } } });
    send(workload, patch, is_done, done, limit).await
}

async fn send(
    workload: &Workload,
    mut patch: Value,
    is_done: impl Fn(&Seen) -> bool,
    done: &str,
    limit: Option<Duration>,
) -> Result<(), BoxError> {
    patch["metadata"]["annotations"][REQUESTED_AT] = now().into();
    workload.patch(patch).await?;
    let after = workload.answered(limit).await?;
    if !after.is_answered() {
        return Err(format!("the controller of {workload} has not answered in time. The request stays, and is carried out once it runs").into());
    }
    if !is_done(&after) {
        let cause = after
            .status
            .conditions
            .get(ROLLED_OUT)
            .map_or("", |condition| condition.message());
        return Err(plain(&format!(
            "the controller of {workload} has not carried the request out: {cause}"
        ))
        .into());
    }
    print_line(&format!("{workload} {done}"));
    Ok(())
}

fn skip(workload: &Workload, cause: &str) -> Result<(), BoxError> {
    print_line(&format!("{workload} is left as it is: {cause}"));
    Ok(())
}

/// With its fraction of a second, it differs for each command.
fn now() -> String {
    Timestamp::now().to_string()
}
