//! What the executor works from besides the children: their templates, and the stored shares.

use futures::future::BoxFuture;

use super::blueprint::Blueprint;
use crate::{
    Error,
    plan::{RevisionIndex, Shares, StoredShares},
};

/// Where a rollout keeps each revision's share.
pub(crate) trait ShareStore: Sync {
    fn stored(&self) -> StoredShares;
    fn store<'a>(&'a self, shares: &'a Shares) -> BoxFuture<'a, Result<(), Error>>;
}

pub(crate) struct Sources<'a, K> {
    /// One for each of the goal's revisions, or `None` where no child can be made from it.
    pub blueprints: Vec<Option<Blueprint<'a, K>>>,
    pub shares: Option<&'a dyn ShareStore>,
}

impl<'a, K> Sources<'a, K> {
    /// For a scaling, which has no revisions.
    pub(super) fn of_one(blueprint: Blueprint<'a, K>) -> Self {
        Self {
            blueprints: vec![Some(blueprint)],
            shares: None,
        }
    }

    pub fn blueprint(&self, revision: RevisionIndex) -> Option<&Blueprint<'a, K>> {
        self.blueprints.get(revision)?.as_ref()
    }
}
