//! One owner's writes whose outcome is not known yet, and those whose outcome has just become known.
//!
//! A write is *unconfirmed* from just before it is sent until its answer or the child's state shows
//! what came of it. A time-out, a 429 or a 5xx shows nothing: the write may still commit.
//!
//! A read that finds nothing does not prove that it failed. Nor does a refused retry, since a quota answers
//! 403 before storage could answer 409. That holds too for the client's own repeat after a 429.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{Meta, api::object::Name, delay::LONGEST};

/// The pause before each live read of a child with an unconfirmed write. The reads only hasten
/// what a lagging watch would tell. After the last, the write stays unconfirmed until the watch
/// shows its outcome, so that a settled controller sends nothing.
const READ_PAUSES: [Duration; 3] = [
    Duration::from_millis(200),
    Duration::from_secs(1),
    Duration::from_secs(4),
];
/// Bounds the list for an author who never looks at this kind of child again.
const MAX_UNREPORTED: usize = 1024;

/// What a write to an existing child is meant to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Adopt,
    Release,
    Patch,
    /// The server-side apply of a dependent.
    Apply,
    /// The expansion of a volume claim.
    Grow,
    /// This and the next three take a child away from its revision, and have the name of the rule that chose it.
    /// This one labels a victim of `retire`, which then stays a victim.
    Drain(&'static str),
    Update(&'static str),
    Delete(&'static str),
    Evict(&'static str),
}

impl Intent {
    /// The reason of the error when it fails.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Adopt => "FailedAdopt",
            Self::Release => "FailedRelease",
            Self::Patch | Self::Drain(_) => "FailedPatch",
            Self::Apply => "FailedApply",
            Self::Grow => "FailedGrow",
            Self::Update(_) => "FailedUpdate",
            Self::Delete(_) => "FailedDelete",
            Self::Evict(_) => "FailedEvict",
        }
    }

    /// For that error's message, and for the pause after it.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Adopt => "adopt",
            Self::Release => "release",
            Self::Patch => "patch",
            Self::Apply | Self::Update(_) => "update",
            Self::Grow => "grow",
            Self::Drain(_) => "label",
            Self::Delete(_) => "delete",
            Self::Evict(_) => "evict",
        }
    }

    /// For a write that takes a child away: its rule, and what is to be reported once it has happened.
    fn removal(self) -> Option<(&'static str, Option<ConfirmedWrite>)> {
        match self {
            Self::Drain(rule) => Some((rule, None)),
            Self::Delete(rule) => Some((rule, Some(ConfirmedWrite::Deleted(rule)))),
            Self::Evict(rule) => Some((rule, Some(ConfirmedWrite::Evicted(rule)))),
            Self::Update(rule) => Some((rule, Some(ConfirmedWrite::Updated))),
            Self::Adopt | Self::Release | Self::Patch | Self::Apply | Self::Grow => None,
        }
    }
}

/// A write that is known to have happened, for the owner's events and metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ConfirmedWrite {
    Released,
    Adopted,
    Created,
    Updated,
    /// With the name of the rule that chose the child.
    Deleted(&'static str),
    Evicted(&'static str),
}

/// All the unconfirmed writes to one name. They have the same precondition, so at most one commits.
struct Unconfirmed {
    /// The child at the version that the precondition names. `None` for a create.
    target: Option<Meta>,
    /// The first of the writes that takes the child away.
    removal: Option<(&'static str, Option<ConfirmedWrite>)>,
    /// How many of the writes may still commit. A rejection rules out only the write that got it.
    open_writes: u32,
    /// When the present series of live reads began.
    reads_began_at: Instant,
    reads_done: usize,
    next_read: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct UnconfirmedWrites {
    by_name: BTreeMap<Name, Unconfirmed>,
    unreported: Vec<(ConfirmedWrite, Name)>,
}

impl UnconfirmedWrites {
    /// Call this before a patch or a delete is sent, so that one which is cancelled stays recorded.
    pub fn sending(&mut self, target: &Meta, intent: Intent, now: Instant) {
        let write = self.add(&target.key.name, Some(target), now);
        write.removal = write.removal.or(intent.removal());
    }

    pub(super) fn sending_create(&mut self, name: &Name, now: Instant) {
        self.add(name, None, now);
    }

    fn add(&mut self, name: &Name, target: Option<&Meta>, now: Instant) -> &mut Unconfirmed {
        let version = |target: Option<&Meta>| target.map(|meta| meta.version);
        let earlier = self.by_name.remove(name);
        let mut write = earlier
            .filter(|earlier| version(earlier.target.as_ref()) == version(target))
            .unwrap_or_else(|| Unconfirmed {
                target: target.cloned(),
                removal: None,
                open_writes: 0,
                reads_began_at: now,
                reads_done: 0,
                next_read: None,
            });
        write.open_writes = write.open_writes.saturating_add(1);
        if write.next_read.is_none() {
            write.reads_began_at = now;
        }
        // A write that keeps failing gets one more read for each try, and not a whole new series.
        write.reads_done = write.reads_done.min(READ_PAUSES.len() - 1);
        write.next_read = Some(now + READ_PAUSES[write.reads_done]);
        self.by_name.entry(name.clone()).or_insert(write)
    }

    /// The latest write to this version of `target` was rejected, or changed nothing. Earlier ones
    /// may still commit.
    pub fn had_no_effect(&mut self, target: &Meta) {
        if self.is_aimed_at(target) {
            self.rule_out_one(target.name());
        }
    }

    pub(super) fn create_rejected(&mut self, name: &str) {
        if self.is_create(name) {
            self.rule_out_one(name);
        }
    }

    /// A reply can come after the watch has ended its record, and a newer write has made another.
    fn is_aimed_at(&self, target: &Meta) -> bool {
        let recorded = self
            .by_name
            .get(target.name())
            .and_then(|it| it.target.as_ref());
        recorded.is_some_and(|it| it.is_same_version(target))
    }

    fn rule_out_one(&mut self, name: &str) {
        if let Some(write) = self.by_name.get_mut(name) {
            write.open_writes -= 1;
            if write.open_writes == 0 {
                self.by_name.remove(name);
            }
        }
    }

    /// The latest write to `target` went through, and left it as `after`. That moved its version,
    /// so no earlier write can commit any more.
    pub fn applied(&mut self, owner: &str, target: &Meta, intent: Intent, after: Option<&Meta>) {
        // Without a record, the watch was quicker than the reply and the write is reported already.
        if self.is_aimed_at(target) {
            self.by_name.remove(target.name());
            let confirmed = match intent.removal() {
                Some((_, removed)) => removed,
                None => after
                    .and_then(|after| ownership_change(owner, target, after))
                    .or(matches!(intent, Intent::Apply | Intent::Grow)
                        .then_some(ConfirmedWrite::Updated)),
            };
            self.report(confirmed, &target.key.name);
        }
    }

    /// Something holds this name, so no create of it can commit while that exists.
    pub(super) fn forget_create(&mut self, name: &str) {
        if self.is_create(name) {
            self.by_name.remove(name);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn is_removal(&self, name: &str) -> bool {
        self.by_name
            .get(name)
            .is_some_and(|it| it.removal.is_some())
    }

    pub fn is_create(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|it| it.target.is_none())
    }

    /// Ends each patch and delete whose child is no longer at the version of its precondition, and
    /// reports what the child's `current` state shows the write to have done.
    pub(super) fn end_outdated<'a>(
        &mut self,
        owner: &str,
        current: impl Fn(&Name) -> Option<&'a Meta>,
    ) {
        let can_no_longer_commit = |name: &Name, write: &mut Unconfirmed| {
            let has_moved = |target| !current(name).is_some_and(|it| it.is_same_version(target));
            write.target.as_ref().is_some_and(has_moved)
        };
        let ended: Vec<_> = self.by_name.extract_if(.., can_no_longer_commit).collect();
        for (name, write) in ended {
            let Some(target) = write.target else { continue };
            let alive = current(&name).filter(|it| it.uid == target.uid && !it.is_deleting());
            let confirmed = match (alive, write.removal) {
                (alive, Some((_, Some(ConfirmedWrite::Updated)))) => alive
                    .filter(|alive| alive.labels != target.labels)
                    .map(|_| ConfirmedWrite::Updated),
                (None, removal) => removal.and_then(|(_, removed)| removed),
                (Some(alive), None) => ownership_change(owner, &target, alive),
                // The child survived, so no delete is reported.
                (Some(_), Some(_)) => None,
            };
            self.report(confirmed, &name);
        }
    }

    /// The children with an unconfirmed delete, eviction, draining label or update in place, each with the rule that chose it.
    pub(super) fn deletes(&self) -> BTreeMap<Name, &'static str> {
        let all = self.by_name.iter();
        all.filter_map(|(name, write)| Some((name.clone(), write.removal?.0)))
            .collect()
    }

    pub(super) fn report(&mut self, confirmed: Option<ConfirmedWrite>, name: &Name) {
        if self.unreported.len() < MAX_UNREPORTED {
            self.unreported
                .extend(confirmed.map(|it| (it, name.clone())));
        }
    }

    pub fn take_unreported(&mut self) -> Vec<(ConfirmedWrite, Name)> {
        std::mem::take(&mut self.unreported)
    }

    /// The names that are due for a live read.
    pub fn due_reads(&self, now: Instant) -> Vec<Name> {
        let is_due = |write: &Unconfirmed| write.next_read.is_some_and(|at| at <= now);
        let due = self.by_name.iter().filter(|(_, write)| is_due(write));
        due.map(|(name, _)| name.clone()).collect()
    }

    pub fn next_read(&self) -> Option<Instant> {
        self.by_name.values().filter_map(|it| it.next_read).min()
    }

    /// Plans the next live read of `name`. A read that failed does not count. It is repeated after
    /// as long as the write has been unconfirmed, which makes those pauses double.
    pub fn was_read(&mut self, name: &str, succeeded: bool, now: Instant) {
        let Some(write) = self.by_name.get_mut(name) else {
            return;
        };
        let pause = if succeeded {
            write.reads_done += 1;
            READ_PAUSES.get(write.reads_done).copied()
        } else {
            Some((now - write.reads_began_at).clamp(READ_PAUSES[0], LONGEST))
        };
        write.next_read = pause.map(|pause| now + pause);
    }

    /// Since when each write that still has a live read planned has been waiting.
    pub(super) fn since(&self) -> impl Iterator<Item = Instant> {
        let followed = self.by_name.values().filter(|it| it.next_read.is_some());
        followed.map(|write| write.reads_began_at)
    }
}

fn ownership_change(owner: &str, before: &Meta, after: &Meta) -> Option<ConfirmedWrite> {
    match (
        before.is_controlled_by(owner),
        after.is_controlled_by(owner),
    ) {
        (false, true) => Some(ConfirmedWrite::Adopted),
        (true, false) => Some(ConfirmedWrite::Released),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{OWNER_UID, child};

    #[test]
    fn delete_stays_unconfirmed_after_a_refused_retry_until_the_version_moves() {
        let mut writes = UnconfirmedWrites::default();
        let now = Instant::now();
        let target = child("p", 1);
        let moved = child("p", 2);
        writes.sending(target.meta(), Intent::Delete("first"), now);
        writes.sending(target.meta(), Intent::Delete("second"), now);
        writes.had_no_effect(target.meta());
        writes.end_outdated(OWNER_UID, |_| Some(target.meta()));
        assert_eq!(writes.deletes(), [("p".into(), "first")].into());

        writes.end_outdated(OWNER_UID, |_| Some(moved.meta()));
        assert!(writes.deletes().is_empty() && writes.take_unreported().is_empty());
    }

    #[test]
    fn delete_is_reported_once_when_the_watch_is_quicker_than_the_reply() {
        let mut writes = UnconfirmedWrites::default();
        let target = child("p", 1);
        writes.sending(target.meta(), Intent::Delete("rule"), Instant::now());
        writes.end_outdated(OWNER_UID, |_| None);
        writes.applied(OWNER_UID, target.meta(), Intent::Delete("rule"), None);
        let deleted = (ConfirmedWrite::Deleted("rule"), "p".into());
        assert_eq!(writes.take_unreported(), [deleted]);
    }

    #[test]
    fn late_reply_leaves_the_record_of_a_newer_write() {
        let mut writes = UnconfirmedWrites::default();
        let now = Instant::now();
        let old = child("p", 1);
        let new = child("p", 2);
        writes.sending(old.meta(), Intent::Patch, now);
        writes.sending(new.meta(), Intent::Delete("rule"), now);
        writes.applied(OWNER_UID, old.meta(), Intent::Patch, Some(new.meta()));
        writes.had_no_effect(old.meta());
        assert_eq!(writes.deletes().len(), 1);
    }

    #[test]
    fn write_is_read_three_times_and_once_more_for_each_retry() {
        let mut writes = UnconfirmedWrites::default();
        for expected in [3, 1, 1] {
            writes.sending_create(&"p".into(), Instant::now());
            let reads = std::iter::from_fn(|| {
                let due = writes.next_read()?;
                writes.was_read("p", true, due);
                Some(())
            });
            assert_eq!(reads.count(), expected);
        }
        assert!(writes.is_create("p"));
    }
}
