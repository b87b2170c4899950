//! Fault schedules without I/O: the real cache and `Children`, on paused time, against a model of
//! versioned storage, in random interleavings that [`referee`] judges.
//!
//! Case `n` uses the seed `WORKLOAD_SEED + n`, so a failure's seed replays it as the first case.

mod outside;
mod process;
mod referee;
mod schedule;
mod storage;
mod wire;

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use crate::telemetry::{ChildMetrics, Metrics};
use schedule::Schedule;
use storage::Event;

const QUICK: u64 = 500;

fn number(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}"))
    })
}

fn metrics() -> ChildMetrics {
    let metrics = Metrics::new(&Default::default()).unwrap();
    metrics.controller("schedules").children("Pod")
}

/// Panics at the first broken invariant. Returns all that storage went through.
fn play(seed: u64, metrics: &ChildMetrics, narrate: bool) -> Vec<Event> {
    // The framework draws names and jitter from the thread's generator.
    fastrand::seed(!seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    let schedule = Schedule::new(seed, metrics.clone(), narrate).run();
    runtime
        .unwrap()
        .block_on(tokio::task::unconstrained(schedule))
}

#[test]
fn fault_schedules_keep_the_invariants() {
    let (first, cases) = (number("WORKLOAD_SEED", 1), number("WORKLOAD_CASES", QUICK));
    let (next, failed, metrics) = (AtomicU64::new(0), AtomicU64::new(cases), metrics());
    let work = || {
        while let case = next.fetch_add(1, Relaxed)
            && case < failed.load(Relaxed)
        {
            let play = || play(first.wrapping_add(case), &metrics, false);
            if catch_unwind(AssertUnwindSafe(play)).is_err() {
                failed.fetch_min(case, Relaxed);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    if failed.load(Relaxed) < cases {
        let seed = first.wrapping_add(failed.into_inner());
        drop(catch_unwind(AssertUnwindSafe(|| {
            play(seed, &metrics, true)
        })));
        panic!("replay with `cargo xtask soak schedules --seed {seed} --cases 1`");
    }

    let deleted = metrics.deleted("deletion-cost").get() + metrics.deleted("uid").get();
    let [created, adopted, released] =
        [&metrics.created, &metrics.adopted, &metrics.released].map(|it| it.get());
    let done = format!(
        "{cases} schedules: {created} children created, {deleted} deleted by rank, \
         {adopted} adopted, {released} released"
    );
    println!("{done}");
    let least = created.min(deleted).min(adopted).min(released);
    assert!(cases < 100 || least > cases / 5, "too tame: {done}");
}

#[test]
fn a_seed_replays_the_same_schedule() {
    let metrics = metrics();
    let history = |seed| play(seed, &metrics, false);
    for seed in 1..10 {
        assert_eq!(history(seed), history(seed));
        assert_ne!(history(seed), history(seed + 1));
    }
}
