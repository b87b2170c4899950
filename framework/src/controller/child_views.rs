//! The views that a controller has children of, and how an owner claims each.

use std::sync::Arc;

use super::owner::Owner;
use crate::{Error, Selector, SelectorError, ownership::Claimant, writer::AnyChildKind};

pub(super) type Select<O> = Box<dyn Fn(&O) -> Result<Selector, SelectorError> + Send + Sync>;

pub(super) struct ChildView<O> {
    pub kind: Arc<dyn AnyChildKind>,
    /// `None` for children that are owned by reference alone.
    pub select: Option<Select<O>>,
    pub ordinals_only: bool,
    pub is_for_dependents: bool,
    /// `None` unless the results of these children are counted.
    pub result_finalizer: Option<Arc<str>>,
}

impl<O: Owner> ChildView<O> {
    pub fn claimant(&self, owner: &O) -> Result<Claimant, Error> {
        let selector = self.select.as_ref().map(|select| select(owner)).transpose();
        let claimant = selector
            .map_err(Error::from)
            .and_then(|selector| Claimant::with(owner, selector));
        let mut claimant = match claimant {
            // It adopts and releases nothing any more, and its finalizer must get to run.
            Err(_) if owner.meta().deletion_timestamp.is_some() => Claimant::with(owner, None)?,
            claimant => claimant?,
        };
        claimant.ordinals_only = self.ordinals_only;
        claimant.is_for_dependents = self.is_for_dependents;
        claimant.result_finalizer = self.result_finalizer.clone();
        claimant.cached_labels = self.kind.filter().labels.clone();
        Ok(claimant)
    }
}
