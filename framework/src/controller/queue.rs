//! The work queue: first in, first out, one run at a time for each key, with timers and back-off.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    delay::{doubling, jittered},
    object::Key,
    telemetry::ControllerMetrics,
};

const FIRST_RETRY: Duration = Duration::from_millis(5);
/// Longer delays are cut to this, so that adding one to the clock cannot overflow.
const LONGEST_TIMER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A key has one of these only while it waits, runs or has a timer.
#[derive(Default)]
struct Item {
    woken: Option<Instant>,
    running: Option<Instant>,
    timer: Option<Instant>,
    failures: u32,
}

#[derive(Default)]
struct State {
    items: HashMap<Key, Item>,
    ready: VecDeque<Key>,
    timers: BTreeSet<(Instant, Key)>,
}

pub(super) struct Queue {
    state: Mutex<State>,
    changed: Notify,
    metrics: ControllerMetrics,
}

impl Queue {
    pub fn new(metrics: ControllerMetrics) -> Self {
        Self {
            state: Mutex::default(),
            changed: Notify::new(),
            metrics,
        }
    }

    /// Has `key` run, or run again if it is running.
    pub fn wake(&self, key: &Key) {
        self.wake_locked(&mut self.state.lock(), key);
    }

    fn wake_locked(&self, state: &mut State, key: &Key) {
        let item = state.items.entry(key.clone()).or_default();
        if item.woken.is_some() {
            return;
        }
        item.woken = Some(Instant::now());
        self.metrics.queue_adds.inc();
        self.metrics.queue_depth.inc();
        if let Some(due) = item.timer.take() {
            state.timers.remove(&(due, key.clone()));
        }
        if item.running.is_none() {
            state.ready.push_back(key.clone());
            self.changed.notify_one();
        }
    }

    /// The next key to run. For one caller at a time; safe to cancel.
    pub async fn next(&self) -> Key {
        loop {
            match self.take() {
                Ok(key) => return key,
                Err(Some(due)) => drop(tokio::time::timeout_at(due, self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// A ready key, or else when the first timer is due.
    fn take(&self) -> Result<Key, Option<Instant>> {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        while state.timers.first().is_some_and(|&(due, _)| due <= now)
            && let Some((_, key)) = state.timers.pop_first()
        {
            self.wake_locked(state, &key);
        }
        let key = state
            .ready
            .pop_front()
            .ok_or(state.timers.first().map(|&(due, _)| due))?;
        let item = state.items.entry(key.clone()).or_default();
        item.running = Some(now);
        let waited = item
            .woken
            .take()
            .map_or(Duration::ZERO, |woken| now - woken);
        self.metrics.queue_depth.dec();
        self.metrics.queue_duration.observe(waited.as_secs_f64());
        Ok(key)
    }

    /// Ends a run. The key runs again after `delay` or, if it `failed`, its back-off if shorter.
    pub fn done(&self, key: &Key, failed: bool, delay: Option<Duration>) {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let Some(item) = state.items.get_mut(key) else {
            return;
        };
        let ran = item
            .running
            .take()
            .map_or(Duration::ZERO, |since| now - since);
        self.metrics.work_duration.observe(ran.as_secs_f64());
        self.metrics.queue_retries.inc_by(failed.into());
        let backoff = failed.then(|| jittered(doubling(FIRST_RETRY, item.failures)));
        item.failures = if failed {
            item.failures.saturating_add(1)
        } else {
            0
        };
        if item.woken.is_some() {
            state.ready.push_back(key.clone());
        } else if let Some(delay) = backoff.into_iter().chain(delay).min() {
            let due = *item.timer.insert(now + delay.min(LONGEST_TIMER));
            state.timers.insert((due, key.clone()));
        } else {
            state.items.remove(key);
            return;
        }
        self.changed.notify_one();
    }

    /// A new owner under an old name does not inherit its failures.
    pub fn forgive(&self, key: &Key) {
        self.state
            .lock()
            .items
            .entry(key.clone())
            .and_modify(|item| item.failures = 0);
    }

    /// Sets the gauges that grow with time alone.
    pub fn measure(&self) {
        let state = self.state.lock();
        let running = state
            .items
            .values()
            .filter_map(|item| Some(item.running?.elapsed()));
        self.metrics
            .unfinished_work
            .set(running.clone().sum::<Duration>().as_secs_f64());
        self.metrics
            .longest_running
            .set(running.max().unwrap_or_default().as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::telemetry::Metrics;

    fn queue() -> Queue {
        Queue::new(
            Metrics::new(&prometheus::Registry::new())
                .unwrap()
                .controller("test"),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn key_woken_while_running_runs_once_more_behind_the_others() {
        let (queue, busy, other) = (queue(), Key::new("n", "busy"), Key::new("n", "other"));
        queue.wake(&busy);
        assert_eq!(queue.next().await, busy);
        queue.wake(&busy);
        queue.wake(&busy);
        assert_eq!(queue.next().now_or_never(), None);
        queue.wake(&other);
        queue.done(&busy, false, None);
        assert_eq!([queue.next().await, queue.next().await], [other, busy]);
        assert_eq!(queue.next().now_or_never(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn retries_grow_to_a_minute_and_success_frees_the_key() {
        let (queue, key) = (queue(), Key::new("n", "k"));
        queue.wake(&key);
        queue.next().await;
        let mut waits = Vec::new();
        for _ in 0..40 {
            let failed = Instant::now();
            queue.done(&key, true, None);
            queue.next().await;
            waits.push(failed.elapsed().as_millis());
        }
        assert!(waits[0] <= 6 && waits[..13].is_sorted(), "{waits:?}");
        assert!(
            waits[15..]
                .iter()
                .all(|wait| (45_000..=60_001).contains(wait)),
            "{waits:?}"
        );
        queue.done(&key, false, None);
        assert!(queue.state.lock().items.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn event_replaces_a_timer_of_any_length() {
        let (queue, key) = (queue(), Key::new("n", "k"));
        queue.wake(&key);
        queue.next().await;
        queue.done(&key, false, Some(Duration::MAX));
        queue.wake(&key);
        assert_eq!(queue.next().now_or_never(), Some(key));
        assert!(queue.state.lock().timers.is_empty());
    }
}
