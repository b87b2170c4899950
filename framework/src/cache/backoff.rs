//! Slows creation that keeps going wrong. It lives with the children and not in the work queue,
//! because each failed child is an event, and an event cuts a queue delay short.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Error, Meta, Selector,
    delay::{LONGEST, doubling, jittered},
};

/// A child that fails within this time of its creation failed quickly.
const YOUNG: Duration = Duration::from_secs(30);
const AFTER_REFUSAL: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// How long trial children must last before twice as many follow.
const PROBATION: Duration = Duration::from_secs(2);
/// A trial of more than this many ends the back-off.
const LAST_TRIAL: usize = 64;

pub(super) fn is_young(born: Instant, now: Instant) -> bool {
    now.duration_since(born) < YOUNG
}

/// The creates that share reserved names and a back-off.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    /// Children with generated names that match this selector.
    Group(Selector),
    /// The child of this exact name.
    Named(Arc<str>),
}

impl Lane {
    pub fn fits(&self, child: &Meta) -> bool {
        match self {
            Self::Group(selector) => selector.matches(child.labels()),
            Self::Named(name) => *name == child.key.name,
        }
    }
}

/// Whether a lane may create now.
pub(crate) enum Permit {
    UpTo(usize),
    /// Not before `until`, because of this refusal.
    Refused {
        until: Instant,
        cause: Error,
    },
    /// Not before `until`, because children keep failing.
    Failing {
        until: Instant,
    },
}

struct Refusal {
    count: u32,
    until: Instant,
    cause: Error,
    /// The number of active children at the time.
    active: usize,
}

struct Failures {
    rounds: u32,
    latest: Instant,
    until: Instant,
    trial: usize,
}

#[derive(Default)]
pub(crate) struct Backoff {
    refusal: Option<Refusal>,
    failures: Option<Failures>,
}

impl Backoff {
    pub fn permit(&mut self, active: usize, now: Instant) -> Permit {
        // A child that went may have freed the quota that refused us.
        self.refusal.take_if(|refusal| active < refusal.active);
        if let Some(refusal) = self.refusal.as_ref().filter(|refusal| now < refusal.until) {
            return Permit::Refused {
                until: refusal.until,
                cause: refusal.cause.clone(),
            };
        }
        match &self.failures {
            Some(failures) if now < failures.until => Permit::Failing {
                until: failures.until,
            },
            Some(failures) => Permit::UpTo(failures.trial),
            None => Permit::UpTo(usize::MAX),
        }
    }

    /// Returns when to try again.
    pub fn refuse(&mut self, cause: Error, active: usize, now: Instant) -> Instant {
        let count = self
            .refusal
            .as_ref()
            .map_or(0, |refusal| refusal.count.saturating_add(1));
        let until = now + jittered(doubling(AFTER_REFUSAL, count));
        self.refusal = Some(Refusal {
            count,
            until,
            cause,
            active,
        });
        until
    }

    /// Every create of a pass went through.
    pub fn created(&mut self, now: Instant) {
        self.refusal = None;
        self.failures
            .take_if(|failures| failures.rounds > 0 && failures.trial > LAST_TRIAL);
        if let Some(failures) = self
            .failures
            .as_mut()
            .filter(|failures| failures.rounds > 0)
        {
            failures.trial *= 2;
            failures.until = now + PROBATION;
        }
    }

    /// A child that was born at `born` has failed quickly. Returns whether that starts a pause.
    ///
    /// Only a child born since the last such failure counts. So each is counted once, and any
    /// number that fail together, as on a lost node, are one round and are replaced at once.
    pub fn failed(&mut self, born: Instant, now: Instant) -> bool {
        let (rounds, pause, trial) = match &self.failures {
            Some(failures) if born <= failures.latest => return false,
            Some(it) => (
                it.rounds.saturating_add(1),
                doubling(AFTER_FAILURE, it.rounds),
                1,
            ),
            None => (0, Duration::ZERO, usize::MAX),
        };
        self.failures = Some(Failures {
            rounds,
            latest: now,
            until: now + pause,
            trial,
        });
        rounds > 0
    }

    /// Forgets what is long past. Returns whether nothing is left.
    pub(super) fn is_spent(&mut self, now: Instant) -> bool {
        self.refusal
            .take_if(|refusal| now > refusal.until + LONGEST);
        self.failures
            .take_if(|failures| now > failures.until + YOUNG);
        self.refusal.is_none() && self.failures.is_none()
    }
}
