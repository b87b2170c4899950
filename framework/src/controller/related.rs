//! `Controller::watches`: finding the owners that a change to some other object concerns.
//!
//! The author's closure runs in a task of its own, under no lock. Since it is not `Sync`, that is
//! also the only place where it can run without one.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::{FutureExt, future::BoxFuture};
use tokio::sync::mpsc;

use super::{owner::Owner, shared::Shared};
use crate::{
    Child, View,
    api::object::{Entry, is_namespaced},
    informer::Change,
    queue::{Cause, Priority},
    writer::Cache,
};

/// With more changes than this waiting, every owner is woken and the closure is not asked.
const MAX_BACKLOG: usize = 1024;

/// A task that runs beside a controller's workers, and never ends by itself.
pub(super) type Task<O> = Box<dyn FnOnce(Arc<Shared<O>>) -> BoxFuture<'static, ()> + Send>;

pub(super) fn wake_concerned_owners<O: Owner, V: View>(
    cache: &Cache<V>,
    concerns: impl Fn(&O, &Child<V>) -> bool + Send + 'static,
) -> Task<O> {
    let (sender, mut changes) = mpsc::channel::<Vec<Child<V>>>(MAX_BACKLOG);
    let overflowed = Arc::new(AtomicBool::new(false));
    let flag = overflowed.clone();
    cache.listen(move |change: &Change<V>| {
        let versions = change.before.iter().chain(&change.after);
        let versions = versions.filter_map(Entry::child).cloned().collect();
        if sender.try_send(versions).is_err() {
            flag.store(true, Relaxed);
            // The task may have emptied the channel since, and must still see the flag.
            drop(sender.try_send(Vec::new()));
        }
    });
    Box::new(move |controller| {
        let task = async move {
            while let Some(versions) = changes.recv().await {
                if overflowed.swap(false, Relaxed) {
                    while changes.try_recv().is_ok() {}
                    controller.wake_all("too many watched objects changed");
                    continue;
                }
                wake_for(&controller, &versions, &concerns);
                tokio::task::yield_now().await;
            }
        };
        task.boxed()
    })
}

/// `versions` are one object before and after a change.
fn wake_for<O: Owner, V: View>(
    controller: &Shared<O>,
    versions: &[Child<V>],
    concerns: &impl Fn(&O, &Child<V>) -> bool,
) {
    let Some(object) = versions.first() else {
        return;
    };
    let namespace =
        Some(object.identity().namespace()).filter(|it| !it.is_empty() && is_namespaced::<O>());
    for owner in controller.cached_owners(namespace) {
        let key = &owner.identity().key;
        // An owner that is waiting in the queue for a change will see this one too.
        if !controller.queue.is_waiting(key, Priority::Owner) {
            let ask = || {
                let decoded = owner.decode_for_good();
                decoded.is_some_and(|it| versions.iter().any(|version| concerns(it, version)))
            };
            // One owner's panic must not end the task for all.
            if catch_unwind(AssertUnwindSafe(ask)).unwrap_or(true) {
                controller.queue.wake(
                    key,
                    Priority::Owner,
                    Cause::change::<V::Resource>(&object.identity().key),
                );
            }
        }
    }
}
