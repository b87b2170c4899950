//! Evicting one Pod, so that no disruption budget is wasted and none holds up what it does not protect.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    evictions::BudgetFacts,
    handle::Writer,
    records::{Intent, eviction_pause, write_pause},
    write::changed,
    write::{Aim, Write},
};
use crate::{
    Error, Meta, View,
    api::object::{Entry, noun},
    client::{ApiError, Attempt},
};

/// The reason of the error when a disruption budget refuses an eviction.
pub(crate) const EVICTION_BLOCKED: &str = "EvictionBlocked";

/// After a failure that took this long, the owner's other evictions are left to its next pass. One
/// after another, they would hold its worker and the namespace for minutes.
const SLOW_FAILURE: Duration = Duration::from_secs(2);

const UNCOUNTED_BUDGET: &str = "Kubernetes cannot work out a budget that has maxUnavailable or a \
    percentage if the owner of one of its Pods is cluster-scoped, has no scale subresource or has 0 \
    replicas. Give the budget a whole number as its minAvailable, as `pod::disruption_budget` does. \
    If it has one, check that kube-controller-manager is running";

pub(crate) type IsStillDue<'a> = &'a (dyn Fn() -> bool + Sync);

impl<V: View> Writer<V> {
    /// Evicts exactly this version of `target`, which `rule` has chosen.
    pub(super) async fn evict(
        &self,
        target: &Meta,
        rule: &'static str,
        is_still_due: IsStillDue<'_>,
    ) -> Result<Attempt<V>, Error> {
        let verb = Intent::Evict(rule).verb();
        self.ensure_not_paused(&target.uid, verb)?;
        let queue = &self.kind.eviction_queue;
        let mut turn = queue
            .turn(&target.key.namespace, &self.owner.key.name)
            .await?;
        // The spec may have changed during the wait.
        if self.pass.ensure_current().is_err() {
            return Ok(Attempt::Conflict(self.cached(target.name())));
        }
        let began = Instant::now();
        self.evict_now(target, rule, is_still_due)
            .await
            .inspect_err(|error| {
                let is_blocked = error.reason() == EVICTION_BLOCKED;
                if !is_blocked && began.elapsed() >= SLOW_FAILURE {
                    turn.fail_the_rest(error);
                }
                let length = if is_blocked {
                    eviction_pause
                } else {
                    write_pause
                };
                self.pass
                    .wake_at(self.pause(&target.uid, verb, error, length));
            })
    }

    /// Fails unless the disruption budgets would let `target` be evicted now. Asking spends nothing of them.
    pub async fn ensure_budget_allows_restart(&self, target: &Meta) -> Result<(), Error> {
        let verb = "restart";
        self.ensure_not_paused(&target.uid, verb)?;
        let Err(answer) = self.kind.cache.objects().evict(target, true).await else {
            return Ok(());
        };
        let action = format!("{verb} {} {}", noun::<V>(), target.name());
        let error = match answer.budget_cause() {
            Some(cause) => Error::new(EVICTION_BLOCKED, format!("cannot {action}: {cause}")),
            None if matches!(answer.code(), Some(404 | 409)) => changed::<V>(target),
            None => answer.into_error("FailedEvict", &action),
        };
        self.pass
            .wake_at(self.pause(&target.uid, verb, &error, eviction_pause));
        Err(error)
    }

    async fn evict_now(
        &self,
        target: &Meta,
        rule: &'static str,
        is_still_due: IsStillDue<'_>,
    ) -> Result<Attempt<V>, Error> {
        let intent = Intent::Evict(rule);
        let cache = &self.kind.cache;
        let history = &self.kind.eviction_history;

        // The server spends the budget before it looks at the preconditions, and a failure gives
        // nothing back. So no eviction is sent on the word of the cache.
        let ticket = self.in_store(|store| store.ticket(&target.key));
        let read = cache.objects().get_with_json(&target.key).await;
        let read = read.map_err(|error| Aim::Existing(target, intent).failure::<V>(error))?;
        let (live, json) = read.unzip();
        let is_unchanged = |live: &Entry<V>| live.meta().is_same_version(target);
        let Some(pod) = json.filter(|_| live.as_ref().is_some_and(is_unchanged)) else {
            cache.take_in(&ticket, self.owner.uid(), live.clone())?;
            return Ok(Attempt::Conflict(live));
        };
        if !is_still_due() {
            return Ok(Attempt::Conflict(live));
        }
        let facts = BudgetFacts::of(&pod);
        // The precondition proves that the Pod is still as it was read.
        let delete = || self.send(Write::Delete { target, rule });
        // No budget counts such a Pod. Its eviction could still be refused, or else ignores our precondition.
        if facts.is_started_but_unready() {
            return delete().await;
        }

        let answered = &|answer: &Result<(), ApiError>| match answer {
            Ok(()) => history.lock().spent(target, Instant::now()),
            Err(error) if error.is_failed_precondition() => {
                history
                    .lock()
                    .spent_in_vain(target, facts.clone(), Instant::now());
            }
            Err(_) => {}
        };
        let error = match self
            .send(Write::Evict {
                target,
                rule,
                answered,
            })
            .await
        {
            Ok(attempt) => return Ok(attempt),
            Err(error) => error,
        };
        let Some(answer) = error
            .status()
            .map(|status| ApiError::from(status.clone().boxed()))
        else {
            return Err(error);
        };
        let now = Instant::now();
        if answer.is_blocked_by_budget() && history.lock().is_paid_for(target, &facts, now) {
            return delete().await;
        }
        if answer.is_blocked_by_budget() {
            return Err(self.refusal(target, intent, &answer));
        }
        Err(error)
    }

    /// A budget's refusal is a failure only if waiting will not help.
    fn refusal(&self, target: &Meta, intent: Intent, answer: &ApiError) -> Error {
        self.kind.metrics.evictions().blocked.inc();
        let cause = answer.budget_cause().unwrap_or_default();
        let failure = intent.reason();
        let verb = intent.verb();
        let noun = noun::<V>();
        let name = target.name();
        let message = format!(
            "cannot {verb} {noun} {name}: {}",
            cause.trim_end_matches('.')
        );
        let mut history = self.kind.eviction_history.lock();
        if history.refused(target, cause, Instant::now()) {
            Error::new(failure, format!("{message}. {UNCOUNTED_BUDGET}"))
        } else {
            Error::new(EVICTION_BLOCKED, message)
        }
    }
}
