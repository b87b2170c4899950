//! The builder on which an author says what a controller owns, watches and does.

use std::{
    any::{TypeId, type_name},
    collections::HashMap,
    sync::Arc,
};

use futures::{FutureExt, Stream, StreamExt, TryFutureExt, stream::BoxStream};
use kube::{Resource, runtime::reflector::ObjectRef};

use super::{
    action::Action,
    child_views::Select,
    context::Context,
    owner::{ChildScope, Owner},
    subscriptions::{self, Subscription},
    worker::Reconciler,
};
use crate::{
    BoxError, Child, Filter, Selector, SelectorError, View,
    replicas::revisions::{self, StoredRevision},
};

/// A reconciler for owners of kind `O`, and the kinds that it works with.
///
/// ```
/// use std::sync::Arc;
/// use workload_sdk::k8s_openapi::api::apps::v1::StatefulSet;
/// use workload_sdk::{Action, Context, Controller, Error, PodView, ranking};
///
/// async fn reconcile(set: Arc<StatefulSet>, cx: Context<StatefulSet>) -> Result<Action, Error> {
///     let spec = &set.spec;
///     let mut pods = cx.claim::<PodView>().await?;
///     pods.scale_to(spec.replicas.unwrap_or(1), &spec.template, &ranking::stock()).await?;
///     Ok(Action::await_change())
/// }
///
/// let controller = Controller::new(reconcile).claims::<PodView>(|_| "app=web".parse());
/// ```
#[must_use = "a controller runs only once it is given to a Manager"]
#[derive(derive_more::Debug)]
#[debug("Controller({name})")]
pub struct Controller<O: Owner> {
    pub(super) name: String,
    pub(super) reconciler: Reconciler<O>,
    pub(super) subscriptions: Vec<Subscription<O>>,
    /// By the view's type, with its name.
    pub(super) filters: HashMap<TypeId, (&'static str, Filter)>,
    pub(super) streams: Vec<BoxStream<'static, ObjectRef<O>>>,
    pub(super) finalizer: Option<String>,
}

impl<O: Owner> Controller<O> {
    /// Calls `reconcile` whenever an owner or one of its children changes, once at a time for
    /// each owner. A closure can bring state of its own.
    ///
    /// An error is retried after 5 ms, doubling to a minute, unless it is or wraps a
    /// [terminal](crate::Error::terminal) one. Either shows as a warning event on the owner. A panic
    /// counts as an error of that owner alone.
    /// A conflict, or an error in a terminating namespace, gives no event.
    pub fn new<F, E>(reconcile: impl Fn(Arc<O>, Context<O>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self {
            name: O::kind(&()).to_lowercase(),
            reconciler: Box::new(move |owner, cx| {
                reconcile(owner, cx).map_err(|e| e.into()).boxed()
            }),
            subscriptions: Vec::new(),
            streams: Vec::new(),
            finalizer: None,
            filters: HashMap::new(),
        }
    }

    /// The name in metrics, logs and events. By default, the owner's kind in lower case. It is also stored
    /// in each [dependent](Self::keeps), so changing it later leaves those to a stranger.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Has children of view `V` that are claimed by selector: a matching orphan is adopted, and a
    /// child that stops matching is released.
    ///
    /// An owner whose selector is invalid or empty gets a `Stalled` condition and no reconcile.
    pub fn claims<V>(
        self,
        selector: impl Fn(&O) -> Result<Selector, SelectorError> + Send + Sync + 'static,
    ) -> Self
    where
        V: View<Resource: Resource<Scope: ChildScope<O::Scope>>>,
    {
        self.children::<V>(Some(Box::new(selector)), false)
    }

    /// As [`claims`](Self::claims), for children with [ordinals](crate::rollout::Keys::ordinals). An
    /// object that is not named as the owner, a dash and a number does not match.
    pub fn claims_ordinals<V>(
        self,
        selector: impl Fn(&O) -> Result<Selector, SelectorError> + Send + Sync + 'static,
    ) -> Self
    where
        V: View<Resource: Resource<Scope: ChildScope<O::Scope>>>,
    {
        self.children::<V>(Some(Box::new(selector)), true)
    }

    /// Has children of view `V` that are owned by reference alone, such as a Secret for each Pod.
    pub fn owns<V>(self) -> Self
    where
        V: View<Resource: Resource<Scope: ChildScope<O::Scope>>>,
    {
        self.children::<V>(None, false)
    }

    /// Counts the results of children of view `V`, which [`run_to`](crate::Children::run_to) needs. Call it after
    /// [`claims`](Self::claims) or [`owns`](Self::owns).
    ///
    /// Such a child has the finalizer `KIND.GROUP/uncounted-result`, after its owner's kind, until its result is in
    /// the status. The controller also takes that off any child whose owner has gone.
    pub fn counts_results_of<V: View>(self) -> Self {
        self.with(subscriptions::results::<O, V>())
    }

    /// Stores each owner's templates as ControllerRevisions, which
    /// [`roll_to`](crate::Children::roll_to) and [`keep_each`](crate::Children::keep_each) need.
    pub fn stores_revisions(self) -> Self {
        self.revisions(None)
    }

    /// Likewise, for children that are cluster-scoped. Their revisions are stored in `namespace`.
    /// Use that namespace for no other rollout of the same owner.
    pub fn stores_revisions_in(self, namespace: impl Into<String>) -> Self {
        self.revisions(Some(namespace.into()))
    }

    fn revisions(self, home: Option<String>) -> Self {
        let select: Select<O> = Box::new(revisions::selector_for);
        self.with(subscriptions::children::<O, StoredRevision>(
            Some(select),
            false,
            home,
        ))
    }

    fn children<V: View>(self, select: Option<Select<O>>, ordinals_only: bool) -> Self {
        self.with(subscriptions::children::<O, V>(select, ordinals_only, None))
    }

    /// Has [dependents](Context::dependents) of kind `K`. Only those that this controller keeps are cached,
    /// and of each only a digest.
    ///
    /// They are stored under the names of the manager and of the controller, so change neither later.
    pub fn keeps<K>(self) -> Self
    where
        K: Resource<DynamicType = (), Scope: ChildScope<O::Scope>> + Send + Sync + 'static,
    {
        self.with(subscriptions::dependents::<O, K>())
    }

    /// Caches objects of view `V` for [`Context::get`] and [`Context::list`], and wakes an owner when one
    /// that its last reconcile asked for appears, changes or goes.
    ///
    /// That is how to follow the Secret or the Node that a spec names. The owners are found through an
    /// index, so a change costs the same however many others there are.
    pub fn reads<V: View>(self) -> Self {
        self.with(subscriptions::reads::<O, V>())
    }

    /// Caches only those objects of view `V` that pass `filter`, in place of any earlier filter.
    ///
    /// For children, the filter acts as a part of the selector. One that leaves it is read live and then
    /// released, and a new one that does not pass it is an error.
    pub fn filter<V: View>(mut self, filter: Filter) -> Self {
        self.filters
            .insert(TypeId::of::<V>(), (type_name::<V>(), filter));
        self
    }

    fn with(mut self, subscription: Subscription<O>) -> Self {
        self.subscriptions.push(subscription);
        self
    }

    /// Caches objects of view `V` for [`Context::get`] and [`Context::list`], and wakes an owner
    /// when one that `concerns` it appears, changes or goes.
    ///
    /// `concerns` is asked for the owners in the object's namespace, or for all if either kind is
    /// cluster-scoped. It runs in a task of its own and holds up no watch. If it falls over a thousand
    /// changes behind, every owner is woken instead.
    ///
    /// Prefer [`reads`](Self::reads) where an owner names the object. That asks no owner, and so need not
    /// keep them all decoded in memory.
    pub fn watches<V: View>(
        self,
        concerns: impl Fn(&O, &Child<V>) -> bool + Send + 'static,
    ) -> Self {
        self.with(subscriptions::watches(concerns))
    }

    /// Wakes each owner that `stream` names. It is polled only while this process leads.
    pub fn wakes_on(mut self, stream: impl Stream<Item = ObjectRef<O>> + Send + 'static) -> Self {
        self.streams.push(stream.boxed());
        self
    }

    /// Puts this finalizer on each owner before it is first reconciled. A deleted owner then
    /// stays, and is reconciled, until [`Context::remove_finalizer`] is called.
    pub fn finalizer(mut self, name: impl Into<String>) -> Self {
        self.finalizer = Some(name.into());
        self
    }
}
