//! One life of the controller: the real store and `Children`, with the watch and the work queue
//! reduced to moves that a schedule makes one at a time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Waker},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    storage::{Change, Owner, Pod, Storage},
    wire::{Call, Wire, encode},
};
use crate::{
    Children, DeletionRanker, Error, PodView,
    api::Objects,
    cache::{Source, Store, Wake},
    children::{Deed, Host, Kind, Template},
    delay::doubling,
    object::{Entry, Key},
    ownership::Claimant,
    ranking::{self, Chain, Ranking, Request},
    telemetry::ChildMetrics,
};

#[derive(Default)]
struct Flag(AtomicBool);

impl std::task::Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// What a pass tells the runtime, and learns from it.
#[derive(Default)]
struct Journal {
    outdated: AtomicBool,
    retry: AtomicBool,
    delay: Mutex<Option<Duration>>,
}

impl Host for Journal {
    fn did(&self, _: Deed, _: String, _: &str) {}

    fn failed(&self, _: &Error) {
        self.retry.store(true, Relaxed);
    }

    fn wake_after(&self, delay: Duration) {
        let mut soonest = self.delay.lock();
        *soonest = Some(soonest.map_or(delay, |soonest| soonest.min(delay)));
    }

    fn is_current(&self) -> bool {
        !self.outdated.load(Relaxed)
    }
}

/// Ranks by cost, after letting the world move on if it is given a wire.
struct Ranker(Chain<ReplicaSet, PodView>, Option<Arc<Wire>>);

impl DeletionRanker<ReplicaSet, PodView> for Ranker {
    fn rank<'a>(&'a self, request: &'a Request<'_, ReplicaSet, PodView>) -> Ranking<'a, PodView> {
        Box::pin(async move {
            if let Some(wire) = &self.1 {
                wire.send(Call::Wait).await;
            }
            self.0.rank(request).await
        })
    }
}

struct Pass {
    owner: Owner,
    journal: Arc<Journal>,
    /// Says whether the pass failed.
    reconcile: BoxFuture<'static, bool>,
}

pub struct Process {
    pub kind: Arc<Kind<PodView>>,
    pub wire: Arc<Wire>,
    /// The version that the list and watch have reached. None before the first list.
    pub reached: Option<u64>,
    /// A list that storage has answered and the store has yet to get.
    list: Option<(Vec<Pod>, u64)>,
    /// Which of the owner's states its watch has reached.
    owner_at: usize,
    enrolled: Option<u64>,
    woken: Arc<Flag>,
    pub timer: Option<Instant>,
    failures: u32,
    pass: Option<Pass>,
}

impl Process {
    pub fn start(storage: &Storage, metrics: ChildMetrics) -> Self {
        let wire = Arc::new(Wire::default());
        let mut process = Self {
            kind: Arc::new(Kind {
                cache: Arc::default(),
                objects: Arc::new(Objects::new(wire.clone())),
                metrics,
            }),
            wire,
            reached: None,
            list: None,
            owner_at: storage.owners.len() - 1,
            enrolled: None,
            woken: Arc::default(),
            timer: None,
            failures: 0,
            pass: None,
        };
        process.wake();
        process.begin_list(storage);
        process
    }

    pub fn wake(&self) {
        self.woken.0.store(true, Relaxed);
    }

    pub fn begin_list(&mut self, storage: &Storage) {
        self.list = Some((storage.pods.values().cloned().collect(), storage.version));
    }

    /// Decoding is most of a schedule's cost, so a version that the store holds is spared it.
    fn entry(&self, pod: &Pod, store: &Store<PodView>) -> Entry<PodView> {
        let held = store.get(&Key::new("ns", &pod.name));
        if let Some(held) = held.filter(|it| it.meta().version == pod.version) {
            return held.clone();
        }
        let json = encode(pod);
        Entry::new(self.kind.objects.decode_meta(&json).unwrap(), &json)
    }

    pub fn lags_on_pods(&self, storage: &Storage) -> bool {
        self.list.is_some() || storage.history.last().map(|it| it.1.version) > self.reached
    }

    /// Gives the store the list that it waits for, or else the next event.
    pub fn watch_pods(&mut self, storage: &Storage) {
        let (now, mut store) = (Instant::now(), self.kind.cache.lock());
        if let Some((pods, version)) = self.list.take() {
            let entries = pods.iter().map(|it| self.entry(it, &store)).collect();
            store.listed(entries, version, now);
            self.reached = Some(version);
            return;
        }
        let seen = (storage.history).partition_point(|it| Some(it.1.version) <= self.reached);
        let (change, pod) = &storage.history[seen];
        let entry = self.entry(pod, &store);
        match change {
            Change::Added => store.watched(entry, Source::Birth, now),
            Change::Modified => store.watched(entry, Source::Later, now),
            Change::Deleted => store.watched_deletion(entry.meta(), now),
        }
        self.reached = Some(pod.version);
    }

    /// A bookmark in the gap before the next event.
    pub fn bookmark(&mut self) {
        if let (Some(reached), None) = (self.reached, &self.list) {
            self.kind.cache.lock().bookmark(reached + 1);
        }
    }

    pub fn lags_on_owner(&self, storage: &Storage) -> bool {
        self.owner_at + 1 < storage.owners.len()
    }

    pub fn watch_owner(&mut self) {
        self.owner_at += 1;
        self.wake();
        if let Some(pass) = &self.pass {
            pass.journal.outdated.store(true, Relaxed);
        }
    }

    pub fn is_due(&self) -> bool {
        let asked = self.woken.0.load(Relaxed) || self.timer.is_some_and(|it| it <= Instant::now());
        asked && self.pass.is_none() && self.reached.is_some()
    }

    /// Starts a pass as the worker does, and returns the owner that it is for.
    pub fn begin_pass(&mut self, storage: &Storage, slow_callbacks: bool) -> Option<Owner> {
        self.woken.0.store(false, Relaxed);
        self.timer = None;
        let owner = storage.owners[self.owner_at];
        let uid = owner.map(|owner| owner.uid);
        if let Some(earlier) = std::mem::replace(&mut self.enrolled, uid)
            && Some(earlier) != uid
        {
            self.kind.cache.lock().forget(&earlier.to_string());
            self.failures = 0;
        }
        let (owner, journal) = (owner?, Arc::<Journal>::default());
        let woken = Waker::from(self.woken.clone());
        let reconcile = reconcile(
            self.kind.clone(),
            owner,
            journal.clone(),
            Arc::new(move || woken.wake_by_ref()),
            slow_callbacks.then(|| self.wire.clone()),
        );
        self.pass = Some(Pass {
            owner,
            journal,
            reconcile: reconcile.boxed(),
        });
        Some(owner)
    }

    /// Runs the pass until it ends or waits for an answer.
    pub fn run(&mut self) {
        let again = Arc::<Flag>::default();
        let waker = Waker::from(again.clone());
        while let Some(pass) = &mut self.pass {
            match pass.reconcile.poll_unpin(&mut Context::from_waker(&waker)) {
                std::task::Poll::Ready(failed) => self.end_pass(failed),
                _ if again.0.swap(false, Relaxed) => {}
                _ => return,
            }
        }
    }

    /// Ends the pass, finished or not, and sets the timer as the worker and its queue do.
    pub fn end_pass(&mut self, failed: bool) {
        let Some(Pass { owner, journal, .. }) = self.pass.take() else {
            return;
        };
        let (now, failed) = (Instant::now(), failed || journal.retry.load(Relaxed));
        let backoff = failed.then(|| doubling(Duration::from_millis(5), self.failures));
        self.failures = if failed { self.failures + 1 } else { 0 };
        let read = (self.kind.cache.lock()).next_read(&owner.uid.to_string(), now);
        let delays = backoff.into_iter().chain(*journal.delay.lock());
        self.timer = delays.map(|delay| now + delay).chain(read).min();
    }
}

async fn reconcile(
    kind: Arc<Kind<PodView>>,
    owner: Owner,
    host: Arc<Journal>,
    wake: Wake,
    slow: Option<Arc<Wire>>,
) -> bool {
    let mut set = ReplicaSet::default();
    set.metadata.namespace = Some("ns".into());
    set.metadata.name = Some("web".into());
    set.metadata.uid = Some(owner.uid.to_string());
    let claimant = Claimant::new(&set, "app=web".parse().unwrap()).unwrap();
    kind.resolve(claimant.uid()).await;
    kind.cache.lock().enrol(&claimant, owner.generation, &wake);

    let mut pod = v1::Pod::default();
    pod.metadata.labels = Some([("app".into(), "web".into())].into());
    let (pod, ranker) = (&pod, Ranker(ranking::deletion_cost(), slow.clone()));
    let template = match &slow {
        Some(wire) => Template::make(move |_| {
            let made = move |_| Ok::<_, Error>(pod.clone());
            wire.send(Call::Wait).map(made)
        }),
        None => Template::from(pod),
    };
    let mut pods = Children::claim(kind, Arc::new(set), claimant, host).await;
    let scale = pods.scale_to(owner.replicas, template, &ranker);
    let scaled = scale.protect(|pod| pod.label("busy").is_some()).await;
    scaled.is_err()
}
