//! The whole controller: under simulated faults, and on a real API server.

use workload_sdk::BoxError;
use workload_sdk_testkit::simulation::{Fault, Simulation, Step, World};

use super::controller::manager;

const SAMPLE: &str = include_str!("../sample.yaml");

fn active_pods(world: &World) -> usize {
    world.pods().iter().filter(|pod| pod.is_active()).count()
}

/// Each seed is one schedule of these steps, among lagging watches, lost replies and restarts.
#[test]
fn faults_cause_no_surplus_and_the_count_is_reached() -> Result<(), BoxError> {
    let scale = Step::scale("RunnerPool", "sample", 0..=5);
    Simulation::new(manager)
        .apply(SAMPLE)
        // A Pod whose labels admission has changed exists beside the others until it is removed.
        .without_faults([Fault::AlteredCreate])
        .steps([scale, Step::delete_a_pod()])
        .always("at most 5 Pods", |world| active_pods(world) <= 5)
        .when_settled("the count is exact", |world| {
            let sample = world.get("RunnerPool", "sample").unwrap();
            assert_eq!(sample["spec"]["replicas"], active_pods(world));
        })
        .run(0..20)?;
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sample_gets_its_pods_and_can_be_scaled() -> Result<(), BoxError> {
    use std::time::Duration;

    use workload_sdk::{Options, manifests};
    use workload_sdk_testkit::{Cluster, eventually};

    let crd = manifests::crd::<super::api::RunnerPool>();
    let cluster = Cluster::builder().crd(crd).start().await?;
    let namespace = cluster.namespace("sample").await?;

    // The controller gets only the roles that it generates, so a missing permission fails the test.
    let roles = manager().rbac_yaml(&namespace, &Options::default())?;
    cluster.kubectl(["apply", "-f", "-"]).stdin(roles).await?;
    let account = cluster.service_account(&namespace, "runnerpool").await?;
    // With the default period, the manager would wait 3 s for an earlier leader to show itself.
    let options = Options::default().retry_period(Duration::from_millis(200));
    let running = manager().run(account.config(), options, std::future::pending());
    tokio::spawn(async { running.await.expect("the controller has stopped") });
    let on_sample = |command: &str| {
        let words = command.split(' ').chain(["-f", "-", "-n", &namespace]);
        cluster.kubectl(words).stdin(SAMPLE).into_future()
    };
    let ready = || on_sample("get -o jsonpath={.items[0].status.readyReplicas}");

    on_sample("apply").await?;
    eventually("three Pods are ready", ready).is("3").await?;
    on_sample("scale --replicas=1").await?;
    eventually("one Pod is left", ready).is("1").await?;
    Ok(())
}
