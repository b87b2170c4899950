//! Scaling with a `retire` callback: when each victim is asked, and what its answer leads to.

use tokio::time::Instant;

use super::{
    handle::Children,
    policy::{Policy, Retire, Retirer},
};
use crate::{
    Child, Error, State, View,
    api::object::{Entry, noun},
    plan::{Outcome, Role},
    ranker::Victim,
    tracking::DRAIN_POLL,
};

/// The verb under which a failed call is paused.
pub(super) const RETIRE: &str = "retire";

impl<O, V: View> Children<O, V> {
    /// The role of a child that is in the group, is in this `state`, and is not being deleted.
    pub(super) fn role_with_retire(
        &self,
        policy: &Policy<'_, O, V>,
        child: &Child<V>,
        state: State,
    ) -> Option<Role> {
        let (meta, now) = (child.identity(), Instant::now());
        let (mark, draining, refused) = self.tracked(|state| {
            let retiring = &state.retiring;
            let draining = retiring.recently_draining(meta, now);
            (
                retiring.mark_of(meta),
                draining,
                retiring.recently_refused(meta, now),
            )
        })?;
        let rule = mark
            .map(|it| it.rule)
            .or((state == State::Draining).then_some("draining"));
        if rule.is_none() && state != State::Active {
            return None;
        }
        let if_active = |role| (state == State::Active).then_some(role);
        if (policy.protect)(child) {
            self.tracked(|state| state.retiring.unmark(meta));
            return if_active(Role::NotRemovable);
        }
        if let Some((until, as_asked)) = refused
            && child.looks_like(&as_asked)
        {
            self.ask_again_at(until);
            return if_active(Role::Refusing);
        }
        Some(rule.map_or(Role::Candidate, |rule| Role::Draining {
            rule,
            last_asked: mark.map(|it| it.last_asked),
            due: !draining.is_some_and(|as_asked| child.looks_like(&as_asked)),
        }))
    }

    /// Asks the callback about one victim, and deletes the victim if the answer says so.
    pub(super) async fn retire(
        &self,
        policy: &Policy<'_, O, V>,
        retire: &Retirer<'_, V>,
        victim: &Victim<V>,
    ) -> Result<Outcome, Error> {
        let (planned, rule) = (victim.child().identity(), victim.rule());
        let read = self.read_if_still_victim(policy, victim.child()).await;
        let Some(child) = read.map_err(|error| self.pause(planned, RETIRE, error))? else {
            return Ok(Outcome::Changed);
        };
        self.tracked(|state| {
            state
                .retiring
                .mark(planned, rule, policy.group.clone(), Instant::now())
        });

        let answer = retire(child.clone()).await.map_err(|error| {
            let prefix = format!("cannot retire {} {}: ", noun::<V>(), child.name());
            self.pause(
                planned,
                RETIRE,
                Error::caused("FailedDelete", &prefix, error),
            )
        })?;
        self.end_pause(planned, RETIRE);
        let now = Instant::now();
        match answer {
            Retire::Delete => {
                let may_go = |live: &Entry<V>| self.may_go(policy, live, &child);
                Ok(
                    match self
                        .delete_while(child.identity(), policy.intent(rule), may_go)
                        .await?
                    {
                        None => Outcome::Gone,
                        // It changed under every delete. The next pass tries again.
                        Some(live) if may_go(&live) => Outcome::Draining,
                        Some(_) => Outcome::Changed,
                    },
                )
            }
            Retire::Draining => {
                self.tracked(|state| state.retiring.answered_draining(&child, now));
                Ok(Outcome::Draining)
            }
            Retire::Refused => {
                if let Some(until) = self.tracked(|it| it.retiring.answered_refused(&child, now)) {
                    self.ask_again_at(until);
                }
                Ok(Outcome::Refused)
            }
        }
    }

    /// No precondition covers what the callback does, and it cannot be taken back. So before each
    /// call the child is read live, and must be shown to be a victim still.
    async fn read_if_still_victim(
        &self,
        policy: &Policy<'_, O, V>,
        planned: &Child<V>,
    ) -> Result<Option<Child<V>>, Error> {
        let meta = planned.identity();
        let action = format!("read {} {}", noun::<V>(), meta.name());
        let live = self
            .kind
            .read_live(self.claimant.uid(), &meta.key, "FailedDelete", &action);
        let Some(live) = live.await?.filter(|it| self.may_go(policy, it, planned)) else {
            return Ok(None);
        };
        self.pass.ensure_caches_valid()?;
        // A marked child stays a victim in any state. Any other must be in the state for which it
        // was chosen, or further on its way out, and must cost a rollout what was planned.
        let is_marked = self
            .tracked(|state| state.retiring.mark_of(meta))
            .flatten()
            .is_some();
        let planned = Entry::Decoded(planned.clone());
        let is_as_chosen = [policy.state(&planned), State::Draining].contains(&policy.state(&live))
            && (policy.traits)(&live) == (policy.traits)(&planned);
        let has_ended = matches!(live.state(), State::Succeeded | State::Failed);
        let is_victim = (is_marked || is_as_chosen) && !has_ended;
        Ok(live.child().filter(|_| is_victim).cloned())
    }

    fn may_go(&self, policy: &Policy<'_, O, V>, live: &Entry<V>, victim: &Child<V>) -> bool {
        live.child().is_some_and(|live| {
            live.uid() == victim.uid()
                && !live.is_deleting()
                && self.claimant.keeps(live.identity())
                && policy.group.matches(live.labels())
                && !(policy.protect)(live)
        })
    }

    /// The pauses of many children end at slightly different times. A pass for each would cost the
    /// square of their number, so the owner is woken for them at most once a second.
    fn ask_again_at(&self, time: Instant) {
        self.wake_at(time.max(Instant::now() + DRAIN_POLL));
    }
}
