//! Lets one eviction at a time be under way in each namespace.
//!
//! The API server writes the status of the Pod's budget for each eviction, and sleeps half a second
//! whenever that write conflicts. Many evictions at once are therefore slower than one after another,
//! and outlast the time that a write gets. Nothing tells which budget covers a Pod, but a budget
//! never spans namespaces.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{self, OwnedMutexGuard};

use crate::{Error, api::object::Name};

/// Fair locks that exist only while someone holds or awaits them.
#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
struct Locks<K, T>(Mutex<HashMap<K, Weak<sync::Mutex<T>>>>);

impl<K: Hash + Eq, T: Default> Locks<K, T> {
    fn get(&self, key: K) -> Arc<sync::Mutex<T>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let entry = locks.entry(key).or_default();
        let lock = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&lock);
        lock
    }
}

#[derive(Default)]
pub(in crate::writer) struct EvictionQueue {
    /// By namespace and owner's name. An owner has only one eviction waiting for the namespace, so
    /// owners take turns however many victims each has.
    owners: Locks<(Name, Name), Option<Error>>,
    namespaces: Locks<Name, ()>,
}

/// The right to evict in one namespace, until it is dropped.
pub(in crate::writer) struct RightToEvict {
    _namespace: OwnedMutexGuard<()>,
    failure: OwnedMutexGuard<Option<Error>>,
}

impl EvictionQueue {
    /// Fails if an earlier turn of this owner has [failed the rest](RightToEvict::fail_the_rest).
    pub async fn turn(&self, namespace: &Name, owner: &Name) -> Result<RightToEvict, Error> {
        let own = self.owners.get((namespace.clone(), owner.clone()));
        let failure = own.lock_owned().await;
        if let Some(error) = &*failure {
            return Err(error.clone());
        }
        Ok(RightToEvict {
            _namespace: self.namespaces.get(namespace.clone()).lock_owned().await,
            failure,
        })
    }
}

impl RightToEvict {
    /// Gives `error` to the owner's evictions that are waiting.
    pub fn fail_the_rest(&mut self, error: &Error) {
        *self.failure = Some(error.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// Each eviction takes a second. Returns the second at which each began.
    async fn starts(evictions: &[(&str, &str)]) -> Vec<u64> {
        let queue = &EvictionQueue::default();
        let began = Instant::now();
        let evict = async |&(namespace, owner): &(&str, &str)| {
            let _turn = queue.turn(&namespace.into(), &owner.into()).await;
            let start = began.elapsed().as_secs();
            sleep(Duration::from_secs(1)).await;
            start
        };
        join_all(evictions.iter().map(evict)).await
    }

    #[tokio::test(start_paused = true)]
    async fn owners_take_turns_and_namespaces_do_not_wait_for_each_other() {
        let (large, small, elsewhere) = (("a", "large"), ("a", "small"), ("b", "large"));
        let evictions = [large, large, large, small, elsewhere];
        assert_eq!(starts(&evictions).await, [0, 2, 3, 1, 0]);
    }

    #[tokio::test]
    async fn failure_reaches_only_the_evictions_that_were_waiting() {
        let queue = EvictionQueue::default();
        let name = Name::from("a");
        let mut first = queue.turn(&name, &name).await.unwrap();
        let mut waiting = Box::pin(queue.turn(&name, &name));
        assert!(futures::poll!(&mut waiting).is_pending());
        first.fail_the_rest(&Error::new("FailedEvict", "no answer"));
        drop(first);
        assert!(waiting.await.is_err());
        assert!(queue.turn(&name, &name).await.is_ok());
    }
}
