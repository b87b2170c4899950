//! The recipe "Running each key once".

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use k8s_openapi::{
    api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde::{Deserialize, Serialize};
use workload_sdk::{
    Action, Child, Context, Controller, Error, Manager, Options, PodView, Selector, State,
    kube::CustomResource,
    manifests,
    rollout::{Keys, Revision, Strategy},
    schemars,
};
use workload_sdk_testkit::{
    Cluster, PodBehavior, eventually,
    simulation::{Fault, Object, Simulation, Step, World},
};

const SHARD: &str = "shard";
const AT_ONCE: usize = 4;
const SAMPLE: &str = "
apiVersion: batch.example.com/v1
kind: ShardedJob
metadata: { name: sample }
spec:
  shards: 5
  selector: { matchLabels: { app: sample } }
  template:
    metadata: { labels: { app: sample } }
    spec: { restartPolicy: Never, containers: [{ name: main, image: busybox }] }
";

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "batch.example.com", version = "v1", kind = "ShardedJob")]
#[kube(namespaced, status = "ShardedJobStatus")]
#[kube(crates(kube_core = "workload_sdk::kube::core", schemars = "schemars"))]
struct ShardedJobSpec {
    shards: u16,
    selector: LabelSelector,
    template: PodTemplateSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct ShardedJobStatus {
    done: BTreeSet<u16>,
}

fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|job| Selector::try_from(&job.spec.selector))
        .stores_revisions();
    Manager::new("shardedjob")
        .crd::<ShardedJob>()
        .controller(controller)
}

async fn reconcile(job: Arc<ShardedJob>, cx: Context<ShardedJob>) -> Result<Action, Error> {
    let pods = cx.claim::<PodView>().await?;
    let stored = job.status.clone().unwrap_or_default();
    let mut status = stored.clone();
    let done = &mut status.done;
    done.extend(pods.all().iter().filter_map(succeeded_shard));

    // Until the stored status has a shard, its Pod is the only record of its success.
    let is_unrecorded = move |pod: &Child<PodView>| {
        succeeded_shard(pod).is_some_and(|shard| !stored.done.contains(&shard))
    };
    let protect = is_unrecorded.clone();
    let mut pods = pods.classified_by(move |pod| {
        if is_unrecorded(pod) {
            State::Active
        } else {
            pod.state()
        }
    });
    let left = (0..job.spec.shards).filter(|shard| !done.contains(shard));
    let keys = Keys::labelled(SHARD, left.take(AT_ONCE).map(|it| it.to_string()));
    let rolled = pods
        .keep_each(keys, Revision::of(&job.spec.template))
        .strategy(&Strategy::on_delete().into())
        .protect(protect)
        .await;
    cx.set_status(&status).await?;
    rolled.into_result().map(|_| Action::await_change())
}

fn succeeded_shard(pod: &Child<PodView>) -> Option<u16> {
    let shard = pod.label(SHARD)?.parse().ok()?;
    (pod.state() == State::Succeeded).then_some(shard)
}

/// `None` for a Pod that admission has taken out of the job.
fn shard_of(pod: &Object) -> Option<String> {
    let shard = pod.label(SHARD).filter(|it| it.parse::<u16>().is_ok())?;
    (pod.label("app") == Some("sample")).then(|| shard.to_owned())
}

fn no_succeeded_shard_runs(world: &World) -> bool {
    let versions = world.histories("Pod").into_iter().flatten();
    let succeeded = versions.filter(|pod| pod["status"]["phase"] == "Succeeded");
    let done = BTreeSet::from_iter(succeeded.filter_map(shard_of));
    let pods = world.pods();
    let mut running = pods
        .iter()
        .filter(|pod| pod.is_active())
        .filter_map(shard_of);
    running.all(|shard| !done.contains(&shard))
}

fn play(simulation: Simulation) -> Result<()> {
    let report = simulation
        .apply(SAMPLE.replace("shards: 5", "shards: 50"))
        .steps([
            Step::set_a_pods_behavior(PodBehavior::Succeeded),
            Step::delete_a_pod(),
        ])
        .always(
            "no shard that has succeeded runs again",
            no_succeeded_shard_runs,
        )
        .run(0..40)?;
    assert!(report.writes("delete", "pods") > 0);
    assert_eq!(report.faults(Fault::StorageRestore), 0);
    Ok(())
}

#[test]
fn succeeded_shard_never_runs_again() -> Result<()> {
    // These would undo a stored status, or commit a create for a shard that has since succeeded.
    let left_out = [
        Fault::StorageRestore,
        Fault::WriteAfterRestart,
        Fault::DuplicateCreate,
    ];
    play(Simulation::new(manager).without_faults(left_out))
}

/// This fails without `classify`.
#[test]
fn shard_that_succeeds_during_a_slow_write_never_runs_again() -> Result<()> {
    play(Simulation::new(manager).faults([Fault::Reordering]))
}

#[tokio::test]
async fn every_shard_is_recorded_and_its_pod_is_then_removed() -> Result<()> {
    let cluster = Cluster::builder()
        .crd(manifests::crd::<ShardedJob>())
        .start()
        .await?;
    let namespace = cluster.namespace("shards").await?;
    cluster
        .nodes()
        .set_namespace(&namespace, PodBehavior::Succeeded);
    tokio::spawn(manager().run(cluster.config(), Options::default(), std::future::pending()));
    let kubectl = |line: &str| cluster.kubectl(line.split(' ').chain(["-n", &namespace]));

    kubectl("apply -f -").stdin(SAMPLE).await?;
    let done = || kubectl("get shardedjob sample -o jsonpath={.status.done}").into_future();
    eventually("every shard is done", done)
        .is("[0,1,2,3,4]")
        .await?;
    let pods = || kubectl("get pods -o name").into_future();
    eventually("no Pod is left", pods).is("").await?;
    Ok(())
}
