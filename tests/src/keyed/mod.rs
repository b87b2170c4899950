//! Keyed children on the real API server, and the `workloads` example beside the built-in kinds.

mod bad_release;
mod claims;
mod daemon_set;
mod delivery;
mod differential;
mod options;
mod schema;
mod stateful_set;
mod workload;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};
use workload_sdk::{manifests, pod::PodFacts};
use workload_sdk_testkit::{Cluster, SharedCluster};

use crate::{
    examples::{install, kubectl},
    support::{Running, Scene, State},
};

/// A cluster of its own, because these tests add and taint nodes.
static CLUSTER: SharedCluster = SharedCluster::new(|| {
    Cluster::builder()
        .crd(manifests::crd::<workloads::MyDeployment>())
        .crd(manifests::crd::<workloads::MyStatefulSet>())
        .crd(manifests::crd::<workloads::MyDaemonSet>())
        .crd(manifests::crd::<workloads::MyJob>())
        .controllers([
            "daemonset",
            "deployment",
            "garbagecollector",
            "pvc-protection",
            "replicaset",
            "resourcequota",
            "statefulset",
        ])
        .controller_manager_arg("--kube-api-qps=200")
        .controller_manager_arg(COUNT_TERMINATING)
        .api_server_arg(COUNT_TERMINATING)
        // Nothing here needs it, and the long runs are bound by the API server's CPU.
        .api_server_arg("--enable-priority-and-fairness=false")
});

/// Gives a built-in Deployment its `status.terminatingReplicas`.
const COUNT_TERMINATING: &str = "--feature-gates=DeploymentReplicaSetTerminatingReplicas=true";

async fn scene(name: &str) -> Result<Scene> {
    Scene::on(CLUSTER.get().await?, name).await
}

/// Nodes that only one test's daemons select.
#[derive(Clone)]
struct NodePool {
    /// The value of their label `pool`.
    name: String,
    api: Api<Node>,
}

impl NodePool {
    async fn new(scene: &Scene, size: usize) -> Result<Self> {
        let pool = Self {
            name: scene.namespace.clone(),
            api: Api::all(scene.client.clone()),
        };
        for number in 0..size {
            let labels = [("pool", &*pool.name), ("number", &number.to_string())];
            let nodes = scene.cluster.nodes();
            nodes.add(&pool.node(number), labels).await?;
        }
        Ok(pool)
    }

    fn node(&self, number: usize) -> String {
        format!("{}-{number}", self.name)
    }

    /// Gives the node the one taint `reserved=yes` with this effect, or no taint.
    async fn taint(&self, number: usize, effect: Option<&str>) -> Result<()> {
        let taints = effect.map(|it| json!([{ "key": "reserved", "value": "yes", "effect": it }]));
        self.patch(number, json!({ "spec": { "taints": taints } }))
            .await
    }

    async fn patch(&self, number: usize, patch: Value) -> Result<()> {
        let (name, patch) = (self.node(number), Patch::Merge(patch));
        self.api.patch(&name, &Default::default(), &patch).await?;
        Ok(())
    }
}

fn image(pod: &Pod) -> &str {
    let spec = pod.spec.as_ref();
    spec.and_then(|it| it.containers[0].image.as_deref())
        .unwrap_or_default()
}

/// The number that ends a daemon's node's name, or else the Pod's own name.
fn key(pod: &Pod) -> String {
    let spec = json!(pod.spec);
    let required =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let node = required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str();
    let name = node.map_or(pod.name_any(), str::to_owned);
    name.rsplit('-').next().unwrap_or_default().to_owned()
}

fn is_active(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && pod.phase().state() == workload_sdk::State::Active
}

fn ready_count(state: &State) -> usize {
    let ready = state.iter().filter(|it| is_active(it) && it.is_ready());
    ready.count()
}

/// The most Pods that one key ever had, terminating ones included.
fn most_for_one_key(states: &[State]) -> usize {
    let most = |state: &State| {
        let keys: Vec<_> = state.iter().map(|it| key(it)).collect();
        let count = |key| keys.iter().filter(|it| *it == key).count();
        keys.iter().map(count).max()
    };
    states.iter().filter_map(most).max().unwrap_or(0)
}

/// What happened in order: `+2` when a Pod of key 2 came, `2` when it got ready, `-2` when it was gone.
fn story(states: &[State]) -> String {
    let mut words = Vec::new();
    for [before, after] in states.array_windows() {
        let find =
            |state: &State, pod: &Pod| state.iter().find(|it| it.uid() == pod.uid()).cloned();
        for pod in after {
            match find(before, pod) {
                None => words.push(format!("+{}", key(pod))),
                Some(earlier) if pod.is_ready() && !earlier.is_ready() => words.push(key(pod)),
                Some(_) => {}
            }
        }
        let gone = before.iter().filter(|pod| find(after, pod).is_none());
        words.extend(gone.map(|pod| format!("-{}", key(pod))));
    }
    words.join(" ")
}

#[tokio::test]
async fn samples_roll_out_under_the_shipped_account_with_one_pod_watch() -> Result<()> {
    let scene = scene("samples").await?;
    for sample in ["web", "db"] {
        install(&scene, "workloads", sample).await?;
    }
    let account = install(&scene, "workloads", "agent").await?;
    let controller = Running::start(workloads::manager(), account, scene.options());
    // Other tests add nodes of their own.
    let only_node_1 =
        r#"{"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":"node-1"}}}}}"#;
    let all = "mydeploy/web mysts/db myds/agent";
    kubectl(
        &scene,
        &format!("patch {all} --type=merge -p {only_node_1}"),
    )
    .await?;
    let states = || async {
        let each = "{.status.observedGeneration}:{.status.updatedReplicas}/{.status.replicas}\
                    {.status.conditions[?(@.type==\"Reconciling\")].type},";
        let get = format!("get {all} -o jsonpath={{range.items[*]}}{each}{{end}}");
        let args = get.split(' ').map(|it| it.replace("range.", "range ."));
        let args: Vec<_> = args.chain(["-n".into(), scene.namespace.clone()]).collect();
        scene.cluster.kubectl(args).await
    };
    workload_sdk_testkit::eventually("all three are rolled out", states)
        .is("2:4/4,2:3/3,2:1/1,")
        .await?;
    let caches = controller.registry.gather();
    let caches = caches
        .iter()
        .filter(|it| it.name() == "workload_cache_objects");
    let labels = caches
        .flat_map(|it| it.get_metric())
        .flat_map(|it| it.get_label());
    assert_eq!(labels.filter(|it| it.value() == "Pod").count(), 1);
    controller.stop().await
}
