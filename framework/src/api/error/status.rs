//! The API server's refusals as text: a form that is safe to log, and the server's own words.

use std::fmt::Write;

use kube::core::Status;

/// Whether a ResourceQuota refused the request.
pub(crate) fn exceeds_quota(status: &Status) -> bool {
    status.code == 403 && status.message.contains("is forbidden: exceeded quota")
}

fn is_rbac_denial(status: &Status) -> bool {
    status.code == 403 && status.message.contains("is forbidden: User \"")
}

/// Validation and admission messages can quote any part of an object, such as an environment
/// value, so only messages that are known to quote none are included.
pub(crate) fn safe_to_log(status: &Status) -> String {
    if is_rbac_denial(status) {
        return format!("{}; grant what the `rbac` command prints", status.message);
    }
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
    for cause in causes.filter(|cause| !cause.field.is_empty()) {
        _ = write!(text, ", {}", cause.field);
    }
    text
}

/// The server's own message, for those who may read the object anyway.
pub(crate) fn in_full(status: &Status) -> String {
    if status.message.is_empty() || is_rbac_denial(status) {
        return safe_to_log(status);
    }
    status.message.clone()
}
