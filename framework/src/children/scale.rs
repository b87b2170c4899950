//! `scale_to` and its options.

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use super::{
    blueprint::Blueprint,
    executor::Executor,
    handle::{Children, reconcile_ended},
    outcome::{Finished, Scaled},
    policy::{Policy, Removal, Retire},
    sources::Sources,
    template::Template,
    turns::in_turn,
};
use crate::{BoxError, Child, DeletionRanker, Error, Selector, State, View, plan::Goal};

/// A scaling, from [`Children::scale_to`]. Await it to run it.
#[must_use = "nothing is scaled until this is awaited"]
pub struct Scale<'a, O, V: View> {
    children: &'a mut Children<O, V>,
    wanted: Option<usize>,
    template: Template<'a, V::Resource>,
    policy: Policy<'a, O, V>,
}

impl<O, V: View> Children<O, V> {
    /// Creates children from `template`, or deletes those that `ranker` puts first, until
    /// `count` are active.
    ///
    /// One call creates or deletes at most 500, and the owner is woken for the rest. A call with more than 24
    /// to create or delete may stop sooner, to let other owners have a worker. If that leaves children
    /// uncreated, later calls of the same reconcile choose no victims, until its turns add up to 500
    /// creates. [`Scaled::has_work_left`] says that a call has stopped early.
    ///
    /// It does nothing for an owner that is being deleted. Write status before returning its error,
    /// which [`Conditions::report`](crate::Conditions::report) can show.
    ///
    /// Calls for the same owner and view run one at a time, even if they are joined. A callback may
    /// scale another [group](Scale::within), but must not wait for a spawned task that does.
    pub fn scale_to<'a>(
        &'a mut self,
        count: impl TryInto<usize>,
        template: impl Into<Template<'a, V::Resource>>,
        ranker: &'a impl DeletionRanker<O, V>,
    ) -> Scale<'a, O, V> {
        Scale {
            policy: self.default_policy(Some(ranker)),
            children: self,
            wanted: count.try_into().ok(),
            template: template.into(),
        }
    }

    pub(crate) fn default_policy<'a>(
        &self,
        ranker: Option<&'a dyn DeletionRanker<O, V>>,
    ) -> Policy<'a, O, V> {
        let classify = self.classify.clone();
        Policy {
            group: Selector::everything(),
            ranker,
            naming: None,
            classify: Box::new(move |child| classify(child)),
            protect: Box::new(|_| false),
            retire: None,
            removal: Removal::Delete,
            traits: Box::new(|_| Default::default()),
        }
    }

    fn update_replica_metrics(&self, policy: &Policy<'_, O, V>) {
        let (mut active, mut ready) = (0, 0);
        for entry in self.listing().children.values() {
            if policy.state(entry) == State::Active {
                active += 1;
                ready += i64::from(entry.child().is_some_and(&*self.readiness.is_ready));
            }
        }
        let wanted = self.wanted.values().copied().fold(0, usize::saturating_add);
        let wanted = wanted.try_into().unwrap_or(i64::MAX);
        let owner = self.claimant.key.clone().into();
        self.kind.metrics.replicas(&owner, wanted, active, ready);
    }
}

impl<O, V: View> std::fmt::Debug for Scale<'_, O, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scale")
            .field("count", &self.wanted)
            .finish_non_exhaustive()
    }
}

impl<'a, O, V: View> Scale<'a, O, V> {
    /// Counts, creates and deletes only among the children that match `group`, such as one
    /// revision of a rolling update. New children must match it too.
    pub fn within(mut self, group: Selector) -> Self {
        self.policy.group = group;
        self
    }

    /// Says where each child is in its life, in place of [`Child::state`]. Only active children
    /// count, and the others are left for you to clean up.
    pub fn classify(mut self, classify: impl Fn(&Child<V>) -> State + Send + Sync + 'a) -> Self {
        self.policy.classify = Box::new(classify);
        self
    }

    /// Marks children that count but are never victims.
    ///
    /// Decide from the child alone. Then one that becomes protected after the cache last saw it
    /// is safe too, because its delete conflicts and it is judged again as it is live.
    pub fn protect(mut self, protect: impl Fn(&Child<V>) -> bool + Send + Sync + 'a) -> Self {
        self.policy.protect = Box::new(protect);
        self
    }

    /// Asks `retire` before each victim is deleted, so that it can be drained or deregistered. One whose
    /// view says that it has failed or succeeded is deleted without asking.
    ///
    /// Each call gets the child as a live read has just shown it. From the first call on, the
    /// victim no longer counts, and it stays a victim until the answer is [`Retire::Refused`] or it
    /// becomes protected. An error is reported and the call is repeated after a growing pause, so
    /// make it idempotent.
    ///
    /// Victims are remembered in memory. To keep them over a
    /// restart, [`classify`](Self::classify) them as draining: those are asked too.
    pub fn retire<F, E>(mut self, retire: impl Fn(Child<V>) -> F + Send + Sync + 'a) -> Self
    where
        F: Future<Output = Result<Retire, E>> + Send + 'a,
        E: Into<BoxError>,
    {
        self.policy.set_retire(retire);
        self
    }
}

impl<O, V: View<Resource = Pod>> Scale<'_, O, V> {
    /// Whether Pods are deleted, which is the default, or evicted.
    pub fn remove_by(mut self, removal: Removal) -> Self {
        self.policy.removal = removal;
        self
    }
}

impl<O: Send + Sync, V: View> Children<O, V>
where
    V::Resource: Serialize,
{
    /// Runs the planner and the executor once, for `scale_to`, `roll_to` or `keep_each`.
    pub(crate) async fn run_scaling<'b>(
        &mut self,
        goal: Goal,
        policy: &Policy<'_, O, V>,
        sources: &Sources<'b, V::Resource>,
    ) -> Finished {
        self.wanted.insert(policy.group.clone(), goal.replicas);
        let this = &*self;
        let scaling = async {
            if this.claimant.deleting {
                return Ok(Finished::without_work(Ok(Scaled::default())));
            }
            let turn = this
                .tracked(|state| state.scaling.clone())
                .ok_or_else(reconcile_ended)?;
            let executor = Executor::new(this, goal, policy, sources);
            in_turn(turn, &policy.group, executor.run()).await
        };
        let finished = this.pass.ended().run_until_cancelled(scaling).await;
        match finished.unwrap_or_else(|| Err(reconcile_ended())) {
            Ok(finished) => {
                this.update_replica_metrics(policy);
                finished
            }
            Err(error) => Finished::without_work(Err(error)),
        }
    }
}

pub(crate) fn negative_count() -> Error {
    Error::invalid("InvalidCount", "the count must not be negative")
}

impl<'a, O: Send + Sync, V: View> IntoFuture for Scale<'a, O, V>
where
    V::Resource: Serialize,
{
    type Output = Result<Scaled, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let replicas = self.wanted.ok_or_else(negative_count)?;
            let goal = Goal::pool(replicas, None);
            let blueprint = Blueprint::new(self.template, self.children.name_prefix());
            let sources = Sources::of_one(blueprint);
            let scaling = self.children.run_scaling(goal, &self.policy, &sources);
            scaling.await.result
        }
        .boxed()
    }
}
