//! The queue's order and timers, on paused time.

use futures::FutureExt;

use super::*;
use crate::telemetry::Metrics;

const WHY: Cause = Cause::Other("test");

fn queue() -> Queue {
    Queue::new(
        3,
        Metrics::new(&prometheus::Registry::new())
            .unwrap()
            .controller("test"),
    )
}

#[tokio::test(start_paused = true)]
async fn key_woken_while_running_runs_once_more_behind_the_others() {
    let queue = queue();
    let busy = Key::new("n", "busy");
    let other = Key::new("n", "other");
    queue.wake(&busy, Priority::Owner, WHY);
    assert_eq!(queue.next().await.0, busy);
    queue.wake(&busy, Priority::Owner, WHY);
    queue.wake(&busy, Priority::Owner, WHY);
    assert_eq!(queue.next().now_or_never(), None);
    queue.wake(&other, Priority::Owner, WHY);
    queue.done(&busy, None, None);
    assert_eq!([queue.next().await.0, queue.next().await.0], [other, busy]);
    assert_eq!(queue.next().now_or_never(), None);
}

#[tokio::test(start_paused = true)]
async fn key_runs_again_after_its_delay_and_is_then_freed() {
    let queue = queue();
    let key = Key::new("n", "k");
    let delay = Duration::from_secs(3);
    queue.wake(&key, Priority::Owner, WHY);
    queue.next().await;
    let done = Instant::now();
    queue.done(&key, Some((delay, WHY)), None);
    queue.next().await;
    assert_eq!(done.elapsed(), delay);
    queue.done(&key, None, None);
    assert!(queue.state.lock().items.is_empty());
}

#[tokio::test(start_paused = true)]
async fn only_routine_changes_wait_for_the_rest() {
    let queue = queue();
    let key = Key::new("n", "k");
    let rest = Duration::from_secs(1);
    let waits = async |urgency, during_run, idle| {
        if during_run {
            queue.wake_with(&key, urgency, Priority::Children, WHY);
        }
        queue.done(&key, Some((rest * 60, WHY)), Some(rest));
        tokio::time::sleep(idle).await;
        if !during_run {
            queue.wake_with(&key, urgency, Priority::Children, WHY);
        }
        let woken = Instant::now();
        queue.next().await;
        woken.elapsed()
    };
    queue.wake(&key, Priority::Owner, WHY);
    queue.next().await;
    let zero = Duration::ZERO;
    assert_eq!(waits(Urgency::Routine, true, zero).await, rest);
    assert_eq!(waits(Urgency::Routine, false, rest / 4).await, rest * 3 / 4);
    assert_eq!(waits(Urgency::Routine, false, rest).await, zero);
    assert_eq!(waits(Urgency::AtOnce, true, zero).await, zero);
    assert_eq!(waits(Urgency::AtOnce, false, zero).await, zero);
    queue.done(&key, None, None);
    let state = queue.state.lock();
    assert!(state.items.is_empty() && state.timers.is_empty());
}

#[tokio::test(start_paused = true)]
async fn event_replaces_a_timer_of_any_length() {
    let queue = queue();
    let key = Key::new("n", "k");
    queue.wake(&key, Priority::Owner, WHY);
    queue.next().await;
    queue.done(&key, Some((Duration::MAX, Cause::Other("timer"))), None);
    queue.wake(&key, Priority::Owner, WHY);
    assert_eq!(queue.next().now_or_never(), Some((key, Some(WHY))));
    assert!(queue.state.lock().timers.is_empty());
}

fn next_name(queue: &Queue) -> Option<String> {
    Some(queue.next().now_or_never()?.0.name.to_string())
}

#[tokio::test(start_paused = true)]
async fn change_takes_a_key_ahead_of_those_that_were_only_listed() {
    let (queue, key) = (queue(), |name| Key::new("n", name));
    for name in ["a", "b", "c"] {
        queue.wake(&key(name), Priority::Background, WHY);
    }
    queue.wake(&key("b"), Priority::Owner, WHY);
    queue.wake(&key("c"), Priority::Children, WHY);
    queue.wake(&key("c"), Priority::Background, WHY);
    assert_eq!(
        Vec::from_iter(std::iter::from_fn(|| next_name(&queue))),
        ["c", "b", "a"]
    );
}

#[tokio::test(start_paused = true)]
async fn bulk_runs_leave_one_worker_free_and_take_turns() {
    let (queue, [a, b, c]) = (queue(), ["a", "b", "c"].map(|name| Key::new("n", name)));
    for key in [&a, &b, &c] {
        queue.wake(key, Priority::Owner, WHY);
        queue.next().await;
        assert!(queue.turn_length(key) > 0);
    }
    assert_eq!(queue.turn_length(&a), usize::MAX, "nobody is waiting");
    assert_eq!(queue.turn_length(&c), 1);
    queue.continue_later(&c);
    queue.wake(&c, Priority::Children, WHY);
    queue.done(&c, None, None);
    assert_eq!(next_name(&queue), None);

    assert_eq!(queue.turn_length(&a), WRITES_IN_A_TURN);
    queue.continue_later(&a);
    queue.done(&a, None, None);
    assert_eq!(
        [next_name(&queue), next_name(&queue)],
        [Some("c".into()), None]
    );
    queue.wake(&a, Priority::Owner, WHY);
    assert_eq!(next_name(&queue), Some("a".into()));
}

#[tokio::test(start_paused = true)]
async fn quick_retry_of_a_new_owner_stays_ahead_of_those_that_were_only_listed() {
    for (delay, first) in [(SHORT_DELAY, "new"), (SHORT_DELAY * 2, "listed")] {
        let queue = queue();
        let new = Key::new("n", "new");
        queue.wake(&Key::new("n", "listed"), Priority::Background, WHY);
        queue.wake(&new, Priority::Owner, WHY);
        queue.next().await;
        queue.done(&new, Some((delay, WHY)), None);
        tokio::time::sleep(delay).await;
        assert_eq!(next_name(&queue), Some(first.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn turns_in_a_row_add_up_to_a_call() {
    let queue = queue();
    let key = Key::new("n", "k");
    let turn = async |created, is_last: bool| {
        queue.wake(&key, Priority::Children, WHY);
        queue.next().await;
        let completes = queue.completes_a_call(&key, created);
        if !is_last {
            queue.continue_later(&key);
        }
        queue.done(&key, None, Some(SHORT_DELAY));
        completes
    };
    assert!(!turn(499, true).await);
    assert!(!turn(499, false).await);
    assert!(turn(1, false).await);
    assert!(!turn(1, false).await);
}
