//! Creating and removing the members of one group, and pausing a group that keeps breaking.

use std::{collections::HashMap, time::Duration};

use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::state::{Executor, not_about_the_child};
use crate::{
    api::{
        error::Error,
        object::{Edit, Entry, Name, State, View},
    },
    delay::doubling,
    ownership::{CONFLICT_RETRIES, generate_name},
    plan::Outcome,
    ranker::Victim,
    replicas::{
        blueprint::Blueprint,
        group::{FORMING, Group, INCARNATION},
    },
    writer::IsStillDue,
    writer::{
        Expected, FAILED_CREATE, Intent, Memory, Purpose, REPEATED_FAILURE, REQUESTS_AT_ONCE,
        Reservation, Write, changed, concurrently,
    },
};

/// A key's first restart has no pause. This is the pause before its second.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// A key whose group has lasted this long starts afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(600);
/// How long a restart waits for its count to be stored, while that fails.
const TIME_TO_COUNT: Duration = Duration::from_secs(30);

/// How often an unconfirmed create may fail again before its group is made in spite of it.
const MAX_RESENDS: u8 = 8;
/// The same, if the last failure is a clear refusal. One alone may come from a webhook that is restarting.
const MAX_REFUSED_RESENDS: u8 = 4;

#[derive(Default)]
struct FailedResends(HashMap<Name, u8>);

impl Memory for FailedResends {}

#[derive(Clone)]
struct Restart {
    incarnation: Name,
    repeats: u32,
    seen_at: Instant,
    due_at: Instant,
}

/// The latest restart of each key.
#[derive(Default)]
struct Restarts(HashMap<Name, Restart>);

impl Memory for Restarts {
    fn begin_pass(&mut self, spec_changed: bool, now: Instant) {
        self.0
            .retain(|_, restart| now < restart.due_at + HEALTHY_AFTER);
        for restart in self.0.values_mut().filter(|_| spec_changed) {
            restart.due_at = restart.due_at.min(now);
        }
    }
}

impl Restarts {
    /// Returns the restart, and whether it is news.
    fn note(&mut self, key: &Name, incarnation: &Name, now: Instant) -> (Restart, bool) {
        let earlier = self.0.get(key);
        if let Some(same) = earlier.filter(|earlier| earlier.incarnation == *incarnation) {
            return (same.clone(), false);
        }
        let restart = Restart {
            incarnation: incarnation.clone(),
            repeats: earlier.map_or(0, |earlier| earlier.repeats.saturating_add(1)),
            seen_at: now,
            due_at: now
                + earlier.map_or(Duration::ZERO, |earlier| {
                    doubling(FIRST_PAUSE, earlier.repeats)
                }),
        };
        self.0.insert(key.clone(), restart.clone());
        (restart, true)
    }
}

impl<V: View> Executor<'_, V> {
    /// Pauses the keys whose broken group is to stay for now. Its members' logs show the cause meanwhile.
    pub(super) fn observe_broken_groups(&mut self) {
        let Some(keyed) = self.goal.shape.keyed().filter(|keyed| keyed.has_groups) else {
            return;
        };
        let now = Instant::now();
        for key in keyed.wanted.iter() {
            let Some(group) = self.call.group_with_key(key) else {
                continue;
            };
            let Some(cause) = &group.cause else { continue };
            let is_stored = self.seen.stored.shares.is_going(key, &group.incarnation);
            let noted = self.writer.remember(|restarts: &mut Restarts| {
                let is_known = restarts
                    .0
                    .get(key)
                    .is_some_and(|restart| restart.incarnation == group.incarnation);
                (is_known || !is_stored).then(|| restarts.note(key, &group.incarnation, now))
            });
            let Some((restart, is_news)) = noted.flatten() else {
                continue;
            };
            self.restarts.extend(is_news.then(|| cause.clone()));
            if now < restart.due_at {
                let message =
                    format!("the group {key} keeps breaking, so its restart is slowed: {cause}");
                self.key_pauses
                    .by_key
                    .insert(key.clone(), Error::new(REPEATED_FAILURE, message));
                self.writer.pass.wake_at(restart.due_at);
            }
            let awaits_count = !is_stored
                && self.progress.has_failed_to_store()
                && now < restart.seen_at + TIME_TO_COUNT;
            if now < restart.due_at || awaits_count {
                self.seen.keys.paused.insert(key.clone());
            }
        }
    }

    pub(super) fn report_restarts(&self) {
        if !self.restarts.is_empty() {
            let message = format!(
                "a whole group is made again because {}",
                self.restarts.join(", and another because ")
            );
            self.writer
                .pass
                .warn(&Error::new("GroupRestarted", message));
        }
    }

    /// One member's removal decides the group's, under the author's `retire` and `remove_by`. The rest are deleted.
    pub(super) async fn remove_group(
        &self,
        group: &Group<V>,
        victim: &Victim<V>,
        is_still_due: IsStillDue<'_>,
    ) -> (Outcome, Option<Error>) {
        let mut deciding = None;
        if group.state != State::Failed {
            match self.is_as_planned(group).await {
                Ok(true) => {}
                Ok(false) => return (Outcome::Changed, None),
                Err(error) => return (Outcome::Failed, Some(error)),
            }
            // If the group may go for being unready, the precondition on an unready member proves that it still is.
            let mut members = group
                .members
                .values()
                .filter_map(Entry::child)
                .filter(|member| !member.is_deleting());
            let unready = members.find(|member| {
                self.call.retire.is_none() && !self.call.claim.counts_as_ready(member)
            });
            let first = Victim::new(unready.unwrap_or(victim.child()), victim.rule());
            match self.remove_child(&first, is_still_due).await {
                (Outcome::Gone, _) => deciding = Some(first.child().identity().uid.clone()),
                undecided => return undecided,
            }
        }
        let rest = group
            .members
            .values()
            .filter(|member| Some(&member.meta().uid) != deciding.as_ref());
        let delete = |member: Entry<V>| async move {
            let may_go = |live: &Entry<V>| {
                self.writer.owner.keeps(live.meta())
                    && !live.child().is_some_and(&self.call.protect)
            };
            self.writer
                .remove(member.meta(), Intent::Delete(victim.rule()), may_go)
                .await
        };
        let mut outcome = Outcome::Gone;
        for result in concurrently(REQUESTS_AT_ONCE, rest.cloned().collect(), delete).await {
            match result {
                Ok(None) => {}
                Ok(Some(_)) => outcome = Outcome::Changed,
                Err(error) => return (Outcome::Failed, Some(error)),
            }
        }
        (outcome, None)
    }

    /// No precondition covers several objects, so each member is read live.
    pub(super) async fn is_as_planned(&self, group: &Group<V>) -> Result<bool, Error> {
        let is_unchanged = |member: Entry<V>| async move {
            let live = self
                .writer
                .read_live(member.meta().name(), "FailedDelete")
                .await?;
            Ok(live.is_some_and(|live| live.looks_like(&member)))
        };
        let answers = concurrently(
            REQUESTS_AT_ONCE,
            group.members.values().cloned().collect(),
            is_unchanged,
        )
        .await;
        answers
            .into_iter()
            .try_fold(true, |all, answer: Result<bool, Error>| Ok(all && answer?))
    }
}

impl<V: View<Resource: Serialize>> Executor<'_, V> {
    /// Creates those members of the key's group that are missing, one by one, so that at most one is unconfirmed.
    pub(super) async fn create_members(
        &self,
        key: &Name,
        blueprint: &Blueprint<'_, V>,
    ) -> Result<(), Error> {
        let group = self.call.group_with_key(key);
        if group.is_none() && self.resend_unconfirmed(key, blueprint).await? {
            return Ok(());
        }
        self.call
            .per_key
            .ensure_companions(key)
            .await
            .map_err(not_about_the_child)?;
        let incarnation = group.as_ref().map_or_else(
            || generate_name(&generate_name("")),
            |group| group.incarnation.clone(),
        );
        let members = blueprint.members(key, &incarnation, group.is_none())?;
        if group
            .as_ref()
            .is_some_and(|group| group.size != members.len())
        {
            let message = format!(
                "the revision of the group {key} now gives another number of members than it was begun with"
            );
            return Err(Error::new(FAILED_CREATE, message));
        }
        // It may be a member that has left the selector, or one of an earlier owner of this name.
        if let Some(taken) = members
            .iter()
            .find(|member| group.is_none() && self.writer.cached(member.name()).is_some())
        {
            return Err(Error::new(
                FAILED_CREATE,
                format!(
                    "cannot create the group {key} while {} exists",
                    taken.name()
                ),
            ));
        }
        let leader = members[0].name().clone();
        let last = members.len() - 1;
        for (number, member) in members.into_iter().enumerate() {
            if let Some(found) = group.as_ref().and_then(|group| group.members.get(&number)) {
                if self.call.claim.state(found).has_ended() {
                    self.writer
                        .remove(found.meta(), Intent::Delete("finished"), |_| false)
                        .await?;
                }
                continue;
            }
            self.writer.pass.ensure_current()?;
            if number == last {
                self.writer.reserve(member.clone());
                self.end_forming(&leader).await?;
            }
            let created = self.create_member(member, blueprint).await?;
            // An earlier create may have won the name.
            let is_ours = created
                .meta()
                .labels()
                .get(INCARNATION)
                .is_some_and(|found| **found == *incarnation);
            if !is_ours || (number == 0 && self.call.group_options.leader_first) {
                break;
            }
        }
        Ok(())
    }

    /// A create for the key's last group could commit among the members of the next. Sending it again settles it.
    /// Returns whether that has made a child.
    async fn resend_unconfirmed(
        &self,
        key: &Name,
        blueprint: &Blueprint<'_, V>,
    ) -> Result<bool, Error> {
        let writes = self.call.claim.listing().writes.clone();
        let purpose = Purpose::Key(key.clone());
        let reserved = writes
            .reserved
            .into_iter()
            .find(|name| name.serves(&purpose));
        // The count goes on only while this create keeps failing, however the one before it was settled.
        let failures = self
            .writer
            .remember(|FailedResends(counts)| counts.remove(key));
        let Some(unconfirmed) = reserved.filter(|_| writes.unconfirmed_keys.contains(key)) else {
            return Ok(false);
        };
        let expected = Expected {
            awaits_result: false,
            revision: None,
            has_its_key: &|_| true,
        };
        let resent = self
            .writer
            .create_child(&blueprint.object(unconfirmed), expected)
            .await;

        let Err(error) = resent else {
            return Ok(true);
        };
        // It may never be admitted again, and must not keep the key empty. If it does commit, that restarts the group.
        let failures = failures.flatten().unwrap_or(0) + 1;
        let is_refused = error
            .status()
            .is_some_and(|status| matches!(status.code, 400 | 403 | 422));
        if failures
            >= if is_refused {
                MAX_REFUSED_RESENDS
            } else {
                MAX_RESENDS
            }
        {
            return Ok(false);
        }
        self.writer
            .remember(|FailedResends(counts)| counts.insert(key.clone(), failures));
        Err(error)
    }

    async fn create_member(
        &self,
        member: Reservation,
        blueprint: &Blueprint<'_, V>,
    ) -> Result<Entry<V>, Error> {
        let expected = Expected {
            awaits_result: false,
            revision: blueprint.label.as_ref(),
            has_its_key: &|_| true,
        };
        self.writer
            .create_child(&blueprint.object(member), expected)
            .await
    }

    async fn end_forming(&self, leader: &str) -> Result<(), Error> {
        let is_forming = |leader: &Entry<V>| {
            leader.meta().labels().contains_key(FORMING) && self.writer.owner.keeps(leader.meta())
        };
        for _ in 0..=CONFLICT_RETRIES {
            let Some(leader) = self.writer.cached(leader).filter(is_forming) else {
                return Ok(());
            };
            let edit = Edit::metadata("labels", json!({ FORMING: null }));
            self.writer
                .send(Write::Patch {
                    target: leader.meta(),
                    intent: Intent::Patch,
                    edit,
                })
                .await?;
        }
        self.writer
            .cached(leader)
            .filter(is_forming)
            .map_or(Ok(()), |leader| Err(changed::<V>(leader.meta())))
    }
}
