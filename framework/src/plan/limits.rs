//! The three limits of a rollout. They hold however every unconfirmed write ends.
//!
//! A *place* is where one replica belongs: a key, or one of a pool's number. A place is *on trial* from when
//! an outdated revision gives it up until it has an available replica of the wanted one.

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// How many replicas may exist beyond those that are wanted.
    pub max_surge: usize,
    /// How far below the wanted number a removal may take the available ones.
    pub max_unavailable: usize,
}

/// How the places of a goal stand, if every unconfirmed write ends in the worse way.
pub(super) struct Census {
    pub wanted: usize,
    /// The active replicas, and those that an unconfirmed create may add.
    pub may_exist: usize,
    /// These two leave out the replicas with an unconfirmed removal.
    pub ready: usize,
    pub available: usize,
    /// The places that are not on trial.
    pub off_trial: usize,
}

/// What the limits allow now.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub creates: usize,
    /// How many replicas may go that are ready, and how many that are available.
    pub ready_removals: usize,
    pub available_removals: usize,
    /// How many more places may go on trial, even empty ones and those of unready replicas.
    pub trials: usize,
}

impl Limits {
    /// The fewest replicas that a removal may leave available.
    pub fn floor(self, wanted: usize) -> usize {
        wanted.saturating_sub(self.max_unavailable)
    }

    /// The most replicas that may exist.
    pub fn ceiling(self, wanted: usize) -> usize {
        wanted.saturating_add(self.max_surge)
    }

    pub(super) fn room(self, census: &Census) -> Room {
        let floor = self.floor(census.wanted);
        Room {
            creates: self.ceiling(census.wanted).saturating_sub(census.may_exist),
            ready_removals: census.ready.saturating_sub(floor),
            available_removals: census.available.saturating_sub(floor),
            trials: census.off_trial.saturating_sub(floor),
        }
    }
}
