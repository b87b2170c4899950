//! The whole controller: under simulated faults, and on a real API server.

use serde_json::json;
use workload_sdk::BoxError;
use workload_sdk_testkit::PodBehavior;
use workload_sdk_testkit::simulation::{Fault, Simulation, Step};

use super::controller::manager;

const SAMPLE: &str = include_str!("../sample.yaml");

/// Each seed is one schedule of this step, among lagging watches, lost replies and restarts.
#[test]
fn each_index_succeeds_exactly_once() -> Result<(), BoxError> {
    let annotations = json!({ PodBehavior::KEY: "succeeded", PodBehavior::RUN_SECONDS_KEY: "20" });
    let pods_run_for_20_seconds = json!({
        "apiVersion": "ci.example.com/v1", "kind": "RunnerPool", "metadata": { "name": "sample" },
        "spec": { "template": { "metadata": { "annotations": annotations } } },
    });
    let delete_finished = Step::new("delete the finished Pods", |world| {
        for pod in world.pods().iter().filter(|pod| !pod.is_active()) {
            world.delete("Pod", pod.name(), &Default::default())?;
        }
        Ok(())
    });
    Simulation::new(manager)
        .apply(SAMPLE)
        .apply(pods_run_for_20_seconds.to_string())
        .faults([Fault::WatchLag, Fault::LostReply, Fault::Restart])
        .steps([delete_finished])
        .when_settled("five Pods have run, and are counted", |world| {
            let sample = world.get("RunnerPool", "sample").unwrap();
            assert_eq!(sample["status"]["completedIndexes"], "0-4");
            assert_eq!(world.histories("Pod").len(), 5);
        })
        .run(0..20)?;
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sample_completes() -> Result<(), BoxError> {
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
    let succeeded = || on_sample("get -o jsonpath={.items[0].status.succeeded}");

    cluster
        .nodes()
        .set_namespace(&namespace, PodBehavior::Succeeded);
    on_sample("apply").await?;
    eventually("all have succeeded", succeeded).is("5").await?;
    Ok(())
}
