//! The simulated cluster as steps and invariants see it.

mod edit;

use std::{
    any::{Any, TypeId},
    collections::{BTreeMap, HashMap},
    fmt,
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;

use super::{
    server::{Key, Kind, Kinds, Object, Server},
    timeline::Timeline,
    write::Write,
};

/// The wall clock at the start of every run: 2030-01-01T00:00:00Z.
pub(super) const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

/// The objects in the simulated API server, their histories, and the controller's writes.
///
/// It always shows the truth, whatever the controller has been told, and changes made through it
/// take effect at once and meet no fault.
///
/// A kind is named as in a manifest (`Pod`), or with its group if that is ambiguous
/// (`Job.example.com`). An object is named `web` in the namespace `default`, and `games/web` in
/// another. The methods that take a kind panic if the simulation does not know it.
pub struct World {
    pub(super) server: Server,
    pub(super) timeline: Timeline,
    pub(super) writes: Vec<Write>,
    pub(super) suspended: bool,
    elapsed: Duration,
    /// The time and the version at which the controller last settled.
    settled: (Timestamp, u64),
    /// For each kind, the rising versions that the controller's watches have reached, and when.
    shown: BTreeMap<usize, Vec<(u64, Timestamp)>>,
    /// The changes up to this version are in the timeline.
    recorded: u64,
    rng: Rng,
    state: HashMap<TypeId, Box<dyn Any + Send>>,
}

impl World {
    /// The simulated clock, which the controller reads too. It starts at the beginning of 2030.
    pub fn now(&self) -> Timestamp {
        self.server.store.now
    }

    /// The object of this kind and name.
    pub fn get(&self, kind: &str, name: &str) -> Option<Object> {
        self.server.store.get(&key(self.kind(kind), name)).cloned()
    }

    /// The objects of this kind, by namespace and name.
    pub fn list(&self, kind: &str) -> Vec<Object> {
        self.server
            .store
            .of_kind(self.kind(kind))
            .cloned()
            .collect()
    }

    /// Every Pod, including those that have finished or are being deleted.
    pub fn pods(&self) -> Vec<Object> {
        self.list("Pod")
    }

    /// Every version that this object has had under its UID, oldest first. If it no longer exists,
    /// the last entry [says so](Object::is_gone).
    pub fn history(&self, object: &Object) -> &[Object] {
        self.server.store.history(object)
    }

    /// The [history](Self::history) of each object of this kind that has ever existed.
    pub fn histories(&self, kind: &str) -> Vec<&[Object]> {
        self.server.store.histories(self.kind(kind)).collect()
    }

    /// The version that this object had when the controller last settled, and every later one.
    /// The controller may be acting on any of them.
    pub fn versions_since_settled(&self, object: &Object) -> &[Object] {
        let history = self.history(object);
        let later = history.partition_point(|it| it.version() <= self.settled.1);
        &history[later.saturating_sub(1)..]
    }

    /// When the controller last settled, or else when the run began.
    pub fn settled_at(&self) -> Timestamp {
        self.settled.0
    }

    /// When the controller's watches of the object's kind had all passed this version, if they
    /// have. From then on the controller has no excuse for acting on an older one.
    pub fn shown_at(&self, version: &Object) -> Option<Timestamp> {
        let shown = self.shown.get(&version.key().kind)?;
        let first = shown.partition_point(|(reached, _)| *reached < version.version());
        shown.get(first).map(|(_, at)| *at)
    }

    /// Every write that the controller has sent, in that order, whether or not it was applied.
    pub fn writes(&self) -> &[Write] {
        &self.writes
    }

    /// When the controller first sent this write, which is when it decided on it. Sending a create
    /// or a removal again risks nothing new, and a delete and an eviction count as the same.
    pub fn first_sent(&self, write: &Write) -> Timestamp {
        let first = self.writes.iter().find(|earlier| write.repeats(earlier));
        first.unwrap_or(write).sent_at()
    }

    /// Whether a fault that the SDK's guarantees do not cover has struck since the controller last
    /// settled. See [`Fault`](super::Fault) for which they are.
    pub fn guarantees_suspended(&self) -> bool {
        self.suspended
    }

    /// One of the items, chosen by the run's seed.
    pub fn choose<T>(&mut self, items: impl IntoIterator<Item = T>) -> Option<T> {
        self.rng.choice(items.into_iter().collect::<Vec<_>>())
    }

    /// A number chosen by the run's seed. It panics if the range is empty.
    pub fn number(&mut self, range: RangeInclusive<i32>) -> i32 {
        self.rng.i32(range)
    }

    /// This run's value of a type of your own, if [`state_mut`](Self::state_mut) has made one.
    pub fn state<T: Any>(&self) -> Option<&T> {
        self.state.get(&TypeId::of::<T>())?.downcast_ref()
    }

    /// This run's value of a type of your own, such as a model of a system outside the cluster.
    /// It starts as the default, and outlasts restarts and restores.
    pub fn state_mut<T: Any + Default + Send>(&mut self) -> &mut T {
        let state = self.state.entry(TypeId::of::<T>());
        let state = state.or_insert_with(|| Box::new(T::default()));
        state
            .downcast_mut()
            .expect("a value is stored under its own type")
    }

    fn kind(&self, name: &str) -> &Arc<Kind> {
        self.server.kinds.named(name).unwrap_or_else(|| {
            panic!(
                "the simulation knows no kind {name:?}; name it as a manifest does, such as \"Pod\""
            )
        })
    }
}

impl World {
    pub(super) fn new(kinds: Arc<Kinds>, mut rng: Rng) -> Self {
        Self {
            server: Server::new(kinds, START, rng.fork()),
            timeline: Timeline::default(),
            writes: Vec::new(),
            suspended: false,
            elapsed: Duration::ZERO,
            settled: (START, 0),
            shown: BTreeMap::new(),
            recorded: 0,
            rng,
            state: HashMap::new(),
        }
    }

    pub(super) fn has_existed(&self, kind: &str, name: &str) -> bool {
        let key = key(self.kind(kind), name);
        let mut histories = self.histories(kind).into_iter();
        histories.any(|history| *history[0].key() == key)
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.elapsed
    }

    pub(super) fn set_elapsed(&mut self, elapsed: Duration) {
        self.elapsed = elapsed;
        self.server.store.now = START + elapsed;
    }

    pub(super) fn note(&mut self, who: &'static str, text: impl fmt::Display) {
        self.timeline.note(self.elapsed, who, text.to_string());
    }

    /// Puts the changes since the last call into the timeline.
    pub(super) fn record_changes(&mut self, who: &'static str, remark: &str) {
        let changes = self.server.store.changes_after(self.recorded);
        for (at, change) in changes.iter().enumerate() {
            // A Pod that is deleted at once goes in two steps, and one line says enough.
            let next = changes.get(at + 1).map(|next| &next.after);
            if !next.is_some_and(|next| next.is_gone() && next.uid() == change.after.uid()) {
                self.timeline.change(self.elapsed, who, change, remark);
            }
        }
        self.recorded = self.server.store.version();
    }

    pub(super) fn mark_settled(&mut self) {
        self.settled = (self.now(), self.server.store.version());
        self.suspended = false;
    }

    pub(super) fn mark_shown(&mut self, kind: usize, version: u64) {
        let (now, shown) = (self.now(), self.shown.entry(kind).or_default());
        let is_news = shown.last().is_none_or(|(reached, _)| *reached < version);
        if is_news && version <= self.server.store.version() {
            shown.push((version, now));
        }
    }

    pub(super) fn restore(&mut self, version: u64) {
        self.server.store.restore(version);
        for shown in self.shown.values_mut() {
            shown.retain(|(reached, _)| *reached <= version);
        }
        self.settled.1 = self.settled.1.min(version);
        self.recorded = version;
        self.suspended = true;
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.server.store.objects()).finish()
    }
}

fn key(kind: &Kind, name: &str) -> Key {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    Key::new(kind, namespace, name)
}
