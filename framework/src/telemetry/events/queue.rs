//! The bounded queue of events, which folds repeats and limits how many one object may have.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use hashlink::LruCache;
use k8s_openapi::{api::core::v1::ObjectReference, jiff::Timestamp};
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::{sync::Notify, time::Instant};

use crate::api::conditions::shorten;

const QUEUE_LIMIT: usize = 4096;
/// The limits of `events.k8s.io`, through which the same events can be read and rewritten.
const NOTE_BYTES: usize = 1024;
const REASON_BYTES: usize = 128;
/// One object may have this many events of one type at once, and then one per `SPAM_INTERVAL`.
const SPAM_BURST: u32 = 100;
const SPAM_INTERVAL: Duration = Duration::from_secs(10);

/// What makes two events the same. The object's resourceVersion is no part of it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Notice {
    pub subject: Subject,
    pub controller: String,
    pub reason: String,
    pub note: String,
}

/// Warnings are a subject of their own, so that routine events cannot use up their allowance.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Subject {
    pub api_version: Option<String>,
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub uid: Option<String>,
    pub warning: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Repeats {
    pub count: i32,
    pub first: Timestamp,
    pub last: Timestamp,
}

#[derive(Clone)]
pub(crate) struct Events(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    wake: Notify,
    dropped: IntCounter,
}

struct Queue {
    order: VecDeque<Arc<Notice>>,
    repeats: HashMap<Arc<Notice>, Repeats>,
    /// When each subject will have its whole allowance again.
    rested: LruCache<Subject, Instant>,
}

impl Events {
    /// Nothing is sent until [`Events::deliver`] runs.
    pub fn new(dropped: IntCounter) -> Self {
        Self(Arc::new(Shared {
            queue: Mutex::new(Queue {
                order: VecDeque::new(),
                repeats: HashMap::new(),
                rested: LruCache::new(4096),
            }),
            wake: Notify::new(),
            dropped,
        }))
    }

    /// Events that go nowhere.
    #[cfg(test)]
    pub fn detached() -> Self {
        Self::new(IntCounter::new("dropped", "help").unwrap())
    }

    /// Queues an event, or counts it as dropped. Never waits.
    pub fn publish(
        &self,
        regarding: &ObjectReference,
        controller: &str,
        warning: bool,
        reason: &str,
        note: String,
        now: Timestamp,
    ) {
        let notice = Notice {
            subject: Subject {
                api_version: regarding.api_version.clone(),
                kind: regarding.kind.clone(),
                namespace: regarding.namespace.clone().filter(|ns| !ns.is_empty()),
                name: regarding.name.clone(),
                uid: regarding.uid.clone(),
                warning,
            },
            controller: shorten(controller.into(), REASON_BYTES),
            reason: shorten(reason.into(), REASON_BYTES),
            note: shorten(note, NOTE_BYTES),
        };
        if self.0.queue.lock().push(notice, now) {
            self.0.wake.notify_one();
        } else {
            self.count_dropped(1);
        }
    }

    /// Waits until an event may have been queued.
    pub(super) async fn published(&self) {
        self.0.wake.notified().await;
    }

    pub(super) fn pop(&self) -> Option<(Arc<Notice>, Repeats)> {
        let mut queue = self.0.queue.lock();
        let notice = queue.order.pop_front()?;
        queue.repeats.remove_entry(&notice)
    }

    pub(super) fn count_dropped(&self, count: i32) {
        self.0.dropped.inc_by(count.unsigned_abs().into());
    }
}

impl Queue {
    fn push(&mut self, notice: Notice, now: Timestamp) -> bool {
        if let Some(repeats) = self.repeats.get_mut(&notice) {
            repeats.count = repeats.count.saturating_add(1);
            repeats.last = now;
            return true;
        }
        if self.order.len() >= QUEUE_LIMIT || !self.allow(&notice.subject) {
            return false;
        }
        let notice = Arc::new(notice);
        self.order.push_back(notice.clone());
        let once = Repeats {
            count: 1,
            first: now,
            last: now,
        };
        self.repeats.insert(notice, once);
        true
    }

    fn allow(&mut self, subject: &Subject) -> bool {
        let now = Instant::now();
        let rested = self.rested.remove(subject).map_or(now, |at| at.max(now));
        let allowed = rested + SPAM_INTERVAL <= now + SPAM_INTERVAL * SPAM_BURST;
        let rested = rested + SPAM_INTERVAL * u32::from(allowed);
        self.rested.insert(subject.clone(), rested);
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn publish(events: &Events, object: &str, warning: bool, note: &str) {
        let regarding = ObjectReference {
            name: Some(object.into()),
            resource_version: Some(fastrand::u64(..).to_string()),
            ..ObjectReference::default()
        };
        events.publish(
            &regarding,
            "c",
            warning,
            "Reason",
            note.into(),
            Timestamp::now(),
        );
    }

    fn drain(events: &Events) -> Vec<(String, i32)> {
        std::iter::from_fn(|| events.pop())
            .map(|(notice, repeats)| (notice.note.clone(), repeats.count))
            .collect()
    }

    #[test]
    fn repeats_fold_and_distinct_notes_do_not() {
        let events = Events::detached();
        for note in ["a", "b", "a"] {
            publish(&events, "set", false, note);
        }
        assert_eq!(drain(&events), [("a".into(), 2), ("b".into(), 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_noisy_object_loses_only_its_own_routine_events() {
        let dropped = IntCounter::new("dropped", "help").unwrap();
        let events = Events::new(dropped.clone());
        for n in 0..150 {
            publish(&events, "noisy", false, &n.to_string());
        }
        assert_eq!((drain(&events).len(), dropped.get()), (100, 50));

        publish(&events, "noisy", true, "warning");
        publish(&events, "quiet", false, "other");
        tokio::time::advance(SPAM_INTERVAL).await;
        publish(&events, "noisy", false, "allowed again");
        publish(&events, "noisy", false, "but only once");
        assert_eq!((drain(&events).len(), dropped.get()), (3, 51));
    }

    #[test]
    fn a_full_queue_drops_and_counts() {
        let dropped = IntCounter::new("dropped", "help").unwrap();
        let events = Events::new(dropped.clone());
        for n in 0..QUEUE_LIMIT + 5 {
            publish(&events, &n.to_string(), false, "note");
        }
        assert_eq!((drain(&events).len(), dropped.get()), (QUEUE_LIMIT, 5));
    }

    #[test]
    fn a_long_note_is_cut_between_characters() {
        let note = shorten("é".repeat(2000), NOTE_BYTES);
        assert_eq!(note, "é".repeat(510) + "...");
    }
}
