//! How a rollout stood when the controller last settled, which is the one moment at which the
//! controller is known to have seen everything and to have no write in flight.

use serde_json::Value;

use super::{period::Period, spec::count};
use crate::simulation::server::Object;

const ROLLED_OUT: &str = "workload-sdk/rolled-out";
const COURSE: &str = "workload-sdk/course";
const SHARES: &str = "workload-sdk/shares";

pub struct Baseline {
    pub owner: Object,
    /// The active ones.
    pub children: Vec<Object>,
    /// The ID of the wanted revision.
    pub wanted: String,
    /// The revision that the shares were stored for. It is another if the server refuses the wanted one.
    pub in_force: Option<String>,
    /// Whether that is an earlier one than the spec's, after an undo or a rollback.
    has_gone_back: bool,
    revisions: Vec<Object>,
    /// The stored shares, or null. Pods alone do not show a place that was given up while its child
    /// could not be removed, nor one that waits for its child.
    record: Value,
}

impl Baseline {
    /// `None` until the owner has a revision.
    pub fn take(period: &Period<'_>) -> Option<Self> {
        let revisions = revisions(period);
        let newest = revisions.iter().max_by_key(|revision| number(revision))?;
        let course =
            annotation(newest, COURSE).and_then(|text| serde_json::from_str::<Value>(text).ok());
        let course = course
            .filter(|course| course["number"].as_i64() == number(newest))
            .unwrap_or_default();
        let records = revisions.iter().filter_map(|revision| {
            let record = serde_json::from_str::<Value>(annotation(revision, SHARES)?).ok()?;
            Some((Some(id(revision).to_owned()), record))
        });
        let latest = records
            .max_by_key(|(_, record)| (record["serial"].as_u64(), record["number"].as_i64()));
        let (in_force, record) = latest.unwrap_or_default();
        Some(Self {
            owner: period.owner.clone(),
            children: period.active_children().cloned().collect(),
            wanted: course["backTo"].as_str().unwrap_or(id(newest)).into(),
            has_gone_back: course["backTo"].is_string(),
            record,
            in_force,
            revisions,
        })
    }

    pub fn revision_ids(&self) -> impl Iterator<Item = &str> {
        self.revisions.iter().map(id)
    }

    /// The ID of `currentRevision`, unless another revision has become that since.
    pub fn current(&self, period: &Period<'_>) -> Option<&str> {
        let then = current(&self.revisions);
        then.filter(|_| then == current(&revisions(period)))
    }

    pub fn has_completed(&self, revision: &str) -> bool {
        let stored = self.revision(revision);
        stored.is_some_and(|stored| annotation(stored, ROLLED_OUT).is_some())
    }

    /// Whether the controller has wanted no other revision since. The template alone does not tell,
    /// because a revision can have other inputs.
    pub fn is_still_wanted(&self, period: &Period<'_>) -> bool {
        let mut versions = period.world.versions_since_settled(period.owner).iter();
        let template = &self.owner["spec"]["template"];
        let wanted = self.revision(&self.wanted).map(Object::name);
        let mut writes = period.writes().iter();
        !goes_back(period)
            && versions.all(|owner| owner["spec"]["template"] == *template)
            && writes.all(|write| {
                write.resource() != "controllerrevisions"
                    || write.verb() == "delete"
                    || Some(write.name()) == wanted
            })
    }

    /// Whether this revision was stored, and the controller has not gone back to it since. Going
    /// back, as it also does when the server refuses a later one, begins with a write that may fail.
    pub fn is_left_behind(&self, period: &Period<'_>, revision: &str) -> bool {
        let may_be_wanted = goes_back(period)
            || self.has_rolled_back_unrecorded(period, revision)
            || (self.has_gone_back && revision == self.wanted);
        let Some(stored) = self.revision(revision).filter(|_| !may_be_wanted) else {
            return false;
        };
        let is_later = |other: &Object| number(other) > number(stored);
        let mut writes = period.writes().iter();
        writes.all(|write| write.name() != stored.name()) && revisions(period).iter().any(is_later)
    }

    /// A rollback to a revision that works does not wait until its shares can be stored. If the template changes again before
    /// they are, or that revision's ready Pods are lost, the keys and places that it has taken still count as `revision`'s.
    fn has_rolled_back_unrecorded(&self, period: &Period<'_>, revision: &str) -> bool {
        let target = current(&self.revisions)
            .filter(|current| *current != self.wanted && *current != revision);
        let target = target
            .and_then(|target| self.revision(target))
            .map(Object::name);
        let mut records = period.writes().iter().filter(|write| {
            Some(write.name()) == target
                && write.body()["metadata"]["annotations"][SHARES].is_string()
        });
        records.next().is_some_and(|first| !first.is_applied())
    }

    /// A pool's stored share of an outdated revision.
    pub fn share(&self, revision: &str) -> Option<usize> {
        let shares = self
            .record
            .get("shares")
            .filter(|_| revision != self.wanted)?;
        Some(count(&shares[revision]["count"]).unwrap_or(0))
    }

    /// The total that a pool's share is a fraction of.
    pub fn share_total(&self, revision: &str) -> Option<usize> {
        count(&self.record["shares"][revision]["outOf"])
    }

    /// Whether the stored shares leave this key to this outdated revision, if there are any.
    pub fn leaves_key_to(&self, key: &str, revision: &str) -> Option<bool> {
        if self.record.is_null() || revision == self.wanted {
            return None;
        }
        let mut ranges = self.record["ranges"].as_array().into_iter().flatten();
        Some(ranges.any(|range| {
            let bound = |end| in_order(range[end].as_str().unwrap_or_default());
            range["revision"] == revision
                && (bound("first")..=bound("last")).contains(&in_order(key))
        }))
    }

    fn revision(&self, revision: &str) -> Option<&Object> {
        self.revisions.iter().find(|stored| id(stored) == revision)
    }
}

/// Whether the controller has set out on an undo or a rollback in this period.
fn goes_back(period: &Period<'_>) -> bool {
    let mut courses = period
        .writes()
        .iter()
        .filter_map(|write| write.body()["metadata"]["annotations"][COURSE].as_str());
    courses.any(|course| course.contains("backTo"))
}

fn revisions(period: &Period<'_>) -> Vec<Object> {
    let all = period.world.server.all("ControllerRevision");
    all.filter(|revision| period.controls(revision))
        .cloned()
        .collect()
}

fn current(revisions: &[Object]) -> Option<&str> {
    let counter = |revision| annotation(revision, ROLLED_OUT)?.parse::<u64>().ok();
    let counted = revisions
        .iter()
        .filter_map(|revision| Some((counter(revision)?, id(revision))));
    counted.max().map(|(_, id)| id)
}

/// The end of its name. The label that repeats the ID is only for `kubectl`, and may be altered.
fn id(revision: &Object) -> &str {
    revision.name().rsplit('-').next().unwrap_or_default()
}

fn number(revision: &Object) -> Option<i64> {
    revision["revision"].as_i64()
}

fn annotation<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// Comparing the length first puts ordinals in the order of their numbers.
fn in_order(key: &str) -> (usize, &str) {
    (key.len(), key)
}
