//! `scale_to`, `roll_to`, `keep_each` and `run_to`, and their options.

use std::{any::TypeId, marker::PhantomData};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{api::core::v1::Pod, jiff::SignedDuration};
use kube::core::object::HasStatus;
use serde::Serialize;
use serde_json::Value;

use super::{
    call::Call,
    check::{StepCheck, StepReached},
    group::MemberLoss,
    keys::{Keys, negative_count},
    ranking::Ranker,
    report::Rolled,
    revisions::Revision,
    roll::roll,
    run::run,
    scale::scale,
};
use crate::{
    BoxError, Child, Children, DeletionRanker, Error, Selector, View,
    api::work::{Work, WorkStatus},
    api::{
        callback::AsyncFunction,
        object::noun,
        strategy::{KeyedStrategy, Strategy},
    },
    children::{Removal, RemovalReason, Retire, Template},
    dependents::{Companions, RetentionPolicy},
    plan::Shape,
};

/// One call of [`scale_to`](Children::scale_to), [`roll_to`](Children::roll_to),
/// [`keep_each`](Children::keep_each) or [`run_to`](Children::run_to), which `Method` tells apart. Set its options, and await it.
///
/// One call creates or deletes at most 500 children, and the owner is woken for the rest. A call with more than
/// 24 to create or delete may stop sooner, to let other owners have a worker. If that leaves children
/// uncreated, later calls of the same reconcile choose no victims, until its turns add up to 500 creates.
/// A call that is cut short by a change of the spec or by a shutdown fails with a [conflict](Error::is_conflict).
///
/// An owner that is being deleted only shrinks, so a [finalizer](crate::Controller::finalizer) can drain its
/// children. Under `--cascade=orphan` it removes none.
///
/// Calls for the same owner and view run one at a time, even if they are joined. A callback may
/// scale another [group](Self::within), but must not wait for a spawned task that does.
#[must_use = "nothing is done until this is awaited"]
#[derive(derive_more::Debug)]
#[debug("Replicas")]
pub struct Replicas<'a, O, V: View, Method> {
    owner: &'a O,
    pub(super) call: Call<'a, V>,
    source: Source<'a, V>,
    method: PhantomData<Method>,
}

enum Source<'a, V: View> {
    Template(Template<'a, V::Resource>),
    Revision(Revision<'a, V::Resource>, Option<Keys<V>>),
    /// With the owner's stored status.
    Work(Template<'a, V::Resource>, WorkStatus),
}

/// Stands for [`Children::scale_to`].
#[derive(Debug)]
pub enum ScaleTo {}

/// Stands for [`Children::roll_to`].
#[derive(Debug)]
pub enum RollTo {}

/// Stands for [`Children::keep_each`].
#[derive(Debug)]
pub enum KeepEach {}

/// Stands for [`Children::run_to`].
#[derive(Debug)]
pub enum RunTo {}

/// The methods that replace children when their template changes.
pub trait Rolls {}

impl Rolls for RollTo {}
impl Rolls for KeepEach {}

impl<O: Sync, V: View> Children<O, V> {
    /// Creates children from `template`, or deletes those that `ranker` puts first, until
    /// `count` are active.
    ///
    /// Write status before returning its error, which [`Conditions::report`](crate::Conditions::report) can show.
    pub fn scale_to<'a>(
        &'a mut self,
        count: impl TryInto<usize>,
        template: impl Into<Template<'a, V::Resource>>,
        ranker: &'a impl DeletionRanker<O, V>,
    ) -> Replicas<'a, O, V, ScaleTo> {
        Replicas::new(self, Source::Template(template.into())).pool(count, ranker)
    }

    /// Keeps `count` children of `revision`, and replaces those of any other within the limits of a
    /// [`Strategy`]. Where several children could go, `ranker` chooses.
    ///
    /// The controller must [store revisions](crate::Controller::stores_revisions). An owner has one
    /// history, so a second, different rollout in one reconcile is a terminal error. A child whose
    /// [revision label](Replicas::revision_label) names no stored revision is given the label if it is what
    /// the template would make, and is otherwise outdated.
    ///
    /// That is decided by a dry run. Further labels and annotations, and a Pod's node, do not count, since others set
    /// those too. If the revision has [inputs](Revision::with), which no child shows, all such children are outdated.
    pub fn roll_to<'a>(
        &'a mut self,
        count: impl TryInto<usize>,
        revision: Revision<'a, V::Resource>,
        ranker: &'a impl DeletionRanker<O, V>,
    ) -> Replicas<'a, O, V, RollTo> {
        Replicas::new(self, Source::Revision(revision, None)).pool(count, ranker)
    }

    /// Keeps one child of `revision` for each of the `keys`, and removes those of any other key. It is
    /// a [rollout](Self::roll_to) too, and has all of its options.
    ///
    /// Unless the strategy has a surge, a key gets a new child only once its last one is wholly gone.
    /// A child that has failed or succeeded is removed and replaced.
    ///
    /// - A finished child with a generated name is the exception: if it is being deleted or is protected, its key gets a
    ///   new child beside it.
    /// - With a surge, up to `maxSurge` keys at a time get their new child first, and lose the old one once the new one
    ///   is available. A lost old child comes back beside a new one that is not ready.
    /// - A generated name follows from the key, so that a crashed process's late create collides with the next one's.
    ///   A key's next child therefore often has the same name as its last.
    /// - Each key backs off separately when its creates or its children fail. Once the creates of ten keys are failing,
    ///   the keys that were waiting behind them back off too. A key that loses its child later is tried at once.
    /// - A key that the rollout has not reached comes back in the revision that it had, even if it loses its child just
    ///   as the template changes. If the API server keeps refusing that revision, the key gets the wanted one as the
    ///   limits allow. A new key gets the wanted one, unless it lies between such keys and their template allows it,
    ///   or a partition or a canary step holds it back.
    ///
    /// # Keys on trial
    ///
    /// Besides the surge, at most `maxUnavailable` keys are on trial, which means that they have given up their old child
    /// and have no available new one. A tolerated key counts too, while its new child is unavailable. So that a key on a
    /// lost node cannot hold up the repair of all others, an unready child is replaced regardless in these cases:
    ///
    /// - Its revision never completed and has no ready child. With fixed names, all later keys must also be available.
    /// - It has a generated name and has been unready for 5 minutes, unless the wanted revision has children and none
    ///   is ready.
    pub fn keep_each<'a>(
        &'a mut self,
        keys: Keys<V>,
        revision: Revision<'a, V::Resource>,
    ) -> Replicas<'a, O, V, KeepEach> {
        Replicas::new(self, Source::Revision(revision, Some(keys)))
    }

    /// Runs children from `template` until the `work` has succeeded or failed, as a Job does. Where there are too many,
    /// `ranker` chooses. Each result is counted exactly once, and no lost reply runs anything twice.
    ///
    /// The controller must [count results](crate::Controller::counts_results_of), and must write the report's
    /// [`work_status`](Rolled::work_status), from which the next call goes on. Finished children stay until their owner goes.
    ///
    /// A create whose reply is lost is sent again with the same name, which the child's finalizer keeps taken until its
    /// result is stored. A child that the call chooses to remove first gets the label `workload-sdk/draining`, so that its
    /// end is not taken for a failure. The work is `Complete` or `Failed` only once its last child has stopped.
    pub fn run_to<'a>(
        &'a mut self,
        work: Work,
        template: impl Into<Template<'a, V::Resource>>,
        ranker: &'a impl DeletionRanker<O, V>,
    ) -> Replicas<'a, O, V, RunTo>
    where
        O: HasStatus<Status: AsRef<WorkStatus>>,
    {
        let stored = self
            .owner
            .status()
            .map(AsRef::as_ref)
            .cloned()
            .unwrap_or_default();
        let mut replicas =
            Replicas::new(self, Source::Work(template.into(), stored)).pool(0, ranker);
        match work.0 {
            Some(completions) => replicas.call.terms.completions = completions,
            None => replicas.call.mistake = Some(negative_count()),
        }
        // The label that a victim gets before `retire` is asked tells it from a child that has failed.
        replicas.retire(|_, _| std::future::ready(Ok::<_, Error>(Retire::Delete)))
    }
}

impl<'a, O: Sync, V: View, Method> Replicas<'a, O, V, Method> {
    fn new(children: &'a Children<O, V>, source: Source<'a, V>) -> Self {
        Self {
            owner: &children.owner,
            call: Call::new(&children.claim),
            source,
            method: PhantomData,
        }
    }

    fn pool(mut self, count: impl TryInto<usize>, ranker: &'a impl DeletionRanker<O, V>) -> Self {
        let owner = self.owner;
        self.call.ranker = Some(Box::new(Ranker { owner, ranker }));
        match count.try_into() {
            Ok(_) if self.call.claim.is_unwanted => self.call.shape = Some(Shape::Pool(0)),
            Ok(count) => self.call.shape = Some(Shape::Pool(count)),
            Err(_) => self.call.mistake = Some(negative_count()),
        }
        self
    }

    /// Marks children that count but are never victims. One outlasts a rollout, whatever its revision.
    ///
    /// Decide from the child alone. Then one that becomes protected after the cache last saw it
    /// is safe too, because its delete conflicts and it is judged again as it is live.
    pub fn protect(mut self, protect: impl Fn(&Child<V>) -> bool + Send + Sync + 'a) -> Self {
        self.call.protect = Box::new(protect);
        self
    }

    /// Asks `retire` before each victim is deleted, so that it can be drained or deregistered. One whose
    /// view says that it has failed or succeeded is deleted without asking.
    ///
    /// Each call gets the child as a live read has just shown it, and why it is to go. From the first call on,
    /// the victim no longer counts, and it stays a victim until the answer is [`Retire::Refused`] or it
    /// becomes protected. An error is reported and the call is repeated after a growing pause, so
    /// make it idempotent.
    ///
    /// Each victim gets the label `workload-sdk/draining` before the first call, so it stays one over a restart.
    /// Children that are [classified](Children::classified_by) as draining are asked too.
    ///
    /// In a rollout, a victim is unavailable from the first call. If one is refused when its replacement already exists,
    /// it counts again, and the total can exceed `maxSurge`. For as long as an outdated child is refused, its replacement
    /// stays and counts against `maxSurge`.
    pub fn retire<F, E>(
        mut self,
        retire: impl Fn(Child<V>, RemovalReason) -> F + Send + Sync + 'a,
    ) -> Self
    where
        F: Future<Output = Result<Retire, E>> + Send + 'a,
        E: Into<BoxError>,
    {
        let retire = move |(victim, reason)| retire(victim, reason);
        self.call.retire = Some(Box::new(AsyncFunction(retire, PhantomData)));
        self
    }

    /// How many failed or succeeded Pods a pool keeps to be looked at. Default 10. The older ones are deleted
    /// after a minute, unless they are protected. Keys and [work](Children::run_to) are no pool.
    pub fn keep_finished(mut self, count: usize) -> Self
    where
        V: View<Resource = Pod>,
    {
        self.call.keep_finished = count;
        self
    }

    /// Whether Pods are deleted, which is the default, or evicted.
    ///
    /// An eviction has the same preconditions as a delete, so a protected Pod is safe. Kubernetes drops them for a Pod that
    /// has started and is not ready, so such a victim is deleted, whatever the budget's `unhealthyPodEvictionPolicy`. Only
    /// a Pod that turns both unready and protected while its eviction is on the way is not safe. A successful eviction is
    /// the event `SuccessfulEvict`.
    ///
    /// - Each Pod is read live just before its eviction, because the API server spends the budget before it checks the
    ///   preconditions, and a failed check leaves it spent for two minutes. If the Pod changes in between and is still
    ///   the victim, it is evicted again. Should the budget then refuse, the Pod is deleted, provided that under 30 s have
    ///   passed and its labels and readiness are the same.
    /// - A controller sends one eviction at a time in each namespace, and its owners there take turns. If an eviction
    ///   fails after 2 s or more, the owner's other victims wait for its next reconcile.
    /// - A budget that Kubernetes [cannot work out](crate::pod::disruption_budget) fails the call with `FailedEvict`, after
    ///   at least 5 s of refusals, and the retries go on. It is recognised by the counts in those refusals, which
    ///   Kubernetes freezes. One that was used up at that moment therefore shows only as `EvictionBlocked`, but its own
    ///   condition `DisruptionAllowed` has the reason `SyncFailed`.
    pub fn remove_by(mut self, removal: Removal) -> Self
    where
        V: View<Resource = Pod>,
    {
        self.call.removal = removal;
        self
    }

    fn run(self) -> BoxFuture<'a, Rolled>
    where
        V::Resource: Serialize,
    {
        match self.source {
            Source::Template(template) => scale(self.call, template).boxed(),
            Source::Revision(revision, keys) => roll(self.call, revision, keys).boxed(),
            Source::Work(template, stored) => run(self.call, template, stored).boxed(),
        }
    }
}

impl<O, V: View> Replicas<'_, O, V, ScaleTo> {
    /// Counts, creates and deletes only among the children that match `group`, such as those of one
    /// zone. New children must match it too.
    pub fn within(mut self, group: Selector) -> Self {
        self.call.group = group;
        self
    }
}

impl<O, V: View> Replicas<'_, O, V, RollTo> {
    /// How children are replaced. By default, as a Deployment's are.
    pub fn strategy(mut self, strategy: &Strategy) -> Self {
        self.call.strategy = strategy.clone();
        self
    }
}

impl<'a, O, V: View, Method: Rolls> Replicas<'a, O, V, Method> {
    /// While paused, no revision is stored and no child is replaced, but scaling goes on. In mid
    /// rollout, each revision keeps its share, until the new one alone has all the replicas available. An owner
    /// that has been paused from its start has no revision, and gets no children.
    pub fn paused(mut self, paused: bool) -> Self {
        self.call.paused = paused;
        self
    }

    /// How long a child must have been [ready](View::counts_as_ready) to count as available.
    pub fn min_ready_seconds(mut self, seconds: i32) -> Self {
        self.call.min_ready = SignedDuration::from_secs(seconds.into());
        self
    }

    /// After this long without progress, `Progressing` turns false and `Stalled` true. The rollout
    /// itself goes on, unless the strategy [rolls back](Strategy::rollback_on_failure). By default only such a strategy has a deadline.
    pub fn progress_deadline_seconds(mut self, seconds: i32) -> Self {
        self.call.progress_deadline = Some(SignedDuration::from_secs(seconds.into()));
        self
    }

    /// Asks `check` about each of the strategy's [steps](Strategy::step), from when its replicas are available until it ends:
    /// in each reconcile, and at least every ten seconds. An error is reported, and the step waits.
    ///
    /// A step with no pause of its own still waits to be promoted. A promotion ends a step whatever `check` has said.
    pub fn check_step<F, E>(mut self, check: impl Fn(StepReached) -> F + Send + Sync + 'a) -> Self
    where
        F: Future<Output = Result<StepCheck, E>> + Send + 'a,
        E: Into<BoxError>,
    {
        self.call.check_step = Some(Box::new(AsyncFunction(check, PhantomData)));
        self
    }

    /// Says how a child that is no Pod is updated, if the strategy is [in place](Strategy::in_place_if_possible). `patch`
    /// is given what the child's own revision makes and what the wanted one makes. It returns the JSON merge patch from
    /// the first to the second, or `None` to have the child replaced.
    ///
    /// The child counts as unavailable from when the patch is sent until it is [ready](Children::ready_by) again. By default
    /// that waits for its `status.observedGeneration`, if it has one.
    pub fn update_in_place(
        mut self,
        patch: impl Fn(&V::Resource, &V::Resource) -> Option<Value> + Send + Sync + 'a,
    ) -> Self {
        self.call.authors_patch = Some(Box::new(patch));
        self
    }

    /// How many earlier revisions are kept to go back to. Default 10. One that a living child has is
    /// never dropped, and with a negative limit none is. Failed and succeeded children go with their revision.
    pub fn history_limit(mut self, limit: impl TryInto<usize>) -> Self {
        self.call.history_limit = limit.try_into().unwrap_or(usize::MAX);
        self
    }

    /// Has terminating and draining children count against the surge until they are gone, for
    /// workloads whose resources are scarce. By default they do not.
    pub fn count_terminating(mut self, count: bool) -> Self {
        self.call.count_terminating = count;
        self
    }

    /// The label in which each child carries the ID of its revision. By default it is
    /// `controller-revision-hash`.
    pub fn revision_label(mut self, key: impl Into<String>) -> Self {
        self.call.revision_label = key.into();
        self
    }
}

impl<'a, O: Sync, V: View> Replicas<'a, O, V, KeepEach> {
    /// How children are replaced. By default, one at a time. A surge is a terminal error if the keys
    /// decide the children's names, since two cannot have the same.
    pub fn strategy(mut self, strategy: &KeyedStrategy) -> Self {
        self.call.strategy = strategy.0.clone();
        self
    }

    /// Creates a child only once those of all earlier keys are available. Removes the children of
    /// unwanted keys one at a time, and only while all wanted ones are available. The longest of those keys
    /// goes first, and among equals the alphabetically last, which for ordinals is the highest.
    /// By default, keys do not wait for each other.
    ///
    /// A surplus child need not be ready to be removed. An unready child is replaced out of turn only if all earlier keys
    /// are available, and it has been unready for 5 minutes or its revision is not known to have worked on its key.
    /// A corrected template therefore restarts a rollout that a broken one has stopped.
    pub fn ordered(mut self, ordered: bool) -> Self {
        self.call.per_key.ordered = ordered;
        self
    }

    /// Has `ranker` choose which available child is the next to be removed for its replacement. By
    /// default it is the last key's. A surge always begins with the last key.
    pub fn ranked_by(mut self, ranker: &'a impl DeletionRanker<O, V>) -> Self {
        let owner = self.owner;
        self.call.ranker = Some(Box::new(Ranker { owner, ranker }));
        self
    }

    /// Changes each new child to suit its key, after it has been made from its revision's template.
    /// What this does is no part of the revision, so changing it replaces no child. The child has no name yet.
    pub fn adapt(mut self, adapt: impl Fn(&str, &mut V::Resource) + Send + Sync + 'a) -> Self {
        self.call.per_key.adapters.push(Box::new(adapt));
        self
    }

    /// For [groups](Template::members): what a member's loss leads to. By default the whole group is made again.
    pub fn on_member_loss(mut self, on_loss: MemberLoss) -> Self {
        self.call.group_options.on_loss = on_loss;
        self
    }

    /// For [groups](Template::members): creates the other members only while the leader is ready. By default they do not wait.
    pub fn leader_first(mut self, leader_first: bool) -> Self {
        self.call.group_options.leader_first = leader_first;
        self
    }

    /// Has the named objects that `make` gives for a key exist before that key's child is created. They
    /// outlive the child, and `policy` says whether they outlive the key and the owner.
    ///
    /// The controller must [own](crate::Controller::owns) the view `W`. Call this once for each kind. An object that exists
    /// already is used, unless it was made for another owner. `policy` applies to it only if it was made for an
    /// owner of this name, or has all the labels that `make` gives it.
    ///
    /// `make` is also called for an unwanted key that still has a child, and must return the same names as before.
    /// An object that something else controls is never changed or deleted.
    ///
    /// | Label | Is on a companion that |
    /// |---|---|
    /// | `workload-sdk/companion-of` | Was made for an owner of this kind and name |
    /// | `workload-sdk/delete-with-owner` | Has a controller reference for `whenDeleted: Delete`, so the garbage collector deletes it |
    /// | `workload-sdk/delete-with-key` | Goes under `whenScaled: Delete` even if its key has no child when it is dropped |
    /// | `workload-sdk/delete-after-scale-down` | Goes once its unwanted key's child is gone, or if the owner is deleted meanwhile |
    ///
    /// A key that is wanted again gets no child until the last label is off. Removing it changes the resourceVersion, so a
    /// delete that is still in flight fails.
    pub fn companions<W: View<Resource: Serialize>>(
        mut self,
        policy: RetentionPolicy,
        make: impl Fn(&str) -> Vec<W::Resource> + Send + Sync + 'a,
    ) -> Self {
        let kind = TypeId::of::<W::Resource>();
        let all = &mut self.call.per_key.companions;
        match Companions::<W>::of(&self.call.claim.writer, policy, Box::new(make)) {
            // Each call would take the other's objects for left-overs.
            Ok(_) if all.iter().any(|(earlier, _)| *earlier == kind) => {
                let message = format!("give every companion {} in one call", noun::<W>());
                self.call.mistake = Some(Error::invalid("InvalidCompanions", message));
            }
            Ok(companions) => all.push((kind, Box::new(companions))),
            Err(error) => self.call.mistake = Some(error),
        }
        self
    }
}

/// The report has counts even after a failure, and a rollout's status needs them.
impl<'a, O: Sync, V: View<Resource: Serialize>, Method: Rolls> IntoFuture
    for Replicas<'a, O, V, Method>
{
    type Output = Rolled;
    type IntoFuture = BoxFuture<'a, Rolled>;

    fn into_future(self) -> Self::IntoFuture {
        self.run()
    }
}

impl<'a, O: Sync, V: View<Resource: Serialize>> IntoFuture for Replicas<'a, O, V, ScaleTo> {
    type Output = Result<Rolled, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().map(Rolled::into_result).boxed()
    }
}

impl<'a, O: Sync, V: View<Resource: Serialize>> IntoFuture for Replicas<'a, O, V, RunTo> {
    type Output = Rolled;
    type IntoFuture = BoxFuture<'a, Rolled>;

    fn into_future(self) -> Self::IntoFuture {
        self.run()
    }
}
