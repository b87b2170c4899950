//! The faults, and the dice that decide when each one strikes.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

/// The value that [`Fault::AlteredCreate`] gives a label.
pub(super) const ALTERED: &str = "altered";

/// Something that goes wrong between a controller and its storage.
///
/// Each schedule picks some of the faults that [`Simulation::faults`](super::Simulation::faults)
/// allows. Three of them take away what the SDK's guarantees rest on, and so
/// [suspend them](super::World::guarantees_suspended) until the controller next settles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// A watch's events are held back, for up to 40 s.
    WatchLag,
    /// A watch breaks or ends early. The client can resume it.
    CutWatch,
    /// A watch ends with 410, so the client must list again.
    ExpiredWatch,
    /// The client gets a hang-up, 504 or 429, either without the request being served or after it.
    LostReply,
    /// A request or its reply is slow, so that others overtake it.
    Reordering,
    /// The client gets a hang-up, 504 or 429, and the write commits up to 45 s afterwards.
    LateCommit,
    /// A request is refused with 403.
    Refusal,
    /// Admission changes the value of one label of a new child to `altered`.
    AlteredCreate,
    /// A request stalls until its reconcile is cancelled. It may commit before that, later or never.
    ///
    /// A schedule with this fault sets the reconcile timeout to 20 s, and the request timeout to 30 s.
    CancelledReconcile,
    /// The process is killed and another starts. As under leader election, each write in flight
    /// commits or vanishes before the new process lists.
    Restart,
    /// After an outage, the objects and the resource version are back at an earlier point.
    /// The outage lasts 5 to 135 s. From 45 s on, the version may instead have passed its old value.
    /// This suspends the guarantees.
    StorageRestore,
    /// The process is killed, and its writes in flight commit after the next one has listed.
    /// This suspends the guarantees.
    WriteAfterRestart,
    /// A create that was sent twice commits again after its first child is gone, and the client
    /// does not learn of it. It takes a lost reply or a late commit to get there.
    /// This suspends the guarantees.
    DuplicateCreate,
}

impl Fault {
    /// Every fault. Later versions may add to it.
    pub const ALL: &[Self] = &[
        Self::WatchLag,
        Self::CutWatch,
        Self::ExpiredWatch,
        Self::LostReply,
        Self::Reordering,
        Self::LateCommit,
        Self::Refusal,
        Self::AlteredCreate,
        Self::CancelledReconcile,
        Self::Restart,
        Self::StorageRestore,
        Self::WriteAfterRestart,
        Self::DuplicateCreate,
    ];

    /// The percentages that a schedule picks one from. Whole schedules without a fault, or full of
    /// it, reach states that an even mix does not.
    fn rates(self) -> &'static [u8] {
        match self {
            Self::WatchLag => &[0, 10, 40, 90],
            Self::Reordering => &[0, 10, 50],
            Self::LostReply | Self::LateCommit => &[0, 8, 25],
            Self::Refusal | Self::CancelledReconcile => &[0, 0, 3, 12],
            Self::AlteredCreate => &[0, 0, 15],
            Self::CutWatch | Self::ExpiredWatch => &[0, 4, 12],
            Self::Restart => &[0, 0, 5],
            // These two suspend invariants, so most schedules go without them.
            Self::StorageRestore => &[0, 0, 0, 0, 0, 5],
            Self::WriteAfterRestart => &[0, 0, 0, 0, 25],
            Self::DuplicateCreate => &[0, 100],
        }
    }
}

/// One schedule's faults, and all of its other chances apart from those of steps.
pub(super) struct Dice {
    pub rng: Rng,
    /// Faults are off while the controller is given time to settle.
    pub faults_on: bool,
    rates: BTreeMap<Fault, u8>,
    pub counts: BTreeMap<Fault, u64>,
}

impl Dice {
    pub fn new(mut rng: Rng, allowed: &[Fault]) -> Self {
        let rate = |&fault: &Fault| Some((fault, *rng.choice(fault.rates())?));
        let mut rates: BTreeMap<_, _> = Fault::ALL.iter().filter_map(rate).collect();
        rates.retain(|fault, rate| *rate > 0 && allowed.contains(fault));
        Self {
            rng,
            faults_on: false,
            rates,
            counts: BTreeMap::new(),
        }
    }

    /// Whether this schedule has the fault at all.
    pub fn includes(&self, fault: Fault) -> bool {
        self.rates.contains_key(&fault)
    }

    /// Whether the fault strikes at this opportunity.
    pub fn strikes(&mut self, fault: Fault) -> bool {
        let rate = self.rates.get(&fault).filter(|_| self.faults_on);
        rate.is_some_and(|&rate| self.rng.u8(0..100) < rate)
    }

    pub fn count(&mut self, fault: Fault) {
        *self.counts.entry(fault).or_default() += 1;
    }

    /// One way across a healthy network.
    pub fn latency(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(1..=4))
    }

    /// A time of up to one of these numbers of milliseconds, and at least a quarter of it.
    pub fn delay(&mut self, scales: &[u64]) -> Duration {
        let most = self.rng.choice(scales).copied().unwrap_or_default();
        Duration::from_millis(self.rng.u64(most / 4..=most))
    }
}
