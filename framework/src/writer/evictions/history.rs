//! What earlier evictions have shown about the disruption budgets. No I/O.
//!
//! It all comes from the answers to evictions, so a controller needs no permission to read budgets.

use std::{collections::HashMap, time::Duration};

use serde_json::Value;
use tokio::time::Instant;

use crate::{
    Meta,
    api::{
        error::status::budget_counts,
        object::{Name, Uid},
    },
    delay::LONGEST,
};

/// A budget counts a Pod as gone for two minutes after it has let its eviction through.
const APPROVAL_LASTS: Duration = Duration::from_secs(30);
/// How long the disruption controller gets to count a budget again after a change.
const RECOUNT_TIME: Duration = Duration::from_secs(5);

/// What the budgets look at in a Pod.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::writer) struct BudgetFacts {
    labels: Value,
    is_pending: bool,
    /// The `lastTransitionTime` of the `Ready` condition, while that is true.
    ready_since: Option<Value>,
}

impl BudgetFacts {
    pub fn of(pod: &Value) -> Self {
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        let ready = conditions.find(|it| it["type"] == "Ready" && it["status"] == "True");
        Self {
            labels: pod["metadata"]["labels"].clone(),
            is_pending: pod["status"]["phase"] == "Pending",
            ready_since: ready.map(|ready| ready["lastTransitionTime"].clone()),
        }
    }

    pub fn is_started_but_unready(&self) -> bool {
        !self.is_pending && self.ready_since.is_none()
    }
}

/// Refusals of one Pod, in a row, that the budget's counts do not explain.
struct Unexplained {
    first: Instant,
    last: Instant,
}

#[derive(Default)]
pub(in crate::writer) struct EvictionHistory {
    /// The Pods whose eviction got past the budget and then failed its precondition.
    approved: HashMap<Uid, (Instant, BudgetFacts)>,
    unexplained: HashMap<Uid, Unexplained>,
    /// When a budget in each namespace may last have been spent.
    last_spent: HashMap<Name, Instant>,
}

impl EvictionHistory {
    /// Records an eviction that the budget let through.
    pub fn spent(&mut self, pod: &Meta, now: Instant) {
        self.forget_old(now);
        self.unexplained.remove(&pod.uid);
        self.last_spent.insert(pod.key.namespace.clone(), now);
    }

    /// Records an eviction that the budget let through, and that left the Pod in place.
    pub fn spent_in_vain(&mut self, pod: &Meta, facts: BudgetFacts, now: Instant) {
        self.spent(pod, now);
        self.approved.insert(pod.uid.clone(), (now, facts));
    }

    /// Whether the budget already counts the Pod as gone, so that deleting it takes nothing more from
    /// the budget. An approval is void if the Pod has had other labels or was unready, because then
    /// another budget, or none, may have been asked.
    pub fn is_paid_for(&self, pod: &Meta, facts: &BudgetFacts, now: Instant) -> bool {
        let approval = self.approved.get(&pod.uid);
        approval.is_some_and(|(at, then)| then == facts && now - *at < APPROVAL_LASTS)
    }

    /// Records a refusal with this `cause`, and returns whether the budget is not being counted.
    pub fn refused(&mut self, pod: &Meta, cause: &str, now: Instant) -> bool {
        self.forget_old(now);
        // An eviction lowers the allowance at once, and the count of healthy Pods a moment later.
        let was_just_spent = self.last_spent.contains_key(&pod.key.namespace);
        let is_explained = match budget_counts(cause) {
            Some((0, _)) | None => false,
            Some((needs, has)) => {
                has <= needs || (was_just_spent && !self.unexplained.contains_key(&pod.uid))
            }
        };
        if is_explained {
            self.unexplained.remove(&pod.uid);
            return false;
        }
        let series = self.unexplained.entry(pod.uid.clone());
        let series = series.or_insert(Unexplained {
            first: now,
            last: now,
        });
        series.last = now;
        now - series.first >= RECOUNT_TIME
    }

    fn forget_old(&mut self, now: Instant) {
        self.approved
            .retain(|_, (at, _)| now - *at < APPROVAL_LASTS);
        self.unexplained.retain(|_, it| now - it.last < LONGEST);
        self.last_spent.retain(|_, at| now - *at < RECOUNT_TIME);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::child;

    fn counts(needs: u32, has: u32) -> String {
        format!("The disruption budget web needs {needs} healthy pods and has {has} currently")
    }

    #[test]
    fn only_lasting_refusals_that_the_counts_do_not_explain_show_a_broken_budget() {
        let uncounted = "The disruption budget web is still being processed by the server.";
        let pod = child("p", 1);
        for (cause, is_broken) in [
            (counts(3, 3), false),
            (counts(3, 0), false),
            (counts(3, 4), true),
            (counts(0, 0), true),
            (uncounted.to_owned(), true),
        ] {
            let mut history = EvictionHistory::default();
            let now = Instant::now();
            assert!(!history.refused(pod.meta(), &cause, now));
            let later = history.refused(pod.meta(), &cause, now + RECOUNT_TIME);
            assert_eq!(later, is_broken, "{cause}");
        }
    }

    #[test]
    fn counts_that_lag_behind_our_own_evictions_show_nothing() {
        let mut history = EvictionHistory::default();
        let mut now = Instant::now();
        for _ in 0..3 {
            history.spent(child("other", 1).meta(), now);
            assert!(!history.refused(child("p", 1).meta(), &counts(3, 4), now));
            now += RECOUNT_TIME;
        }
    }

    #[test]
    fn approval_holds_briefly_and_only_for_the_same_standing() {
        let facts = |role: &str, since: &str| {
            let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": since });
            let labels = json!({ "role": role });
            BudgetFacts::of(
                &json!({ "metadata": { "labels": labels }, "status": { "conditions": [ready] } }),
            )
        };
        let mut history = EvictionHistory::default();
        let now = Instant::now();
        let pod = child("p", 1);
        let approved = facts("a", "1");
        assert!(!history.is_paid_for(pod.meta(), &approved, now));
        history.spent_in_vain(pod.meta(), approved.clone(), now);
        assert!(history.is_paid_for(pod.meta(), &approved, now));
        assert!(!history.is_paid_for(pod.meta(), &approved, now + APPROVAL_LASTS));
        assert!(!history.is_paid_for(pod.meta(), &facts("b", "1"), now));
        assert!(!history.is_paid_for(pod.meta(), &facts("a", "2"), now));
    }
}
