//! The series of one controller's children of one kind, and the replica sums over its owners.
//!
//! For a cluster-scoped owner, the label `owner_namespace` is the namespace of the children.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter, IntGauge};

use super::families::Families;

/// An owner's namespace and name.
type OwnerName = (Arc<str>, Arc<str>);

#[derive(Clone)]
pub(crate) struct ChildMetrics {
    pub created: IntCounter,
    pub adopted: IntCounter,
    pub released: IntCounter,
    pub ranker_failures: IntCounter,
    pub ranker_time: Histogram,
    shared: Arc<Shared>,
}

pub(crate) struct Evictions {
    pub evicted: IntCounter,
    pub blocked: IntCounter,
}

struct Shared {
    families: Arc<Families>,
    controller: String,
    kind: String,
    per_object: bool,
    sums: [IntGauge; 3],
    /// Each owner's share of `sums`.
    shares: Mutex<HashMap<OwnerName, [i64; 3]>>,
}

impl ChildMetrics {
    pub(super) fn new(
        families: &Arc<Families>,
        controller: &str,
        kind: &str,
        per_object: bool,
    ) -> Self {
        let labels = &[controller, kind];
        let sums = families.replicas.each_ref();
        Self {
            created: families.created.with_label_values(labels),
            adopted: families.adopted.with_label_values(labels),
            released: families.released.with_label_values(labels),
            ranker_failures: families.ranker_failures.with_label_values(labels),
            ranker_time: families.ranker_time.with_label_values(labels),
            shared: Arc::new(Shared {
                families: families.clone(),
                controller: controller.into(),
                kind: kind.into(),
                per_object,
                sums: sums.map(|family| family.with_label_values(labels)),
                shares: Mutex::default(),
            }),
        }
    }

    /// The counter of children that `rule` chose. Asking for it makes the series exist.
    pub fn deleted(&self, rule: &'static str) -> IntCounter {
        let shared = &*self.shared;
        let labels = [&*shared.controller, &shared.kind, rule];
        shared.families.deleted.with_label_values(&labels)
    }

    /// Asking for either counter makes both series exist.
    pub fn evictions(&self) -> Evictions {
        let shared = &*self.shared;
        let counter = |result| {
            shared
                .families
                .evictions
                .with_label_values(&[&*shared.controller, result])
        };
        Evictions {
            evicted: counter("evicted"),
            blocked: counter("blocked"),
        }
    }

    /// Replaces what `owner` adds to the replica gauges.
    pub fn replicas(&self, owner: &OwnerName, desired: i64, current: i64, ready: i64) {
        let shared = &*self.shared;
        let counts = [desired, current, ready];
        let mut shares = shared.shares.lock();
        let before = shares.insert(owner.clone(), counts);
        if before == Some(counts) {
            return;
        }
        shared.shift(before.unwrap_or_default(), counts);
        if shared.per_object {
            for (family, count) in shared.families.object_replicas.iter().zip(counts) {
                family.with_label_values(&shared.labels(owner)).set(count);
            }
        }
    }

    /// Takes a deleted owner out of the sums, and removes its own series.
    pub fn forget(&self, owner: &OwnerName) {
        let shared = &*self.shared;
        let mut shares = shared.shares.lock();
        let Some(before) = shares.remove(owner) else {
            return;
        };
        shared.shift(before, [0; 3]);
        for family in &shared.families.object_replicas {
            // Fails only when per-object series are off.
            let _ = family.remove_label_values(&shared.labels(owner));
        }
    }
}

impl Shared {
    fn shift(&self, from: [i64; 3], to: [i64; 3]) {
        for ((sum, from), to) in self.sums.iter().zip(from).zip(to) {
            sum.add(to.wrapping_sub(from));
        }
    }

    fn labels<'a>(&'a self, owner: &'a OwnerName) -> [&'a str; 4] {
        [&self.controller, &self.kind, &owner.0, &owner.1]
    }
}
