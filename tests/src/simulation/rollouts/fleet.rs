//! Fleet, checked as its author would. It evicts, protects allocated servers, and has a Secret in its
//! revisions.

use anyhow::{Result, ensure};
use fleet::ALLOCATED;
use serde_json::{Value, json};
use workload_sdk_testkit::{
    PodBehavior,
    simulation::{Report, RolloutCheck, Simulation, Step, World},
};

use super::troubles::troubles;
use crate::{simulation::timeline_lines, support};

const ARENA: &str = include_str!("../../../../examples/fleet/samples/arena.yaml");
const QUICK: u64 = 30;

fn arena() -> Simulation {
    let check = RolloutCheck::pool("Fleet", "arena").protect(|pod| pod.label(ALLOCATED).is_some());
    Simulation::new(fleet::manager)
        .apply(ARENA)
        .checks_rollout(check)
        .when_settled("the budget is as declared", |world| {
            let budget = world.get("PodDisruptionBudget", "arena");
            let least = budget.and_then(|budget| budget["spec"]["minAvailable"].as_u64());
            let fleet = world.get("Fleet", "arena").unwrap();
            let replicas = fleet["spec"]["replicas"].as_u64().unwrap();
            let most = fleet["spec"]["maxDisrupted"].as_u64();
            least == most.map(|most| replicas.saturating_sub(most))
        })
}

fn edit(name: &str, spec: fn(&mut World) -> Value) -> Step {
    Step::new(name, move |world| {
        let patch = json!({ "spec": spec(world) });
        world.patch("Fleet", "arena", patch)?;
        Ok(())
    })
}

fn play(simulation: Simulation) -> Result<Report> {
    let first = support::seed()?;
    let seeds = (0..support::cases(QUICK)?).map(|case| first.wrapping_add(case));
    let report = simulation.timeline_lines(timeline_lines()?).run(seeds)?;
    println!("{report}");
    Ok(report)
}

#[test]
fn limits_hold_and_no_match_is_ended_under_every_fault() -> Result<()> {
    let change_the_secret = Step::new("change the Secret", |world| {
        let patch = json!({ "stringData": { "key": world.number(1..=3).to_string() } });
        world.patch("Secret", "arena-licence", patch)?;
        Ok(())
    });
    let report = play(arena().steps([
        Step::scale("Fleet", "arena", 1..=5),
        Step::toggle_a_pods_label(ALLOCATED, "yes"),
        change_the_secret,
        edit(
            "pause or resume",
            |world| json!({ "paused": world.number(0..=2) == 0 }),
        ),
        edit(
            "change the budget",
            |world| json!({ "maxDisrupted": world.choose([None, Some(1), Some(2)]) }),
        ),
    ]))?;
    let evictions = report.writes("create", "pods/eviction");
    ensure!(
        report.schedules() < QUICK || evictions > report.schedules(),
        "too tame: {report}"
    );
    Ok(())
}

#[test]
fn broken_release_takes_no_place_from_the_good_one() -> Result<()> {
    let simulation = arena()
        .first_steps([Step::release("Fleet", "arena", PodBehavior::Unready)])
        .steps(troubles())
        .steps([Step::toggle_a_pods_label(ALLOCATED, "yes")])
        .last_steps([Step::scale("Fleet", "arena", 1..=8)]);
    let report = play(simulation)?;
    let is_tame = report.stuck_rollouts() < report.schedules();
    ensure!(report.schedules() < QUICK || !is_tame, "too tame: {report}");
    Ok(())
}

#[test]
fn deleted_key_is_put_back_although_nothing_wakes_the_fleet() -> Result<()> {
    const KEY: &str = "workload-sdk-revision-key";
    let mut run = arena().start()?;
    run.settle()?;
    run.world().delete("Secret", KEY, &Default::default())?;
    run.advance(std::time::Duration::from_secs(400))?;
    run.restart()?;
    run.settle()?;
    assert_eq!(run.world().histories("Pod").len(), 3);
    Ok(())
}
