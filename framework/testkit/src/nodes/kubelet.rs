//! One loop that stands in for every node's kubelet: it watches bound Pods and makes their writes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::api::{DeleteParams, Patch, Preconditions};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use tokio::time::sleep;

use super::orders::{Key, Shared};
use super::pod::{Addresses, BoundPod, Write};

const WRITES_IN_FLIGHT: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Pods to look at, oldest first and each once.
#[derive(Default)]
struct Queue {
    order: VecDeque<Key>,
    members: HashSet<Key>,
}

impl Queue {
    fn push(&mut self, key: Key) {
        if self.members.insert(key.clone()) {
            self.order.push_back(key);
        }
    }

    fn pop(&mut self) -> Option<Key> {
        self.members.take(&self.order.pop_front()?)
    }
}

pub(super) async fn run(client: Client, shared: Arc<Shared>) {
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let events =
        watcher::watcher(Api::<BoundPod>::all(client.clone()), bound).then(|event| async {
            if event.is_err() {
                sleep(RETRY_PAUSE).await;
            }
            event
        });
    let mut events = pin!(events);
    let mut pods = HashMap::<Key, BoundPod>::new();
    let mut queue = Queue::default();
    let mut addresses = Addresses::default();
    let mut writes = FuturesUnordered::new();
    let mut timers = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(event) = events.next() => match event {
                Ok(Event::Init) => pods.clear(),
                Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                    queue.push(pod.key());
                    pods.insert(pod.key(), pod);
                }
                Ok(Event::Delete(pod)) => drop(pods.remove(&pod.key())),
                Ok(Event::InitDone) | Err(_) => {}
            },
            () = shared.changed.notified() => pods.keys().for_each(|key| queue.push(key.clone())),
            Some(key) = timers.next() => queue.push(key),
            Some(again) = writes.next() => if let Some(key) = again {
                queue.push(key);
            },
        }
        while writes.len() < WRITES_IN_FLIGHT
            && let Some(key) = queue.pop()
        {
            let Some(pod) = pods.get(&key) else { continue };
            let orders = shared.orders.lock();
            if let Some(time) = pod.ends_in(&key, &orders) {
                let key = key.clone();
                timers.push(sleep(time).map(|()| key));
            }
            if let Some(write) = pod.next_write(&key, &orders, &mut addresses) {
                let seen = Preconditions {
                    uid: pod.uid(),
                    resource_version: pod.resource_version(),
                };
                writes.push(send(client.clone(), key, seen, write));
            }
        }
    }
}

/// Returns the key if the Pod needs another look that no watch event will prompt.
async fn send(client: Client, key: Key, seen: Preconditions, write: Write) -> Option<Key> {
    let (namespace, name) = &key;
    let pods = Api::<BoundPod>::namespaced(client, namespace);
    let outcome = match write {
        Write::Status(patch) => pods
            .patch_status(name, &Default::default(), &Patch::Strategic(patch))
            .await
            .map(drop),
        Write::FinishDeletion => pods
            .delete(
                name,
                &DeleteParams::default().grace_period(0).preconditions(seen),
            )
            .await
            .map(drop),
    };
    match outcome {
        Ok(()) => None,
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => None,
        Err(kube::Error::Api(status)) if matches!(status.code, 400 | 422) => {
            eprintln!(
                "simulated nodes: the write to Pod {namespace}/{name} was refused: {}",
                status.message
            );
            None
        }
        Err(_) => {
            sleep(RETRY_PAUSE).await;
            Some(key)
        }
    }
}
