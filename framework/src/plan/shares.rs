//! What a rollout stores so that a lost child comes back in its own revision, even after a restart.
//!
//! The types here are a stored format, which every later release must read.

use std::{cmp::Ordering, collections::BTreeMap};

use serde::{Deserialize, Serialize};

use super::goal::{RevisionIndex, WANTED};

/// An object's annotations may take 256 KiB. A key that is left out comes back in the wanted revision.
const MAX_BYTES_OF_RANGES: usize = 128 * 1024;
/// What a range takes as JSON, besides its three strings.
const BYTES_AROUND_A_RANGE: usize = 40;

/// Which places belong to which revision. A pool has the first three fields, and keys have the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Shares {
    /// The replicas that were shared out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// By the revision's ID.
    #[serde(rename = "shares", skip_serializing_if = "BTreeMap::is_empty")]
    pub by_revision: BTreeMap<String, Share>,
    /// Whether a pool has a surge only so that its own replicas can be updated in place.
    #[serde(rename = "standIns", skip_serializing_if = "std::ops::Not::not")]
    pub has_stand_ins: bool,
    /// The keys that the rollout has not reached, in the order of [`compare_keys`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<KeyRange>,
    /// For ordered keys, those that the wanted revision has been tried on and that are not available yet.
    /// Once its child is lost, nothing else tells such a key from one that is still to be started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tried: Vec<String>,
    /// The first and the last of the wanted keys that have had a child. When a rollout begins, nothing else
    /// tells a key that has just lost its child from one that has just been added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<[String; 2]>,
    /// How many groups have been restarted.
    #[serde(skip_serializing_if = "is_zero")]
    pub restarts: u64,
    /// By its key, the incarnation of each group that is going. It is among the restarts, or is removed on purpose.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub going: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Share {
    pub count: u32,
    /// The replicas plus the surge, when `count` was set. Scaling keeps the ratio of the two.
    pub out_of: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyRange {
    pub first: String,
    pub last: String,
    pub revision: String,
}

/// The shares as they are in the cluster.
#[derive(Clone, Default)]
pub(crate) struct StoredShares {
    pub shares: Shares,
    /// The revision that was wanted when they were stored.
    pub made_for: RevisionIndex,
    /// Whether a write of other shares got no answer. It may yet commit, and undo what these have given up.
    pub is_in_doubt: bool,
}

impl StoredShares {
    /// Whether the wanted revision has begun to use its surge for stand-ins.
    pub(super) fn has_stand_ins(&self) -> bool {
        self.made_for == WANTED && self.shares.has_stand_ins
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// Comparing the length first puts ordinals in the order of their numbers.
pub(super) fn compare_keys(a: &str, b: &str) -> Ordering {
    (a.len(), a).cmp(&(b.len(), b))
}

impl Shares {
    /// `keys` has each key with the ID of the outdated revision that it is on, if it is on one.
    pub(super) fn of_keys(mut keys: Vec<(&str, Option<&str>)>) -> Self {
        keys.sort_by(|a, b| compare_keys(a.0, b.0));
        let mut bytes = 0;
        let ranges = keys
            .chunk_by(|a, b| a.1 == b.1)
            .filter_map(|run| {
                let (first, revision) = run.first()?;
                Some(KeyRange {
                    revision: revision.as_ref()?.to_string(),
                    first: first.to_string(),
                    last: run.last()?.0.to_string(),
                })
            })
            .take_while(|range| {
                bytes += range.first.len() + range.last.len() + range.revision.len();
                bytes += BYTES_AROUND_A_RANGE;
                bytes <= MAX_BYTES_OF_RANGES
            });
        Self {
            ranges: ranges.collect(),
            ..Self::default()
        }
    }

    /// The ID of the outdated revision that `key` is on.
    pub(super) fn revision_of(&self, key: &str) -> Option<&str> {
        let ends_before_it = |range: &KeyRange| compare_keys(&range.last, key).is_lt();
        let range = self
            .ranges
            .get(self.ranges.partition_point(ends_before_it))?;
        compare_keys(&range.first, key)
            .is_le()
            .then_some(&*range.revision)
    }

    pub fn is_going(&self, key: &str, incarnation: &str) -> bool {
        self.going
            .get(key)
            .is_some_and(|going| going == incarnation)
    }

    pub(super) fn has_started(&self, key: &str) -> bool {
        self.started.as_ref().is_some_and(|[first, last]| {
            compare_keys(first, key).is_le() && compare_keys(key, last).is_le()
        })
    }

    /// The IDs of the revisions that have any place.
    pub fn revisions(&self) -> impl Iterator<Item = &str> {
        let counted = self.by_revision.iter().filter(|(_, share)| share.count > 0);
        let ranged = self.ranges.iter().map(|range| &*range.revision);
        counted.map(|(id, _)| &**id).chain(ranged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_ordinals_of_one_revision_are_stored_as_one_range() {
        let a = Some("a");
        let b = Some("b");
        let keys = [("10", a), ("8", a), ("9", a), ("11", None), ("12", b)];
        let shares = Shares::of_keys(keys.into());
        assert_eq!(shares.ranges.len(), 2);
        for (key, revision) in keys.into_iter().chain([("7", None), ("13", None)]) {
            assert_eq!(shares.revision_of(key), revision, "{key}");
        }
    }

    #[test]
    fn ranges_of_scattered_keys_fit_into_an_annotation() {
        let names: Vec<_> = (0..150_000)
            .map(|number| format!("node-{number}"))
            .collect();
        let every_other = [Some("a"), None].into_iter().cycle();
        let keys = names.iter().map(String::as_str).zip(every_other);
        let stored = serde_json::to_string(&Shares::of_keys(keys.collect())).unwrap();
        assert!((100_000..=MAX_BYTES_OF_RANGES).contains(&stored.len()));
    }
}
