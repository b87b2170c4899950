//! The referee finds each kind of fault. It is told of a stricter strategy than the controller has.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use workload_sdk_testkit::{
    PodBehavior,
    simulation::{Object, RolloutCheck, Run, Simulation, Step},
};

use super::with_crds;
use crate::rollouts::{deployment, flexible, rolling, template};

const KIND: &str = "MyDeployment";

/// A run in which four Pods of `v1` have just been given a broken template.
fn bad_release(actual: Value, claimed: Value) -> Result<Run> {
    let spec = move |_: &Object| json!({ "replicas": 4, "strategy": claimed });
    let simulation = Simulation::new(flexible)
        .apply(deployment(4, actual).to_string())
        .checks_rollout(RolloutCheck::pool(KIND, "web").spec(spec));
    let mut run = with_crds(simulation)?.start()?;
    run.settle()?;
    edit(&mut run, json!({ "template": template("broken") }))?;
    Ok(run)
}

fn edit(run: &mut Run, spec: Value) -> Result<()> {
    run.world().patch(KIND, "web", json!({ "spec": spec }))?;
    Ok(())
}

fn delete_pods(run: &mut Run, image: &str) -> Result<()> {
    for pod in run.world().pods() {
        if pod["spec"]["containers"][0]["image"] == image {
            run.world().delete("Pod", pod.name(), &Default::default())?;
        }
    }
    Ok(())
}

fn assert_fails(run: &mut Run, expected: &str) -> Result<()> {
    let error = run.settle().err().context("the run passes")?.to_string();
    assert!(error.contains(expected), "{error}");
    Ok(())
}

#[test]
fn too_large_a_surge_is_found() -> Result<()> {
    let mut run = bad_release(rolling(2, 0), rolling(1, 0))?;
    assert_fails(&mut run, "makes 6 Pods, and maxSurge allows 5")
}

#[test]
fn too_few_available_are_found() -> Result<()> {
    let mut run = bad_release(rolling(0, 2), rolling(0, 1))?;
    assert_fails(&mut run, "leaves 2 ready, and maxUnavailable asks for 3")
}

#[test]
fn lost_pods_that_come_back_broken_are_found() -> Result<()> {
    let mut run = bad_release(json!({ "type": "OnDelete" }), rolling(0, 1))?;
    run.settle()?;
    delete_pods(&mut run, "v1")?;
    assert_fails(&mut run, "0 Pods are left of the outdated revisions")
}

#[test]
fn place_that_an_old_revision_wins_back_is_found() -> Result<()> {
    let mut run = bad_release(rolling(0, 1), rolling(0, 1))?;
    run.settle()?;
    edit(
        &mut run,
        json!({ "strategy": { "rollingUpdate": { "partition": 4 } } }),
    )?;
    run.settle()?;
    delete_pods(&mut run, "broken")?;
    assert_fails(&mut run, "wins back a place")
}

#[test]
fn check_that_cannot_read_the_owner_says_what_to_do() -> Result<()> {
    for (check, expected) in [
        (
            RolloutCheck::pool(KIND, "wed"),
            "there is no such MyDeployment",
        ),
        (
            RolloutCheck::pool(KIND, "web").spec(|_| json!({})),
            "`RolloutCheck::spec`",
        ),
    ] {
        let simulation = Simulation::new(flexible).apply(deployment(1, rolling(1, 0)).to_string());
        let mut run = with_crds(simulation.checks_rollout(check))?.start()?;
        assert_fails(&mut run, expected)?;
    }
    Ok(())
}

#[test]
fn release_that_finds_no_template_fails() {
    let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "map" } });
    let release = Step::release("ConfigMap", "map", PodBehavior::Unready);
    let simulation = Simulation::new(myreplicaset::manager).apply(map.to_string());
    let error = simulation
        .steps([release])
        .run([0])
        .unwrap_err()
        .to_string();
    assert!(error.contains("has no spec.template"), "{error}");
}
