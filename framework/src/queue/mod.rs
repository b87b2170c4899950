//! The work queue: one run at a time for each key, by priority, with timers.
//!
//! A *bulk* run is one that has many children to create or remove. Bulk runs leave one worker to the others,
//! and take turns with whoever is waiting. Adoptions, and calls of an author's `retire`, do not count as bulk work.

mod cause;
mod lines;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use self::lines::{Lines, Place};
pub(crate) use self::{cause::Cause, lines::Priority};
use crate::{api::object::Key, plan::MAX_PER_CALL, telemetry::ControllerMetrics};

/// Longer delays are cut to this, so that adding one to the clock cannot overflow.
const LONGEST_TIMER: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// A delay up to this long continues the work of the run that set it, and keeps that run's priority.
const SHORT_DELAY: Duration = Duration::from_secs(1);
/// A bulk run makes this many writes before it gives way: the batches of 1, 2, 4 and so on up to 32 creates.
/// Each turn costs a further write, of the status.
const WRITES_IN_A_TURN: usize = 63;

/// How soon a change must be reconciled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// It may change how many children the owner has.
    AtOnce,
    /// It usually does not, as when a Pod turns ready. A busy owner takes these in batches.
    Routine,
}

/// A key has one of these only while it waits, runs, has a timer or has had a rest.
#[derive(Default)]
struct Item {
    woken: Option<Woken>,
    /// A key that is woken while it runs joins a line only afterwards.
    place: Option<Place>,
    running: Option<Instant>,
    priority_of_run: Option<Priority>,
    is_bulk_run: bool,
    created_in_turns: usize,
    /// Whether its present or last run has left bulk work over.
    has_more_to_do: bool,
    timer: Option<(Instant, Priority)>,
    /// Routine changes wait until then. `None` if the last run asked for no rest.
    rest_ends: Option<Instant>,
    /// The most urgent routine change that has come during this run.
    routine_change: Option<(Priority, Cause)>,
    /// Why it is waiting, or else why it has its timer.
    cause: Option<Cause>,
}

struct Woken {
    since: Instant,
    /// The highest that it has been woken with.
    priority: Priority,
    /// Whether the owner, or something that it reads, has changed.
    may_have_new_goal: bool,
}

#[derive(Default)]
struct State {
    items: HashMap<Key, Item>,
    ready: Lines,
    timers: BTreeSet<(Instant, Key)>,
    bulk_runs: usize,
}

impl Item {
    /// Puts a woken key that is not running in the line where it belongs.
    fn join_line(&mut self, key: &Key, lines: &mut Lines) {
        let Some(woken) = self.woken.as_ref().filter(|_| self.running.is_none()) else {
            return;
        };
        // Bulk work changes children all the time, but a new spec may well call it off.
        let priority = if self.has_more_to_do && !woken.may_have_new_goal {
            Priority::Bulk
        } else {
            woken.priority
        };
        if self.place.is_none_or(|it| priority < it.priority) {
            self.place.inspect(|it| lines.remove(*it));
            self.place = Some(lines.push(key.clone(), priority));
        }
    }

    /// Sets the timer, unless it is due sooner already.
    fn set_timer(
        &mut self,
        key: &Key,
        due: Instant,
        why: (Priority, Cause),
        timers: &mut BTreeSet<(Instant, Key)>,
    ) {
        let (sooner, priority) = self.timer.unwrap_or((due, why.0));
        if self.timer.is_some() && sooner <= due && priority <= why.0 {
            return;
        }
        timers.remove(&(sooner, key.clone()));
        if self.timer.is_none() || due < sooner {
            self.cause = Some(why.1);
        }
        self.timer = Some((sooner.min(due), priority.min(why.0)));
        timers.insert((sooner.min(due), key.clone()));
    }
}

pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Notify,
    most_bulk_runs: usize,
    metrics: ControllerMetrics,
}

impl Queue {
    pub fn new(workers: usize, metrics: ControllerMetrics) -> Self {
        Self {
            state: Mutex::default(),
            changed: Notify::new(),
            most_bulk_runs: workers.saturating_sub(1).max(1),
            metrics,
        }
    }

    /// Has `key` run, or run again if it is running.
    pub fn wake(&self, key: &Key, priority: Priority, cause: Cause) {
        self.wake_locked(&mut self.state.lock(), key, priority, Some(cause));
    }

    /// Likewise, but a routine change waits for the end of the key's rest.
    pub fn wake_with(&self, key: &Key, urgency: Urgency, priority: Priority, cause: Cause) {
        let state = &mut *self.state.lock();
        let item = state.items.get_mut(key);
        match item.filter(|it| urgency == Urgency::Routine && it.woken.is_none()) {
            Some(item) if item.running.is_some() => {
                item.routine_change
                    .take_if(|(earlier, _)| priority < *earlier);
                item.routine_change.get_or_insert((priority, cause));
            }
            Some(item) if let Some(due) = item.rest_ends.filter(|it| *it > Instant::now()) => {
                if item.timer.is_none_or(|(sooner, _)| due < sooner) {
                    self.changed.notify_one();
                }
                item.set_timer(key, due, (priority, cause), &mut state.timers);
            }
            _ => self.wake_locked(state, key, priority, Some(cause)),
        }
    }

    /// Without a `cause`, that of its timer stands.
    fn wake_locked(&self, state: &mut State, key: &Key, priority: Priority, cause: Option<Cause>) {
        let item = state.items.entry(key.clone()).or_default();
        let woken = item.woken.get_or_insert_with(|| {
            item.cause = cause.or(item.cause.take());
            self.metrics.queue_adds.inc();
            self.metrics.queue_depth.inc();
            Woken {
                since: Instant::now(),
                priority,
                may_have_new_goal: false,
            }
        });
        woken.priority = woken.priority.min(priority);
        woken.may_have_new_goal |= priority == Priority::Owner;
        if let Some((due, priority)) = item.timer.take() {
            woken.priority = woken.priority.min(priority);
            state.timers.remove(&(due, key.clone()));
        }
        if item.running.is_none() {
            item.join_line(key, &mut state.ready);
            self.changed.notify_one();
        }
    }

    /// Makes the run of `key` a bulk run, if there is room for one more. Returns after how many writes it is to
    /// stop, which is at least one.
    pub fn turn_length(&self, key: &Key) -> usize {
        let state = &mut *self.state.lock();
        let Some(item) = state.items.get_mut(key).filter(|it| it.running.is_some()) else {
            return usize::MAX;
        };
        if !item.is_bulk_run {
            if state.bulk_runs == self.most_bulk_runs {
                return 1;
            }
            item.is_bulk_run = true;
            state.bulk_runs += 1;
        }
        if state.ready.is_empty() {
            usize::MAX
        } else {
            WRITES_IN_A_TURN
        }
    }

    /// Adds up what the turns of `key` have `created`. True each time that comes to as much as one call that
    /// does not give way may create.
    pub fn completes_a_call(&self, key: &Key, created: usize) -> bool {
        let mut state = self.state.lock();
        let Some(item) = state.items.get_mut(key) else {
            return true;
        };
        let sum = item.created_in_turns + created;
        item.created_in_turns = sum % MAX_PER_CALL;
        sum >= MAX_PER_CALL
    }

    /// Has the running `key` go on with its bulk work when others have had their turn.
    pub fn continue_later(&self, key: &Key) {
        let state = &mut *self.state.lock();
        let cause = Cause::Other("its last reconcile left work over");
        state.items.entry(key.clone()).or_default().has_more_to_do = true;
        self.wake_locked(state, key, Priority::Bulk, Some(cause));
    }

    /// Whether `key` is going to run, other than by a timer, with this `priority` or a higher one.
    pub fn is_waiting(&self, key: &Key, priority: Priority) -> bool {
        let state = self.state.lock();
        let woken = state.items.get(key).and_then(|it| it.woken.as_ref());
        woken.is_some_and(|it| it.priority <= priority)
    }

    /// The next key to run. For one caller at a time; safe to cancel.
    pub async fn next(&self) -> (Key, Option<Cause>) {
        loop {
            match self.take() {
                Ok(next) => return next,
                Err(Some(due)) => drop(tokio::time::timeout_at(due, self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// A ready key, or else when the first timer is due.
    fn take(&self) -> Result<(Key, Option<Cause>), Option<Instant>> {
        let state = &mut *self.state.lock();
        let now = Instant::now();
        while state.timers.first().is_some_and(|&(due, _)| due <= now)
            && let Some((_, key)) = state.timers.pop_first()
        {
            self.wake_locked(state, &key, Priority::Background, None);
        }
        let lowest = if state.bulk_runs < self.most_bulk_runs {
            Priority::Bulk
        } else {
            Priority::Background
        };
        let next_timer = state.timers.first().map(|&(due, _)| due);
        let (key, priority) = state.ready.pop(lowest).ok_or(next_timer)?;
        let item = state.items.entry(key.clone()).or_default();
        (item.running, item.place, item.has_more_to_do) = (Some(now), None, false);
        item.priority_of_run = Some(priority);
        item.is_bulk_run = priority == Priority::Bulk;
        state.bulk_runs += usize::from(item.is_bulk_run);
        let waited = item
            .woken
            .take()
            .map_or(Duration::ZERO, |it| now - it.since);
        self.metrics.queue_depth.dec();
        self.metrics.queue_duration.observe(waited.as_secs_f64());
        Ok((key, item.cause.take()))
    }

    /// Ends a run. The key runs again after `delay`, or at once if it was woken meanwhile.
    /// Routine changes, those during this run too, wait for `rest`.
    pub fn done(&self, key: &Key, delay: Option<(Duration, Cause)>, rest: Option<Duration>) {
        let state = &mut *self.state.lock();
        let now = Instant::now();
        let Some(item) = state.items.get_mut(key) else {
            return;
        };
        let ran = item
            .running
            .take()
            .map_or(Duration::ZERO, |since| now - since);
        self.metrics.work_duration.observe(ran.as_secs_f64());
        state.bulk_runs -= usize::from(std::mem::take(&mut item.is_bulk_run));
        if !item.has_more_to_do {
            item.created_in_turns = 0;
        }
        item.rest_ends = rest.map(|rest| now + rest);
        let routine_change = item.routine_change.take();
        if let Some(woken) = &mut item.woken {
            woken.priority = routine_change.map_or(woken.priority, |it| it.0.min(woken.priority));
            item.join_line(key, &mut state.ready);
        } else {
            if let Some((delay, cause)) = delay {
                let due = now + delay.min(LONGEST_TIMER);
                let kept = item.priority_of_run.filter(|_| delay <= SHORT_DELAY);
                let priority = kept.unwrap_or(Priority::Background);
                item.set_timer(key, due, (priority, cause), &mut state.timers);
            }
            if let Some(why) = routine_change {
                item.set_timer(key, item.rest_ends.unwrap_or(now), why, &mut state.timers);
            }
            if item.timer.is_none() && rest.is_none() {
                state.items.remove(key);
            }
        }
        self.changed.notify_one();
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
