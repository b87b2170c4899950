//! The replica counts of a workload's status, as the built-in ReplicaSet computes them.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::PodFacts;
use crate::{Child, State, clock::time_left};

/// How many of a set's Pods are in each condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaCounts {
    /// Active Pods.
    pub replicas: i32,
    /// Active Pods that carry every label of the template.
    pub fully_labeled: i32,
    /// Active Pods that are ready.
    pub ready: i32,
    /// Active Pods that have been ready for `minReadySeconds`.
    pub available: i32,
    /// Pods that are being deleted and have neither succeeded nor failed.
    pub terminating: i32,
    /// When to count again, because time alone will make a Pod available. Never zero, and at most
    /// a day.
    pub next_available: Option<Duration>,
}

impl ReplicaCounts {
    /// Counts `pods`: all of a set's own, the inactive ones too.
    pub fn of<'a, V: PodFacts>(
        pods: impl IntoIterator<Item = &'a Child<V>>,
        template_labels: &BTreeMap<String, String>,
        min_ready_seconds: i32,
        now: Timestamp,
    ) -> Self {
        let min_ready = SignedDuration::from_secs(min_ready_seconds.into());
        let mut counts = Self::default();
        for pod in pods {
            match pod.state() {
                State::Active => {}
                State::Draining if pod.is_deleting() => {
                    counts.terminating += 1;
                    continue;
                }
                _ => continue,
            }
            counts.replicas += 1;
            let carries = |(key, value)| pod.labels().get::<String>(key) == Some(value);
            counts.fully_labeled += i32::from(template_labels.iter().all(carries));
            if pod.is_ready() {
                counts.add_ready(pod.ready_since(), min_ready, now);
            }
        }
        counts
    }

    fn add_ready(&mut self, since: Option<Timestamp>, min_ready: SignedDuration, now: Timestamp) {
        self.ready += 1;
        match since.map(|since| time_left(min_ready, since, now)) {
            _ if !min_ready.is_positive() => self.available += 1,
            Some(Duration::ZERO) => self.available += 1,
            Some(wait) => self.next_available = Some(self.next_available.unwrap_or(wait).min(wait)),
            // Only a change to the Pod can make it available, and that wakes its owner anyway.
            None => {}
        }
    }
}
