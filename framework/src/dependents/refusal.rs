//! What the API server's refusal of an apply says about trying again.

use kube::core::response::StatusCause;

use crate::{Error, api::error::status::is_from_webhook};

/// The way out of an update that is invalid. No cause says whether a field is immutable.
pub(super) const IF_IMMUTABLE: &str = "; if the field is immutable, undo that change, or delete the object so that it is created again";

/// Whether the object fails the API server's own validation, so that only a change can help. An admission
/// policy may be lifted and an address or a port may become free, although those answer 422 too.
pub(super) fn is_invalid(refusal: &Error) -> bool {
    let Some(status) = refusal.status().filter(|status| status.code == 422) else {
        return false;
    };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    // Validation gives each of its causes a reason, and an admission policy does not.
    let is_lasting = |cause: &StatusCause| !cause.reason.is_empty() && !may_be_taken(cause);
    causes.any(is_lasting) && !is_from_webhook(status)
}

/// Whether this is how a Service's allocators refuse. Validation names an address by its index.
fn may_be_taken(cause: &StatusCause) -> bool {
    let is_allocated = cause.field == "spec.clusterIPs" || cause.field.ends_with("].nodePort");
    is_allocated && cause.reason == "FieldValueInvalid"
}
