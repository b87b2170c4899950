//! What a goal needs now, in terms that are the same for every shape.

use super::{
    goal::RevisionIndex,
    shares::Shares,
    snapshot::Replica,
    step::{NewReplica, Standing, Step},
};
use crate::ranker::Victim;

/// What one shape of goal makes of a snapshot. All of it is within the limits.
pub(super) trait Needs<V> {
    /// Who may go now, in the order in which they should.
    fn victims(&self) -> Vec<Victims<'_, V>>;
    /// Those of a `batch` of victims that are updated in place instead of being removed.
    fn to_update(&self, batch: &[Victim<V>]) -> Vec<Victim<V>>;

    /// What may be created now, in the order in which it should.
    fn missing(&self) -> Vec<Missing<'_>>;
    /// The shares that must be stored before the `removal` step, or before any create if there is none.
    /// `None` while they are not known.
    fn shares_before(&self, removal: Option<&Step<V>>) -> Option<Shares>;
    fn standing(&self) -> Standing;
}

pub(super) type Admits<'a, V> = dyn Fn(&Replica<V>) -> bool + 'a;

pub(super) enum Victims<'a, V> {
    /// Just these, each with the name of the rule that chose it.
    Named(Vec<(&'a Replica<V>, &'static str)>),
    /// So many of those that `admits` accepts, as the ranker chooses.
    Ranked {
        admits: Box<Admits<'a, V>>,
        count: usize,
    },
}

pub(super) enum Missing<'a> {
    /// So many replicas with no key.
    Any(RevisionIndex, usize),
    /// One for each of these keys.
    Keyed(&'a [NewReplica]),
}
