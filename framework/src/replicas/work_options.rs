//! The options of `run_to`. Each takes a field of a Job's spec as it is, and `None` means a Job's default.

use k8s_openapi::{
    api::batch::v1::{SuccessPolicy, SuccessPolicyRule},
    jiff::SignedDuration,
};

use super::{
    builder::{Replicas, RunTo},
    keys::negative_count,
};
use crate::{
    api::{
        error::Error,
        indexes::{Indexes, InvalidIndexes},
        object::{Child, View},
        work::OnFailure,
    },
    plan::work::SuccessRule,
};

impl<'a, O, V: View> Replicas<'a, O, V, RunTo> {
    /// How many children may run at once. Default 1.
    pub fn parallelism(mut self, most: impl Into<Option<i32>>) -> Self {
        self.call.terms.parallelism = self.not_negative(most).unwrap_or(1) as usize;
        self
    }

    /// While the work is suspended it has no children. Those that are removed for that do not count as failed.
    /// A work queue that has had a success is therefore completed by it, as a Job is.
    pub fn suspended(mut self, suspended: bool) -> Self {
        self.call.terms.is_suspended = suspended;
        self
    }

    /// The work fails after more failures than this, or after as many [restarts](View::restart_count). Default 6, or no
    /// limit if each index has one. After a failure, the next child waits for 10 s, doubling to 10 minutes.
    pub fn backoff_limit(mut self, limit: impl Into<Option<i32>>) -> Self {
        self.call.terms.backoff_limit = self.not_negative(limit);
        self
    }

    /// For indexed work: an index fails after more failures than this, and the others go on. Each backs off by itself.
    pub fn backoff_limit_per_index(mut self, limit: impl Into<Option<i32>>) -> Self {
        self.call.terms.limit_per_index = self.not_negative(limit);
        self
    }

    /// The work fails as soon as more indexes than this have. By default it first tries all the others.
    pub fn max_failed_indexes(mut self, most: impl Into<Option<i32>>) -> Self {
        self.call.terms.max_failed_indexes = self.not_negative(most);
        self
    }

    /// The work fails this long after it was started or last resumed.
    pub fn active_deadline_seconds(mut self, seconds: impl Into<Option<i64>>) -> Self {
        self.call.terms.deadline = seconds.into().map(SignedDuration::from_secs);
        self
    }

    /// Says what a child's failure means, as [`pod::apply_failure_policy`](crate::pod::apply_failure_policy) does.
    /// By default each counts.
    ///
    /// `judge` is asked about every uncounted child that has not succeeded, and its answer applies only if that child
    /// fails. As in a Job, a child that is still unfinished when the work fails has failed too.
    pub fn on_failure(mut self, judge: impl Fn(&Child<V>) -> OnFailure + Send + Sync + 'a) -> Self {
        self.call.on_failure = Box::new(judge);
        self
    }

    /// For indexed work: it has succeeded as soon as one of these rules is met, and its other children are removed.
    pub fn success_policy<'p>(mut self, policy: impl Into<Option<&'p SuccessPolicy>>) -> Self {
        let rules = policy.into().into_iter().flat_map(|policy| &policy.rules);
        match rules.map(success_rule).collect() {
            Ok(rules) => self.call.terms.success_rules = rules,
            Err(error) => {
                self.call.mistake = Some(Error::invalid(
                    "InvalidSuccessPolicy",
                    format!("succeededIndexes: {error}"),
                ))
            }
        }
        self
    }

    /// Has a child that is being deleted keep its place until it has stopped, and count by how it ends. By default it
    /// has failed at once, and [`on_failure`](Self::on_failure) judges it as it is then.
    pub fn count_terminating(mut self, count: bool) -> Self {
        self.call.count_terminating = count;
        self
    }

    /// For indexed work: changes each new child to suit its index, as [`pod::give_index`](crate::pod::give_index) does.
    pub fn adapt(mut self, adapt: impl Fn(&str, &mut V::Resource) + Send + Sync + 'a) -> Self {
        self.call.per_key.adapters.push(Box::new(adapt));
        self
    }

    fn not_negative(&mut self, count: impl Into<Option<i32>>) -> Option<u32> {
        let count = u32::try_from(count.into()?);
        count
            .inspect_err(|_| self.call.mistake = Some(negative_count()))
            .ok()
    }
}

fn success_rule(rule: &SuccessPolicyRule) -> Result<SuccessRule, InvalidIndexes> {
    let among: Option<Indexes> = rule
        .succeeded_indexes
        .as_deref()
        .map(str::parse)
        .transpose()?;
    let count = rule
        .succeeded_count
        .and_then(|count| usize::try_from(count).ok())
        .filter(|count| *count > 0);
    Ok(SuccessRule {
        count: count
            .or(among.as_ref().map(Indexes::len))
            .unwrap_or(usize::MAX),
        among,
    })
}
