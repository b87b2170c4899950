//! What the executor works from, and what it has done.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::{
    Error, View,
    api::object::Entry,
    plan::{Goal, Progress, RevisionIndex, Snapshot, Standing, StoredShares, Traits},
    replicas::{blueprint::Blueprint, call::Call, in_place::Updates, revisions::History},
    writer::{KeyPauses, Writer},
};

pub(in crate::replicas) struct Sources<'a, V: View> {
    /// One for each of the goal's revisions, or `None` where no child can be made from it.
    pub blueprints: &'a [Option<Blueprint<'a, V>>],
    /// `None` without revisions.
    pub updates: Option<&'a Updates<'a, V>>,
    pub traits: &'a (dyn Fn(&Entry<V>) -> Traits + Sync),
    /// Where the shares are stored, and what they are at the start. `None` without revisions.
    pub shares: Option<(&'a History, StoredShares)>,
}

/// What came of one call.
#[derive(Default)]
pub(in crate::replicas) struct Effort {
    pub created: usize,
    pub deleted: usize,
    pub draining: usize,
    pub blocked: usize,
    pub standing: Standing,
    pub error: Option<Error>,
}

impl Effort {
    /// For a call that did not get as far as counting.
    pub fn none(error: Option<Error>) -> Self {
        Self {
            error,
            ..Self::default()
        }
    }
}

pub(super) struct Executor<'a, V: View> {
    pub call: &'a Call<'a, V>,
    pub writer: &'a Writer<V>,
    pub sources: &'a Sources<'a, V>,
    pub goal: Goal,
    pub seen: Snapshot<V>,
    pub progress: Progress<V>,
    pub key_pauses: KeyPauses,
    /// When as much time has passed since the last ranking as it took.
    pub ranking_repaid_at: Instant,
    /// How many evictions a disruption budget has refused.
    pub blocked: usize,
    /// For each revision of a pool that this call has sent creates for, whether all succeeded.
    pub creates_succeeded: BTreeMap<RevisionIndex, bool>,
    /// What has broken each group that this call was the first to see broken.
    pub restarts: Vec<String>,
    pub removal_errors: Vec<Error>,
    pub creation_errors: Vec<Error>,
}

/// For a companion's error. Its refusal says nothing about the revision of the key's child, and must not pass for one that does.
pub(super) fn not_about_the_child(error: Error) -> Error {
    if error.is_refusal() {
        Error::new(error.reason(), error.message())
    } else {
        error
    }
}
