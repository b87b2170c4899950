//! New children whose labels admission changed, so that they never matched their selector.
//!
//! Such a child is deleted. Any other child that stops matching is released, because someone
//! relabelled it on purpose. So a child is here only on the evidence of its create's reply or ADDED
//! event, and only until its labels or owners change.

use std::collections::BTreeMap;

use crate::{Meta, api::object::Name};

#[derive(Default)]
pub(crate) struct AlteredChildren(BTreeMap<Name, Meta>);

impl AlteredChildren {
    pub(super) fn insert(&mut self, as_created: &Meta) {
        self.0
            .insert(as_created.key.name.clone(), as_created.clone());
    }

    /// Each as it was created.
    pub fn all(&self) -> Vec<Meta> {
        self.0.values().cloned().collect()
    }

    /// Versions are not compared, since the scheduler moves a Pod's within milliseconds.
    pub(super) fn keep_untouched<'a>(&mut self, current: impl Fn(&Name) -> Option<&'a Meta>) {
        self.0
            .retain(|name, as_created| current(name).is_some_and(|it| it.looks_like(as_created)));
    }
}
