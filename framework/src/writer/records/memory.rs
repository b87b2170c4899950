//! What the layers above the writer keep for an owner between reconciles.

use std::any::Any;

use tokio::time::Instant;

use crate::Meta;

/// There is one of each type for an owner and a view. It is made on first use, and is freed with the owner.
/// Both methods run under the cache's lock.
pub(crate) trait Memory: Any + Send + Sync {
    fn begin_pass(&mut self, _spec_changed: bool, _now: Instant) {}

    /// One of the owner's children has a new version. `still_ours` is that child now, unless it is gone, is
    /// being deleted or is no longer the owner's.
    fn child_changed(&mut self, _name: &str, _still_ours: Option<&Meta>) {}
}
