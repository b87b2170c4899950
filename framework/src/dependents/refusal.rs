//! What the API server's refusal of an apply says about trying again.

use kube::core::response::StatusCause;

use crate::{
    Error,
    api::error::status::{is_from_webhook, misfits_the_schema},
};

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

/// Whether the declaration has a field that its kind lacks, or has with another type.
pub(super) fn is_misfit(refusal: &Error) -> bool {
    refusal.status().is_some_and(misfits_the_schema)
}

/// The names of the lists whose items clash, as `ports` does when two have the same name or one has none.
pub(super) fn clashing_lists(refusal: &Error) -> Vec<&str> {
    let details = refusal.status().and_then(|status| status.details.as_ref());
    let causes = details.into_iter().flat_map(|details| &details.causes);
    let clashes = causes
        .filter(|cause| matches!(&*cause.reason, "FieldValueDuplicate" | "FieldValueRequired"));
    clashes
        .filter_map(|cause| cause.field.rsplit_once('[')?.0.rsplit('.').next())
        .collect()
}

/// Whether this is how a Service's allocators refuse. Validation names an address by its index.
fn may_be_taken(cause: &StatusCause) -> bool {
    let is_allocated = cause.field == "spec.clusterIPs" || cause.field.ends_with("].nodePort");
    is_allocated && cause.reason == "FieldValueInvalid"
}
