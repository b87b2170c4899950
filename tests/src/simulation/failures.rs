//! Controllers that are wrong on purpose, and what the simulation says about them.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::Patch};
use myreplicaset::MyReplicaSet;
use serde_json::json;
use workload_sdk::{Action, BoxError, Context, Controller, Manager, PodView, pod::from_template};
use workload_sdk_testkit::simulation::{Fault, Simulation, Step};

use super::SET_CRD;
use crate::support::set;

type Set = Arc<MyReplicaSet>;
type Cx = Context<MyReplicaSet>;
type Outcome = Result<Action, BoxError>;

fn simulate<F>(reconcile: fn(Set, Cx) -> F) -> Simulation
where
    F: Future<Output = Outcome> + Send + 'static,
{
    let controller = move || Controller::new(reconcile).owns::<PodView>();
    Simulation::new(move || Manager::new("wrong").controller(controller()))
        .apply(SET_CRD)
        .apply(set("web", 3).to_string())
}

fn failure_to_settle(simulation: Simulation) -> String {
    simulation
        .start()
        .unwrap()
        .settle()
        .unwrap_err()
        .to_string()
}

/// Counts from the cache and creates through a plain client, so it acts twice on a stale cache.
async fn naive(set: Set, cx: Cx) -> Outcome {
    let mut pod = from_template(&set.spec.template);
    pod.metadata.generate_name = Some("web-".into());
    let owner = kube::Resource::controller_owner_ref(&*set, &());
    pod.owner_references_mut().extend(owner);
    if cx.list::<PodView>()?.len() < set.spec.replicas as usize {
        Api::<Pod>::default_namespaced(cx.client())
            .create(&Default::default(), &pod)
            .await?;
    }
    Ok(Action::await_change())
}

#[test]
fn broken_invariant_gives_the_seed_and_a_timeline_that_replays() {
    let simulation = simulate(naive)
        .faults([Fault::LateCommit])
        .timeline_lines(25)
        .always("at most 3 Pods", |world| world.pods().len() <= 3);
    let error = simulation.run(0..200).unwrap_err().to_string();
    let (seed, rest) = error
        .strip_prefix("seed ")
        .unwrap()
        .split_once(": ")
        .unwrap();
    assert!(
        rest.starts_with("the invariant \"at most 3 Pods\" failed\n"),
        "{error}"
    );
    assert!(rest.contains("controller  creates Pod web-"), "{error}");
    assert!(rest.ends_with(&format!("`.run([{seed}])`.")), "{error}");
    assert!(error.lines().count() <= 30, "{error}");

    let replay = simulation.run([seed.parse().unwrap()]).unwrap_err();
    assert_eq!(replay.to_string(), error);
}

#[test]
fn only_the_selected_faults_strike() {
    let steps = [
        Step::scale("MyReplicaSet", "web", 0..=6),
        Step::delete_a_pod(),
    ];
    let simulation = simulate(naive).steps(steps).faults([Fault::Refusal]);
    let report = simulation.run(0..20).unwrap();
    let struck = Fault::ALL.iter().filter(|fault| report.faults(**fault) > 0);
    assert_eq!(struck.collect::<Vec<_>>(), [&Fault::Refusal]);
    assert_eq!(report.schedules(), 20);
    assert!(report.writes("create", "pods") >= 60, "{report}");
    assert!(simulation.run(0..0).is_err());
}

#[test]
fn always_is_suspended_from_a_restore_until_the_controller_settles() {
    let simulation = || simulate(naive).faults([Fault::StorageRestore]);
    let checks = simulation().always("not suspended", |world| !world.guarantees_suspended());
    assert!(checks.run(0..30).unwrap().faults(Fault::StorageRestore) > 0);

    let checks = simulation().when_settled("not suspended", |world| !world.guarantees_suspended());
    let error = checks.run(0..30).unwrap_err().to_string();
    assert!(error.contains("\"not suspended\" failed"), "{error}");
}

#[test]
fn controller_that_keeps_writing_never_settles() {
    let error = failure_to_settle(simulate(|_, cx| async move {
        let sets = Api::<MyReplicaSet>::default_namespaced(cx.client());
        sets.patch("web", &Default::default(), &Patch::Merge(json!({})))
            .await?;
        Ok(Action::requeue(Duration::from_secs(60)))
    }));
    assert!(
        error.starts_with("the controller does not settle"),
        "{error}"
    );
    assert!(
        error.contains("patch myreplicasets web changes nothing"),
        "{error}"
    );
}

#[test]
fn reconcilers_panic_fails_the_run() {
    let error = failure_to_settle(simulate(|_, _| async { panic!("on purpose") }));
    assert!(error.starts_with("a reconciler panicked"), "{error}");
}

#[test]
fn managers_exit_fails_the_run() {
    let manager =
        || Manager::new("wrong").leader_task("poll", |_| async { Err("on purpose".into()) });
    let error = failure_to_settle(Simulation::new(manager));
    assert!(
        error.starts_with("the manager exited") && error.contains("on purpose"),
        "{error}"
    );
}

#[test]
fn request_that_is_not_modelled_fails_the_run_even_if_its_error_is_ignored() {
    let error = failure_to_settle(simulate(|_, cx| async move {
        let _ = cx.client().apiserver_version().await;
        Ok(Action::await_change())
    }));
    assert!(
        error.contains("does not model the path /version"),
        "{error}"
    );
}

#[test]
fn failed_step_and_panicking_check_are_named() {
    let step = Step::new("scale", |world| {
        Ok(world.patch("MyReplicaSet", "other", json!({})).map(drop)?)
    });
    let error = simulate(naive)
        .steps([step])
        .run([0])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("the step \"scale\" failed: cannot patch myreplicasets other: 404"),
        "{error}"
    );

    let error = failure_to_settle(
        simulate(naive).when_settled("typo", |world| world.list("pod").is_empty()),
    );
    assert!(
        error.contains("\"typo\" failed: the simulation knows no kind \"pod\""),
        "{error}"
    );
}

#[test]
fn request_that_the_roles_do_not_allow_fails_the_run() {
    let error = failure_to_settle(simulate(|_, cx| async move {
        Api::<k8s_openapi::api::core::v1::Secret>::default_namespaced(cx.client())
            .get_opt("password")
            .await?;
        Ok(Action::await_change())
    }));
    assert!(error.contains("do not allow `get` on secrets"), "{error}");
}
