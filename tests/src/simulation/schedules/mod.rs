//! Fault schedules for the framework, through its public API: several shapes of controller, the
//! [`outside`] writers, and a [`referee`].
//!
//! Case `n` uses the seed `WORKLOAD_SEED + n`. The seed picks the shape too, so a failure's seed
//! replays it as the first case.

mod controller;
mod diary;
mod outside;
mod referee;
mod shape;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use workload_sdk_testkit::simulation::{Fault, Report, Simulation};

use super::SET_CRD;
use crate::support;
use diary::Totals;
use shape::Shape;

const QUICK: u64 = 150;
/// With fewer cases than this, a rare fault may well not occur.
const ENOUGH_TO_MEET_EVERY_FAULT: u64 = QUICK;

/// Every fault but those that `WORKLOAD_WITHOUT` names, which helps to narrow a failure down.
fn faults() -> Vec<Fault> {
    let without = std::env::var("WORKLOAD_WITHOUT").unwrap_or_default();
    let is_kept = |fault: &Fault| !without.split(',').any(|it| it == format!("{fault:?}"));
    Fault::ALL.iter().copied().filter(is_kept).collect()
}

fn simulation(shape: Shape) -> Simulation {
    let simulation = match shape {
        Shape::ReplicaSet => Simulation::new(myreplicaset::manager),
        _ => Simulation::with_world(move |world| controller::manager(shape, world)).apply(SET_CRD),
    };
    let sets = shape
        .owners()
        .iter()
        .map(|name| outside::set(name, 3).to_string());
    sets.fold(simulation, Simulation::apply)
        .faults(faults())
        .steps(outside::steps(shape))
        .last_steps(outside::last_steps(shape))
        // A `retire` callback can fail twice without a write, and be slowed by a minute each time.
        .quiet_time(Duration::from_secs(240))
        .every_write(
            "a write lands only on a Pod that it is right for",
            move |world, write| referee::judge_landing(shape, world, write),
        )
        .every_write("no Pod too many", move |world, write| {
            referee::judge_create(shape, world, write)
        })
        .every_write("no Pod too few", move |world, write| {
            referee::judge_delete(shape, world, write)
        })
        .when_settled("each set is exact", move |world| {
            referee::judge_rest(shape, world)
        })
        .when_settled("a reconcile at rest is silent", move |world| {
            referee::judge_silence(shape, world)
        })
}

#[test]
fn fault_schedules_keep_the_invariants() -> Result<()> {
    let (first, cases) = (support::seed()?, support::cases(QUICK)?);
    let totals = Arc::new(Mutex::new(Totals::default()));
    let (mut reports, mut failures) = (Vec::new(), Vec::new());
    for shape in Shape::ALL {
        let seeds = (0..cases).map(|case| first.wrapping_add(case));
        let mut seeds = seeds
            .filter(|seed| Shape::of_seed(*seed) == shape)
            .peekable();
        if seeds.peek().is_none() {
            continue;
        }
        let totals = totals.clone();
        let counting = simulation(shape).when_settled("counting", move |world| {
            if diary::audit_began(world).is_some() {
                totals.lock().unwrap().add(world);
            }
        });
        match counting.timeline_lines(super::timeline_lines()?).run(seeds) {
            Ok(report) => {
                println!("{shape:?}: {report}");
                reports.push(report);
            }
            Err(error) => failures.push(format!("{shape:?}: {error}")),
        }
    }
    ensure!(
        failures.is_empty(),
        "{}\n\nReplay a seed with `cargo xtask soak schedules --seed SEED --cases 1`.",
        failures.join("\n\n")
    );

    let totals = totals.lock().unwrap();
    println!("{totals:?}");
    if cases >= ENOUGH_TO_MEET_EVERY_FAULT {
        for fault in faults() {
            let struck = |report: &Report| report.faults(fault) > 0;
            ensure!(reports.iter().any(struck), "too tame: no {fault:?}");
        }
        ensure!(
            totals.least_common_write() > cases / 5,
            "too tame: {totals:?}"
        );
        ensure!(totals.has_every_retire_answer(), "too tame: {totals:?}");
    }
    Ok(())
}

/// In this schedule, a restore falls within one of the informer's pauses. The owner then gets a version
/// that the cache holds already, with other replicas.
#[test]
fn restore_that_a_pause_hides_leaves_no_stale_owner() -> Result<()> {
    let report = simulation(Shape::Protecting).run([2_326_210_036])?;
    ensure!(
        report.faults(Fault::StorageRestore) == 2,
        "the seed now plays another schedule: {report}"
    );
    Ok(())
}

#[test]
fn a_seed_replays_the_same_schedule() {
    for shape in Shape::ALL {
        // Failing at the very end puts the whole timeline into the error.
        let simulation = simulation(shape)
            .timeline_lines(usize::MAX)
            .when_settled("the end", |world| diary::audit_began(world).is_none());
        let timeline = |seed| {
            let error = simulation.run([seed]).unwrap_err().to_string();
            error
                .replace(&format!("seed {seed}"), "")
                .replace(&format!("[{seed}]"), "")
        };
        let timelines = [1, 2].map(timeline);
        assert!(timelines.iter().all(|it| it.contains("creates Pod")));
        for (seed, first) in (1..).zip(&timelines) {
            assert!(
                timeline(seed) == *first,
                "{shape:?} does not replay seed {seed}"
            );
        }
        assert_ne!(timelines[0], timelines[1]);
    }
}
