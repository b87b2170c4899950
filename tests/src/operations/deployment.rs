//! The shipped manifests and roles, on a cluster that enforces all it can.

use anyhow::{Context, Result};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{Api, api::ListParams};
use myreplicaset::MyReplicaSet;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};
use workload_sdk::manifests;
use workload_sdk_testkit::{Cluster, Process, SharedCluster, eventually};

use super::{known_scenario, replica::Replica, shipped};
use crate::support::{Scene, pod, set};

const NAME: &str = "myreplicaset";
const SYSTEM: &str = "myreplicaset-system";
const DEPLOY: &str = "examples/myreplicaset/deploy";

static STRICT: SharedCluster = SharedCluster::new(|| {
    Cluster::builder()
        .crd(manifests::crd::<MyReplicaSet>())
        .api_server_arg("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
        .controllers([
            "garbagecollector",
            "deployment",
            "replicaset",
            "horizontalpodautoscaling",
        ])
        .controller_manager_arg("--horizontal-pod-autoscaler-sync-period=1s")
});

/// The shipped controller watches every namespace, so the tests here take turns.
async fn strict() -> Result<(&'static Cluster, MutexGuard<'static, ()>)> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    Ok((STRICT.get().await?, turn))
}

async fn install(cluster: &Cluster) -> Result<Deployment> {
    let folder = shipped(DEPLOY).display().to_string();
    cluster.kubectl(["apply", "-k", &folder]).await?;
    let deployments = Api::namespaced(cluster.client()?, SYSTEM);
    Ok(deployments.get(NAME).await?)
}

/// Runs the program as the Deployment would: with its arguments, as its service account.
async fn run_as_shipped(cluster: &Cluster) -> Result<Replica> {
    let template = install(cluster).await?.spec.template;
    let spec = template.spec.context("no Pod spec")?;
    let account = spec.service_account_name.context("no service account")?;
    let access = cluster.service_account(SYSTEM, &account).await?;
    let mut command = Replica::program(access.kubeconfig());
    command.args(spec.containers[0].args.iter().flatten());
    // In a Pod this is the default.
    command.args(["--leader-elect-resource-namespace", SYSTEM]);
    // The test reads the metrics without a token.
    command.arg("--metrics-secure=false");
    granted(cluster, SYSTEM, "create", "leases").await?;
    granted(cluster, SYSTEM, "list", "pods").await?;
    let replica = Replica::spawn(&mut command)?;
    replica.ready().await?;
    Ok(replica)
}

/// Waits until the authorizer has seen a new role and its binding.
async fn granted(cluster: &Cluster, namespace: &str, verb: &str, resource: &str) -> Result<()> {
    let user = format!("--as=system:serviceaccount:{namespace}:{NAME}");
    let args = ["auth", "can-i", verb, resource, "-n", namespace, &user];
    eventually("the role", || cluster.kubectl(args).into_future())
        .is("yes\n")
        .await?;
    Ok(())
}

#[tokio::test]
async fn manifests_apply_and_their_pods_pass_restricted_pod_security() -> Result<()> {
    let (cluster, _turn) = strict().await?;
    install(cluster).await?;
    let deployments = Api::<Deployment>::namespaced(cluster.client()?, SYSTEM);
    eventually("two replicas", || deployments.get(NAME))
        .satisfies(|it| it.status.as_ref().and_then(|it| it.ready_replicas) == Some(2))
        .await?;
    let pods = Api::<Pod>::namespaced(cluster.client()?, SYSTEM);
    let plain = serde_json::from_value(pod("plain", "plain"))?;
    cluster.service_account(SYSTEM, "default").await?;
    let refusal = pods.create(&Default::default(), &plain).await.unwrap_err();
    assert!(refusal.to_string().contains("restricted"), "{refusal}");

    // From the ServiceMonitor to the Service, and on to the Pods' port.
    let args = ["get", "service", NAME, "-n", SYSTEM, "-o", "json"];
    let service: Value = serde_json::from_str(&cluster.kubectl(args).await?)?;
    let folder = shipped(DEPLOY).join("monitoring").display().to_string();
    let monitoring = cluster.kubectl(["kustomize", &folder]).await?;
    let documents: Vec<Value> = serde_saphyr::from_multiple(&monitoring)?;
    let monitor = documents.iter().find(|it| it["kind"] == "ServiceMonitor");
    let monitor = monitor.context("no ServiceMonitor")?;
    assert_eq!(monitor["metadata"]["namespace"], SYSTEM);
    let (monitor, port) = (&monitor["spec"], &service["spec"]["ports"][0]);
    assert_eq!(
        monitor["selector"]["matchLabels"],
        service["metadata"]["labels"]
    );
    assert_eq!(monitor["endpoints"][0]["port"], port["name"]);
    let pod = json!(pods.list(&ListParams::default()).await?.items[0]);
    for (key, value) in service["spec"]["selector"].as_object().unwrap() {
        assert_eq!(&pod["metadata"]["labels"][key], value);
    }
    let served = &pod["spec"]["containers"][0]["ports"][0];
    assert_eq!(served["name"], port["targetPort"]);
    Ok(())
}

#[tokio::test]
async fn autoscaler_resizes_a_set_to_its_bounds() -> Result<()> {
    let (cluster, _turn) = strict().await?;
    let scene = Scene::on(cluster, "hpa").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 1)).await?;
    scene.ready("web", 1).await?;

    for (min, max, expected) in [(4, 6, 4), (1, 2, 2)] {
        let target = json!({
            "apiVersion": "apps.example.com/v1", "kind": "MyReplicaSet", "name": "web",
        });
        let autoscaler = json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": { "name": "web", "namespace": scene.namespace },
            "spec": { "scaleTargetRef": target, "minReplicas": min, "maxReplicas": max },
        });
        let apply = cluster.kubectl(["apply", "-f", "-"]);
        apply.stdin(autoscaler.to_string()).await?;
        scene.ready("web", expected).await?;
    }
    Ok(())
}

#[tokio::test]
async fn one_namespace_needs_only_a_role() -> Result<()> {
    let (cluster, _turn) = strict().await?;
    let scene = Scene::on(cluster, "role").await?;
    let access = cluster.service_account(&scene.namespace, NAME).await?;
    let mut command = Replica::program(access.kubeconfig());
    let rbac = Process::spawn(command.args(["rbac", "--namespace", &scene.namespace]))?;
    assert!(rbac.wait().await?.success(), "{}", rbac.stderr());
    let yaml = rbac.stdout();
    let namespaced = yaml.split("---\n").filter(|it| !it.contains("ClusterRole"));
    let apply = cluster.kubectl(["apply", "-f", "-"]);
    apply
        .stdin(Vec::from_iter(namespaced).join("---\n"))
        .await?;
    granted(cluster, &scene.namespace, "create", "leases").await?;

    let mut command = Replica::command(&scene, access.kubeconfig());
    let replica = Replica::spawn(command.arg("--leader-elect"))?;
    replica.ready().await?;
    known_scenario(&scene).await?;
    assert!(!replica.scrape().await?.contains(r#"code="403""#));
    let log = replica.stop().await?;
    assert!(log.contains("gave up the lease"), "{log}");

    // The admission plugin is on: the account cannot block the deletion of any other kind.
    let mut foreign = pod("foreign", "foreign");
    foreign["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "a", "blockOwnerDeletion": true,
    }]);
    let create = access.kubectl(["create", "-n", &scene.namespace, "-f", "-"]);
    let refusal = create.stdin(foreign.to_string()).await.unwrap_err();
    assert!(refusal.to_string().contains("finalizers"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn walk_through_passes_under_the_shipped_service_account() -> Result<()> {
    let (cluster, _turn) = strict().await?;
    let replica = run_as_shipped(cluster).await?;
    let namespace = cluster.namespace("shipped").await?;
    xtask::walkthrough::play(cluster, &namespace, &mut Vec::new()).await?;
    assert!(!replica.scrape().await?.contains(r#"code="403""#));
    replica.stop().await.map(drop)
}
