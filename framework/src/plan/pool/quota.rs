//! How many of a pool's replicas may go, by their revision and their health.

use crate::plan::{
    goal::{RevisionIndex, WANTED},
    snapshot::Traits,
};

/// So many children of one revision may go, among those of the same health.
pub(super) struct Quota {
    pub revision: RevisionIndex,
    pub health: Health,
    pub count: usize,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Health {
    LongUnready,
    /// Such a child is more likely to work again than one that has long been unready.
    BrieflyUnready,
    /// Either of those.
    Unready,
    /// Such a child does serve, and a longer `minReadySeconds` can make all children such at once.
    ReadyButUnavailable,
    Available,
}

impl Health {
    pub fn is_met_by(self, traits: Traits) -> bool {
        match self {
            Self::LongUnready => !traits.ready && traits.long_unready,
            Self::BrieflyUnready => !traits.ready && !traits.long_unready,
            Self::ReadyButUnavailable => traits.ready && !traits.available,
            Self::Unready => !traits.ready,
            Self::Available => traits.available,
        }
    }
}

impl Quota {
    pub fn wanted(health: Health, count: usize) -> Self {
        Self {
            revision: WANTED,
            health,
            count,
        }
    }

    pub fn covers(&self, traits: Traits) -> bool {
        traits.revision == self.revision && self.health.is_met_by(traits)
    }

    /// Whether a child that is going already counts against it. The wanted revision's quotas are
    /// about the same excess.
    pub fn is_used_by(&self, traits: Traits) -> bool {
        self.covers(traits) || (self.revision == WANTED && !traits.is_outdated())
    }
}
