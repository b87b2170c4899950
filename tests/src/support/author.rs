//! Pieces for the controllers that tests write themselves, as another author would. They borrow
//! MyReplicaSet as their owner.

use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use myreplicaset::{MyReplicaSet, MyReplicaSetStatus};
use workload_sdk::{
    Action, BoxError, Children, Context, Controller, Error, PodView, Selector, View,
};
use workload_sdk_testkit::eventually;

pub type Set = Arc<MyReplicaSet>;
pub type Cx = Context<MyReplicaSet>;
pub type Outcome = Result<Action, Error>;
pub type Declared = Controller<MyReplicaSet>;

/// Has `controller` claim the set's Pods, through the view `V`.
pub fn claims<V: View<Resource = Pod>>(controller: Declared) -> Declared {
    controller.claims::<V>(|set| Selector::try_from(&set.spec.selector))
}

/// A controller that claims the set's Pods.
pub fn claiming<F, E>(reconcile: impl Fn(Set, Cx) -> F + Send + Sync + 'static) -> Declared
where
    F: Future<Output = Result<Action, E>> + Send + 'static,
    E: Into<BoxError>,
{
    claims::<PodView>(Controller::new(reconcile))
}

/// Writes the status that [`Scene::status`](super::Scene::status) and `Scene::ready` wait for.
pub async fn report<T>(
    set: &Set,
    cx: &Cx,
    pods: &Children<MyReplicaSet, PodView>,
    scaled: Result<T, Error>,
) -> Outcome {
    let counts = pods.replica_counts(&set.spec.template, 0);
    write_status(set, cx, |status| {
        (status.replicas, status.ready_replicas) = (counts.replicas, counts.ready);
        status
            .conditions
            .report("ReplicaFailure", scaled.as_ref().err());
    })
    .await?;
    scaled.map(|_| Action::await_change())
}

/// Like [`report`], for a view that knows no more of its Pods than their number.
pub async fn report_count(set: &Set, cx: &Cx, count: usize) -> Outcome {
    write_status(set, cx, |status| status.replicas = count as i32).await?;
    Ok(Action::await_change())
}

async fn write_status(
    set: &Set,
    cx: &Cx,
    edit: impl FnOnce(&mut MyReplicaSetStatus),
) -> Result<(), Error> {
    let mut status = set.status.clone().unwrap_or_default();
    status.observed_generation = set.metadata.generation.unwrap_or_default();
    edit(&mut status);
    cx.set_status(&status).await
}

/// What a reconciler saw or did, for the test to read. It lasts as long as the process.
pub struct Log<T>(Mutex<Vec<T>>);

impl<T: Clone + Debug> Log<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    pub async fn until(&self, what: &str, reached: impl Fn(&[T]) -> bool) -> Result<Vec<T>> {
        let entries = || async { anyhow::Ok(self.all()) };
        Ok(eventually(what, entries)
            .satisfies(|it| reached(it))
            .await?)
    }
}
