//! The API server's refusals as text: a form that is safe to log, and the server's own words.
//!
//! Five facts are in no code, reason or cause, and only in the wording of a message. The functions that
//! read them are here, and nothing else may branch on a message.

use std::fmt::Write;

use kube::core::Status;

/// Whether a ResourceQuota refused the request. Every other admission plugin gives the same code and reason.
pub(crate) fn exceeds_quota(status: &Status) -> bool {
    status.code == 403 && status.message.contains("is forbidden: exceeded quota")
}

/// Whether a webhook refused the request. It chooses its own code, reason and details, and the server adds
/// nothing but these words.
pub(crate) fn is_from_webhook(status: &Status) -> bool {
    status.message.starts_with("admission webhook ")
}

/// Whether an eviction was refused because several budgets cover the Pod. Unlike any other 500, this one has
/// changed nothing.
pub(crate) fn is_under_several_budgets(status: &Status) -> bool {
    status.code == 500 && status.message.contains("more than one PodDisruptionBudget")
}

/// Whether a server-side apply has a field that its kind's schema lacks, or has with another type. That is a 500
/// with no cause, although it has changed nothing and no retry can help.
pub(crate) fn misfits_the_schema(status: &Status) -> bool {
    status.code == 500
        && status
            .message
            .contains("failed to create typed patch object")
}

/// The paths of those fields, without the values that the message may quote after them.
fn misfit_fields(status: &Status) -> impl Iterator<Item = &str> {
    let lines = status
        .message
        .lines()
        .filter(|_| misfits_the_schema(status));
    lines.filter_map(|line| {
        let mut parts = line.split(": ").map(str::trim);
        parts.find(|part| part.starts_with('.'))
    })
}

/// The numbers in "The disruption budget web needs 3 healthy pods and has 2 currently". Any other
/// cause says that the budget has not been counted, or allows nothing whatever its counts.
pub(crate) fn budget_counts(cause: &str) -> Option<(u32, u32)> {
    let (_, rest) = cause.split_once(" needs ")?;
    let (needs, rest) = rest.split_once(" healthy pods and has ")?;
    let has = rest.split(' ').next()?;
    Some((needs.parse().ok()?, has.parse().ok()?))
}

/// Validation and admission messages can quote any part of an object, such as an environment
/// value, so only messages that are known to quote none are included.
pub(crate) fn safe_to_log(status: &Status) -> String {
    if exceeds_quota(status) {
        return status.message.clone();
    }
    let reason = match &*status.reason {
        "" => http::StatusCode::from_u16(status.code)
            .ok()
            .and_then(|code| code.canonical_reason())
            .unwrap_or_default(),
        reason => reason,
    };
    let mut text = format!("the API server answered {} {reason}", status.code);
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let fields = causes
        .map(|cause| &*cause.field)
        .chain(misfit_fields(status));
    for field in fields.filter(|field| !field.is_empty()) {
        _ = write!(text, ", {field}");
    }
    if status.code == 403 {
        text += "; if a role is missing, grant what the `rbac` command prints";
    }
    text
}

/// The server's own message, for those who may read the object anyway.
pub(crate) fn in_full(status: &Status) -> String {
    if status.message.is_empty() {
        return safe_to_log(status);
    }
    status.message.clone()
}
