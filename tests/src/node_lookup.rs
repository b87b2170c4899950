//! The ranking rules that read Nodes, and `scaleDownPolicy` as the API server validates it.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, Config, CustomResource, api::DynamicObject, client::ClientBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use workload_sdk::{
    Child, PodView, manifests,
    ranking::{self, Request, ScaleDownPolicy},
};
use workload_sdk_testkit::{Cluster, SharedCluster, eventually};

const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Herd", namespaced)]
#[serde(rename_all = "camelCase")]
struct HerdSpec {
    scale_down_policy: Option<ScaleDownPolicy>,
}

static CLUSTER: SharedCluster = SharedCluster::new(|| {
    Cluster::builder()
        .scheduler(false)
        .crd(manifests::crd::<Herd>())
        .node("a1", [(ZONE, "a")])
        .node("a2", [(ZONE, "a")])
        .node("b1", [(ZONE, "b")])
        .node("c1", [(ZONE, "c")])
});

/// Pods named `0`, `1` and so on, one for each of `nodes`.
fn pods_on(nodes: &[&str], labels: Value) -> Result<Vec<Child<PodView>>> {
    let pod = |(index, node): (usize, &&str)| {
        let pod: Pod = serde_json::from_value(json!({
            "metadata": {"name": index.to_string(), "uid": index.to_string(), "labels": labels},
            "spec": {"nodeName": node},
        }))?;
        Ok(Child::from_resource(&pod)?)
    };
    nodes.iter().enumerate().map(pod).collect()
}

/// The victims' names, joined by spaces.
async fn gone(
    client: &Client,
    policy: Value,
    pods: &[Child<PodView>],
    count: usize,
) -> Result<String> {
    let chain = serde_json::from_value::<ScaleDownPolicy>(policy)?.chain(client);
    let victims = ranking::choose(&chain, &Request::new(&(), pods, count)).await?;
    let names: Vec<_> = victims.iter().map(|victim| victim.child().name()).collect();
    Ok(names.join(" "))
}

fn by_zone() -> Value {
    json!({"rules": [{"type": "Spread", "topologyKey": ZONE}]})
}

/// A client, and the paths that it has asked for.
fn recording(config: Config) -> Result<(Client, Arc<Mutex<Vec<String>>>)> {
    let paths = Arc::new(Mutex::new(Vec::new()));
    let seen = paths.clone();
    let record = tower::util::MapRequestLayer::new(move |request: http::Request<_>| {
        seen.lock().unwrap().push(request.uri().path().to_owned());
        request
    });
    let client = ClientBuilder::try_from(config)?.with_layer(&record).build();
    Ok((client, paths))
}

#[tokio::test]
async fn spreading_leaves_one_pod_in_each_zone_with_one_list_for_each_rule() -> Result<()> {
    let (client, paths) = recording(CLUSTER.get().await?.config())?;
    let pods = pods_on(&["c1", "b1", "b1", "a1", "a2", "a2"], json!({}))?;
    let rules = json!([{"type": "CordonedFirst"}, {"type": "Spread", "topologyKey": ZONE}]);
    let victims = gone(&client, json!({"rules": rules}), &pods, 3).await?;
    assert_eq!(victims, "4 1 3");
    assert_eq!(*paths.lock().unwrap(), ["/api/v1/nodes"; 2]);
    Ok(())
}

#[tokio::test]
async fn many_nodes_take_no_more_requests_than_few() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let names: Vec<_> = (0..120).map(|number| format!("many-{number}")).collect();
    // The last Node does not exist. One is cordoned, and two share a zone.
    for (number, name) in names[..119].iter().enumerate() {
        let zone = if number == 71 { "many-70" } else { name };
        let node = json!({
            "metadata": {"name": name, "labels": {ZONE: zone}},
            "spec": {"unschedulable": number == 50},
        });
        Api::<Node>::all(cluster.client()?)
            .create(&Default::default(), &serde_json::from_value(node)?)
            .await?;
    }
    let pods = pods_on(&Vec::from_iter(names.iter().map(String::as_str)), json!({}))?;
    let rules = json!([{"type": "CordonedFirst"}, {"type": "Spread", "topologyKey": ZONE}]);
    let policy = json!({"rules": rules});

    let (client, paths) = recording(cluster.config())?;
    assert_eq!(gone(&client, policy.clone(), &pods, 2).await?, "50 70");
    assert_eq!(*paths.lock().unwrap(), ["/api/v1/nodes"; 2]);
    Ok(())
}

/// For the service account `ranker` of this namespace.
async fn allow_only_list_on_nodes(cluster: &Cluster, namespace: &str) -> Result<()> {
    let account = format!("--serviceaccount={namespace}:ranker");
    let role = ["clusterrole", namespace, "--verb=list", "--resource=nodes"];
    let of_role = format!("--clusterrole={namespace}");
    for object in [role, ["clusterrolebinding", namespace, &of_role, &account]] {
        cluster
            .kubectl(["create"].into_iter().chain(object))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn cordoned_node_goes_first_and_names_of_no_node_are_harmless() -> Result<()> {
    let client = CLUSTER.get().await?.client()?;
    let node = json!({"metadata": {"name": "drained"}, "spec": {"unschedulable": true}});
    Api::<Node>::all(client.clone())
        .create(&Default::default(), &serde_json::from_value(node)?)
        .await?;
    let odd = ["drained?x=1", "drained#", "drained/status", ".."];
    let nodes = [&odd[..], &["missing", "a1", "drained"]].concat();
    let pods = pods_on(&nodes, json!({}))?;
    let mut policy = json!({"rules": [{"type": "CordonedFirst"}]});
    assert_eq!(gone(&client, policy.clone(), &pods, 2).await?, "6 0");
    policy["deleteFirst"] = json!(["5"]);
    assert_eq!(gone(&client, policy, &pods, 2).await?, "5 6");
    Ok(())
}

#[tokio::test]
async fn list_on_nodes_is_needed_only_when_a_node_must_be_read() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let namespace = cluster.namespace("no-rights").await?;
    let client = cluster
        .service_account(&namespace, "ranker")
        .await?
        .client()?;
    let nodes = ["b1", "a1", "a2"];
    let bare = pods_on(&nodes, json!({}))?;
    let labelled = pods_on(&nodes, json!({ZONE: "own"}))?;

    assert_eq!(gone(&client, json!({}), &bare, 1).await?, "0");
    assert_eq!(gone(&client, by_zone(), &labelled, 1).await?, "0");
    let error = gone(&client, by_zone(), &bare, 1).await.unwrap_err();
    assert!(
        error.to_string().contains(r#""list" on "nodes""#),
        "{error}"
    );

    allow_only_list_on_nodes(cluster, &namespace).await?;
    eventually("the role takes effect", || async {
        gone(&client, by_zone(), &bare, 1).await
    })
    .is("1")
    .await?;
    Ok(())
}

#[tokio::test]
async fn api_server_refuses_a_bad_policy_and_names_the_field() -> Result<()> {
    let cluster = CLUSTER.get().await?;
    let (client, namespace) = (cluster.client()?, cluster.namespace("policy").await?);
    let kind = kube::api::ApiResource::erase::<Herd>(&());
    let herds = Api::namespaced_with(client.clone(), &namespace, &kind);
    let create = async |policy: Value| {
        let herd = DynamicObject::new("herd", &kind);
        let herd = herd.data(json!({"spec": {"scaleDownPolicy": policy}}));
        herds.create(&Default::default(), &herd).await
    };
    let oldest = json!({"type": "OldestFirst"});
    for (rules, field) in [
        (json!([{"type": "Random"}]), "rules[0].type"),
        (json!([{"type": "Spread"}]), "rules[0].topologyKey"),
        (
            json!([{"type": "Spread", "topologyKey": "a b"}]),
            "rules[0].topologyKey",
        ),
        (
            json!([{"type": "PackNodes", "topologyKey": ZONE}]),
            "rules[0].topologyKey",
        ),
        (
            json!([{"type": "OldestFirst", "countOtherPods": true}]),
            "rules[0].countOtherPods",
        ),
        (json!(vec![&oldest; 9]), "rules: Too many"),
    ] {
        let error = create(json!({"rules": rules})).await.unwrap_err();
        assert!(error.to_string().contains(field), "{error}");
    }

    let policy = json!({"deleteFirst": ["x"], "rules": [
        {"type": "CordonedFirst"}, {"type": "Spread", "topologyKey": ZONE},
        {"type": "PackNodes", "countOtherPods": true}, oldest, {"type": "NewestFirst"},
    ]});
    let stored = create(policy.clone()).await?.data["spec"]["scaleDownPolicy"].take();
    assert_eq!(stored, policy);
    let chain = serde_json::from_value::<ScaleDownPolicy>(stored)?.chain::<(), PodView>(&client);
    assert_eq!(
        chain.rules().collect::<Vec<_>>().join(" "),
        "named unscheduled phase unready deletion-cost cordoned spread pack-nodes oldest newest \
         crowded-node recently-ready restarts recently-created"
    );
    Ok(())
}

#[tokio::test]
async fn rule_from_a_newer_crd_decodes_and_stops_only_the_ranking() -> Result<()> {
    let client = CLUSTER.get().await?.client()?;
    let policy = json!({"rules": [{"type": "Cheapest", "currency": "EUR"}]});
    let pods = pods_on(&["a1", "a2"], json!({}))?;
    assert_eq!(gone(&client, policy.clone(), &pods, 0).await?, "");
    let error = gone(&client, policy, &pods, 1).await.unwrap_err();
    assert!(
        error.to_string().contains("\"Cheapest\"; upgrade"),
        "{error}"
    );
    Ok(())
}
