//! Evicting one Pod, so that no disruption budget is wasted and none holds up what it does not protect.

pub(super) mod history;
pub(super) mod queue;

use std::time::Duration;

use tokio::time::Instant;

use self::history::Standing;
use super::{
    handle::Children,
    write::{EVICTION_BLOCKED, words_for, write_error},
};
use crate::{
    Error, Meta, View,
    api::object::{Entry, noun},
    client::{ApiError, Attempt},
    informer::Source,
    tracking::{Intent, eviction_pause},
};

/// After a failure that took this long, the owner's other evictions are left to its next pass. One
/// after another, they would hold its worker and the namespace for minutes.
const SLOW_FAILURE: Duration = Duration::from_secs(2);

const UNCOUNTED_BUDGET: &str = "Kubernetes cannot work out a budget that has maxUnavailable or a \
    percentage if the owner of one of its Pods is cluster-scoped, has no scale subresource or has 0 \
    replicas. Give the budget a whole number as its minAvailable, as `pod::disruption_budget` does. \
    If it has one, check that kube-controller-manager is running";

impl<O, V: View> Children<O, V> {
    /// Evicts exactly this version of `target`, which `rule` has chosen.
    pub(super) async fn evict(
        &self,
        target: &Meta,
        rule: &'static str,
    ) -> Result<Attempt<V>, Error> {
        self.ensure_not_paused(target, words_for(Intent::Evict(rule)).1)?;
        let queue = &self.kind.eviction_queue;
        let mut turn = queue
            .turn(&target.key.namespace, &self.claimant.key.name)
            .await?;
        // The spec may have changed during the wait.
        if !self.pass.is_current() {
            let cache = &self.kind.cache;
            let held = cache.with(|store, _| store.get(&target.key).cloned());
            return Ok(Attempt::Conflict(held));
        }
        let began = Instant::now();
        let result = self.evict_now(target, rule).await;
        if let Err(error) = &result
            && error.reason() != EVICTION_BLOCKED
            && began.elapsed() >= SLOW_FAILURE
        {
            turn.fail_the_rest(error);
        }
        result
    }

    async fn evict_now(&self, target: &Meta, rule: &'static str) -> Result<Attempt<V>, Error> {
        let intent = Intent::Evict(rule);
        let (_, verb) = words_for(intent);
        let failed = |error, intent| {
            let error = write_error::<V>(error, intent, target);
            self.pause(target, verb, error)
        };
        let objects = self.kind.cache.objects();
        let history = &self.kind.eviction_history;

        // The server spends the budget before it looks at the preconditions, and a failure gives
        // nothing back. So no eviction is sent on the word of the cache.
        let ticket = self.kind.cache.with(|store, _| store.ticket(&target.key));
        let read = objects.get_with_json(&target.key).await;
        let (live, json) = read.map_err(|error| failed(error, intent))?.unzip();
        let is_unchanged = |live: &Entry<V>| live.meta().is_same_version(target);
        let Some(pod) = json.filter(|_| live.as_ref().is_some_and(is_unchanged)) else {
            let (cache, asker) = (&self.kind.cache, self.claimant.uid());
            cache.reply(&ticket, asker, live.clone(), Source::Other, |_| {})?;
            return Ok(Attempt::Conflict(live));
        };
        let standing = Standing::of(&pod);
        // The precondition proves that the Pod is still as it was read.
        let delete = async || {
            let intent = Intent::Delete(rule);
            let deleted = self.send_recorded(target, intent, objects.delete(target));
            deleted.await?.map_err(|error| failed(error, intent))
        };
        // No budget counts such a Pod. Its eviction could still be refused, or else ignores our precondition.
        if standing.is_started_but_unready() {
            return delete().await;
        }

        let eviction = async {
            let (answer, now) = (objects.evict(target).await, Instant::now());
            match &answer {
                Ok(()) => history.lock().spent(target, now),
                Err(error) if error.is_failed_precondition() => {
                    history.lock().spent_in_vain(target, standing.clone(), now);
                }
                Err(_) => {}
            }
            objects.read_outcome(target, answer).await
        };
        let error = match self.send_recorded(target, intent, eviction).await? {
            Ok(attempt) => return Ok(attempt),
            Err(error) => error,
        };

        let now = Instant::now();
        if error.is_blocked_by_budget() && history.lock().is_paid_for(target, &standing, now) {
            return delete().await;
        }
        if error.is_blocked_by_budget() {
            let error = self.refusal(target, intent, &error);
            return Err(self.pause_for(target, verb, error, eviction_pause));
        }
        Err(failed(error, intent))
    }

    /// A budget's refusal is a failure only if waiting will not help.
    fn refusal(&self, target: &Meta, intent: Intent, answer: &ApiError) -> Error {
        self.kind.metrics.evictions().blocked.inc();
        let cause = answer.budget_cause().unwrap_or_default();
        let (failure, verb) = words_for(intent);
        let (noun, name) = (noun::<V>(), target.name());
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
