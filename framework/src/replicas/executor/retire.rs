//! Asking an author's `retire` callback about one victim, and what its answer leads to.

use serde_json::json;
use tokio::time::Instant;

use super::state::Executor;
use crate::{
    Child, Error, State, View,
    api::{
        object::{Edit, Entry, noun},
        strategy::Mode,
    },
    children::{RemovalReason, Retire},
    client::Attempt,
    ownership::CONFLICT_RETRIES,
    plan::{MAX_PER_CALL, Outcome, Shape},
    ranker::Victim,
    replicas::{
        call::Retirer,
        retiring::{DRAINING, Retiring},
    },
    writer::{Intent, Write},
};

/// The verb under which a failed call is paused.
pub(super) const RETIRE: &str = "retire";

impl<V: View> Executor<'_, V> {
    /// Removes the victim if the answer says so.
    pub(super) async fn retire(
        &self,
        retire: &Retirer<'_, V>,
        victim: &Victim<V>,
    ) -> Result<Outcome, Error> {
        let writer = self.writer;
        let planned = victim.child().identity();
        let rule = victim.rule();
        let ask = async {
            let Some(child) = self.read_if_still_victim(victim.child()).await? else {
                return Ok(None);
            };
            // A child that goes on refusing would otherwise gain and lose the label every minute.
            let has_refused = writer
                .remember(|retiring: &mut Retiring<V>| retiring.has_refused_lately(planned))
                == Some(true);
            let child = if has_refused {
                Some(child)
            } else {
                self.label_as_draining(child, rule).await?
            };
            let Some(child) = child else { return Ok(None) };
            let group = self.call.group.clone();
            writer.remember(|retiring: &mut Retiring<V>| {
                retiring.mark(planned, rule, group, Instant::now())
            });
            let answer = retire
                .call((child.clone(), self.reason_for(&child)))
                .await
                .map_err(|error| {
                    let prefix = format!("cannot retire {} {}: ", noun::<V>(), child.name());
                    Error::caused("FailedDelete", &prefix, error)
                })?;
            if answer == Retire::Refused {
                return Ok(Some((child, answer)));
            }
            Ok(self
                .label_as_draining(child, rule)
                .await?
                .map(|child| (child, answer)))
        };
        let Some((child, answer)) = writer.with_pause(&planned.uid, RETIRE, ask).await? else {
            return Ok(Outcome::Changed);
        };
        let now = Instant::now();
        match answer {
            Retire::Delete => {
                let may_go = |live: &Entry<V>| self.may_go(live, &child);
                let survivor = writer.remove(child.identity(), self.call.removal_by(rule), may_go);
                Ok(match survivor.await? {
                    None => Outcome::Gone,
                    // It changed under every delete. The next pass tries again.
                    Some(live) if may_go(&live) => Outcome::Draining,
                    Some(_) => Outcome::Changed,
                })
            }
            Retire::Draining => {
                writer
                    .remember(|retiring: &mut Retiring<V>| retiring.answered_draining(&child, now));
                Ok(Outcome::Draining)
            }
            Retire::Refused => {
                let mut child = child;
                // If the child has changed since it answered, it is asked again, and loses the label then.
                if self.call.is_labelled_as_draining(child.identity())
                    && let Attempt::Applied(Some(Entry::Decoded(unlabelled))) =
                        self.set_draining_label(&child, None).await?
                {
                    child = unlabelled;
                }
                let until = writer
                    .remember(|retiring: &mut Retiring<V>| retiring.answered_refused(&child, now));
                self.ask_again_at(until.unwrap_or(now));
                Ok(Outcome::Refused)
            }
        }
    }

    /// Returns the victim with its label, or `None` if it has changed in a way that its view shows.
    async fn label_as_draining(
        &self,
        mut victim: Child<V>,
        rule: &'static str,
    ) -> Result<Option<Child<V>>, Error> {
        for _ in 0..=CONFLICT_RETRIES {
            if self.call.is_labelled_as_draining(victim.identity()) {
                return Ok(Some(victim));
            }
            match self.set_draining_label(&victim, Some(rule)).await? {
                Attempt::Applied(labelled) => {
                    return Ok(labelled.and_then(|it| it.child().cloned()));
                }
                Attempt::Conflict(Some(Entry::Decoded(live))) if live.looks_like(&victim) => {
                    victim = live
                }
                Attempt::Conflict(_) => break,
            }
        }
        Ok(None)
    }

    /// A child that has become protected is no victim any more, even once that ends.
    pub(super) async fn unlabel_spared_children(&self) -> Result<(), Error> {
        let call = self.call;
        let spared = call.entries(|entry| {
            let is_labelled = entry.child().is_some_and(|child| {
                !child.is_deleting() && call.is_labelled_as_draining(child.identity())
            });
            is_labelled && (call.retire.is_none() || call.protects(entry))
        });
        for child in spared.iter().filter_map(Entry::child).take(MAX_PER_CALL) {
            self.set_draining_label(child, None).await?;
        }
        Ok(())
    }

    /// `chosen_by` is the rule that has made it a victim. `None` takes the label off.
    async fn set_draining_label(
        &self,
        child: &Child<V>,
        chosen_by: Option<&'static str>,
    ) -> Result<Attempt<V>, Error> {
        let labels = json!({ DRAINING: chosen_by.map(|_| self.call.draining_value()) });
        let edit = Edit::metadata("labels", labels);
        self.writer
            .send(Write::Patch {
                target: child.identity(),
                intent: chosen_by.map_or(Intent::Patch, Intent::Drain),
                edit,
            })
            .await
    }

    /// It follows from the goal, so that a restarted controller gives the same reason.
    fn reason_for(&self, victim: &Child<V>) -> RemovalReason {
        let victim = Entry::Decoded(victim.clone());
        let is_replaced = match &self.goal.shape {
            Shape::Keyed(keyed) => {
                let key = self.call.key_of(&victim);
                key.is_some_and(|key| keyed.wanted.contains(key))
            }
            Shape::Pool(wanted) => {
                let replaces = match self.goal.rollout.mode {
                    Mode::Rolling { partition } => partition < *wanted,
                    mode => mode == Mode::Recreate,
                };
                replaces && *wanted > 0 && (self.sources.traits)(&victim).is_outdated()
            }
        };
        if is_replaced {
            RemovalReason::Replacement
        } else {
            RemovalReason::ScaleDown
        }
    }

    /// No precondition covers what the callback does, and it cannot be taken back. So before each
    /// call the child is read live, and must be shown to be a victim still.
    async fn read_if_still_victim(&self, planned: &Child<V>) -> Result<Option<Child<V>>, Error> {
        let writer = self.writer;
        let claim = self.call.claim;
        let traits = self.sources.traits;
        let live = writer.read_live(planned.name(), "FailedDelete").await?;
        let Some(live) = live.filter(|live| self.may_go(live, planned)) else {
            return Ok(None);
        };
        writer.pass.ensure_caches_valid()?;
        // A marked child stays a victim in any state. Any other must be as the ranker saw it, in the state
        // for which it was chosen or further on its way out, and must cost a rollout what was planned.
        let mark =
            writer.remember(|retiring: &mut Retiring<V>| retiring.mark_of(planned.identity()));
        let planned = Entry::Decoded(planned.clone());
        let is_as_chosen = live.looks_like(&planned)
            && [claim.state(&planned), State::Draining].contains(&claim.state(&live))
            && traits(&live) == traits(&planned);
        let has_ended = live.state().has_ended();
        let is_victim = (mark.flatten().is_some() || is_as_chosen) && !has_ended;
        Ok(live.child().filter(|_| is_victim).cloned())
    }

    fn may_go(&self, live: &Entry<V>, victim: &Child<V>) -> bool {
        live.child().is_some_and(|live| {
            live.uid() == victim.uid()
                && !live.is_deleting()
                && self.writer.owner.keeps(live.identity())
                && self.call.group.matches(live.labels())
                && !(self.call.protect)(live)
// Its result would be lost.
&& !(self.call.over.is_some() && (self.call.claim.classify)(live).has_ended())
        })
    }
}
