//! What the API server accepts and refuses under the generated CRDs, through real `kubectl`.

use anyhow::{Result, bail, ensure};
use k8s_openapi::{
    api::core::v1::PersistentVolumeClaimTemplate, apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{Api, CustomResource, api::PostParams};
use myreplicaset::MyReplicaSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use workload_sdk::{Manager, Selector, manifests::rules};
use workload_sdk_testkit::{Cluster, Kubectl, eventually};

use crate::support;

const SAMPLE: &str = include_str!("../../examples/myreplicaset/samples/frontend.yaml");
const REALISTIC: &str = include_str!("../fixtures/replicaset.yaml");

/// A namespace of the shared cluster. No controller runs in it.
struct Namespace {
    cluster: &'static Cluster,
    name: String,
}

impl Namespace {
    async fn new() -> Result<Self> {
        let cluster = support::cluster().await?;
        let name = cluster.namespace("validation").await?;
        Ok(Self { cluster, name })
    }

    fn kubectl(&self, command: &str) -> Kubectl {
        let args = command.split(' ').chain(["-n", &self.name]);
        self.cluster.kubectl(args)
    }

    fn apply(&self, manifest: impl ToString) -> Kubectl {
        self.kubectl("apply -f -").stdin(manifest.to_string())
    }

    fn dry_run(&self, manifest: impl ToString) -> Kubectl {
        self.kubectl("apply --dry-run=server -o json -f -")
            .stdin(manifest.to_string())
    }
}

async fn refused(command: Kubectl, naming: &str) -> Result<()> {
    match command.await {
        Ok(_) => bail!("accepted, where a refusal with {naming:?} was expected"),
        Err(error) => ensure!(error.to_string().contains(naming), "no {naming:?}: {error}"),
    }
    Ok(())
}

/// A valid set with each field, given as a path under `spec`, set to its value.
fn set_with<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let mut set = json!({
        "apiVersion": "apps.example.com/v1",
        "kind": "MyReplicaSet",
        "metadata": { "name": "web" },
        "spec": {
            "selector": { "matchLabels": { "tier": "web" } },
            "template": {
                "metadata": { "labels": { "tier": "web" } },
                "spec": { "containers": [{ "name": "web", "image": "nginx" }] },
            },
        },
    });
    for (path, value) in fields {
        let field = path.split('.');
        *field.fold(&mut set["spec"], |parent, name| &mut parent[name]) = value;
    }
    set
}

fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!([{ "key": key, "operator": operator, "values": values }])
}

#[tokio::test]
async fn each_refusal_names_its_field() -> Result<()> {
    let namespace = Namespace::new().await?;
    for (field, value) in [
        ("replicas", json!(-1)),
        ("replicas", json!(1_u64 << 31)),
        ("minReadySeconds", json!(-1)),
        ("selector", json!(null)),
        ("selector", json!({})),
        ("selector", json!({ "matchLabels": {} })),
        ("selector.matchLabels", json!({ "a b": "web" })),
        ("selector.matchLabels.tier", json!("a,b")),
        ("template.metadata.labels", json!({ "tier": "db" })),
        ("template.metadata.labels", json!(null)),
        ("template.spec.restartPolicy", json!("Never")),
        ("template.spec.activeDeadlineSeconds", json!(60)),
        ("template.spec.ephemeralContainers", json!([{"name": "a"}])),
    ] {
        let command = namespace.dry_run(set_with([(field, value)]));
        refused(command, &format!("spec.{field}: ")).await?;
    }
    for (expressions, field) in [
        (expression("a/b/c", "DoesNotExist", &[]), "key"),
        (expression("tier", "Gt", &["1"]), "operator"),
        (expression("tier", "NotIn", &[]), "values"),
        (expression("tier", "Exists", &["web"]), "values"),
        (expression("tier", "NotIn", &["-"]), "values[0]"),
    ] {
        let command = namespace.dry_run(set_with([("selector.matchExpressions", expressions)]));
        let field = format!("spec.selector.matchExpressions[0].{field}: ");
        refused(command, &field).await?;
    }
    Ok(())
}

#[tokio::test]
async fn selector_cannot_change_but_the_template_can() -> Result<()> {
    let namespace = Namespace::new().await?;
    namespace.apply(SAMPLE).await?;
    namespace.apply(SAMPLE.replace("1.14.2", "1.27")).await?;
    let relabelled = || namespace.apply(SAMPLE.replace("tier: frontend", "tier: web"));
    refused(relabelled(), "spec.selector: ").await?;
    refused(relabelled(), "field is immutable").await
}

#[tokio::test]
async fn empty_null_and_missing_selector_fields_are_the_same() -> Result<()> {
    let namespace = Namespace::new().await?;
    let write = |verb: &str, labels: Value, operator: &str, values: Value| {
        let expressions = json!([{ "key": "tier", "operator": operator, "values": values }]);
        let selector = json!({ "matchLabels": labels, "matchExpressions": expressions });
        let set = set_with([("selector", selector)]).to_string();
        namespace.kubectl(&format!("{verb} -f -")).stdin(set)
    };
    write("create", json!(null), "Exists", json!(null)).await?;
    write("replace", json!({}), "Exists", json!([])).await?;
    let narrowed = write("replace", json!({}), "In", json!(["web"]));
    refused(narrowed, "field is immutable").await
}

#[tokio::test]
async fn template_is_accepted_exactly_when_the_selector_matches_it() -> Result<()> {
    let namespace = Namespace::new().await?;
    let sets = Api::<MyReplicaSet>::namespaced(namespace.cluster.client()?, &namespace.name);
    let dry_run = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    for expressions in [
        expression("tier", "In", &["web", ""]),
        expression("tier", "NotIn", &["web"]),
        expression("tier", "Exists", &[]),
        expression("tier", "DoesNotExist", &[]),
    ] {
        for metadata in [
            json!(null),
            json!({}),
            json!({ "labels": { "other": "web" } }),
            json!({ "labels": { "tier": "" } }),
            json!({ "labels": { "tier": "web" } }),
            json!({ "labels": { "tier": "db" } }),
        ] {
            let set: MyReplicaSet = serde_json::from_value(set_with([
                ("selector", json!({ "matchExpressions": expressions })),
                ("template.metadata", metadata.clone()),
            ]))?;
            let labels = set.spec.template.metadata.clone().and_then(|it| it.labels);
            let selector = Selector::try_from(&set.spec.selector)?;
            let answer = sets.create(&dry_run, &set).await.map(drop);
            if selector.matches(&labels.unwrap_or_default()) {
                ensure!(answer.is_ok(), "{selector} on {metadata}: {answer:?}");
            } else {
                let mismatch = format!("{answer:?}").contains("does not match template `labels`");
                ensure!(mismatch, "{selector} on {metadata}: {answer:?}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn selector_at_every_limit_is_accepted_and_one_past_is_refused() -> Result<()> {
    let namespace = Namespace::new().await?;
    let words = |count| (0..count).map(|index| format!("{index:063}"));
    let labels = |count| -> Map<_, _> { words(count).map(|it| (it.clone(), it.into())).collect() };
    let expressions = |count, values| -> Value {
        let values: Vec<_> = words(values).collect();
        let expression = |key| json!({ "key": key, "operator": "In", "values": values });
        words(count).map(expression).collect()
    };
    let create = |pairs, count, values, template| {
        let set = set_with([
            ("selector.matchLabels", labels(pairs).into()),
            ("selector.matchExpressions", expressions(count, values)),
            ("template.metadata.labels", labels(template).into()),
        ]);
        namespace
            .kubectl("create --dry-run=server -f -")
            .stdin(set.to_string())
    };
    create(64, 64, 256, 256).await?;
    refused(create(65, 1, 1, 65), "selector.matchLabels: Too many").await?;
    refused(create(1, 65, 65, 65), "matchExpressions: Too many").await?;
    refused(create(1, 1, 257, 1), "[0].values: Too many").await?;
    refused(create(1, 1, 1, 257), "metadata.labels: Too many").await
}

#[tokio::test]
async fn quantities_are_taken_as_people_write_them() -> Result<()> {
    let namespace = Namespace::new().await?;
    let with_cpu = |cpu: &str| {
        let resources = format!("          resources: {{limits: {{cpu: {cpu}}}}}\n");
        namespace.dry_run(format!("{SAMPLE}{resources}"))
    };
    for (written, read) in [
        ("0.5", "0.5"),
        ("1", "1"),
        ("500m", "500m"),
        ("'.5'", ".5"),
        ("1.5Gi", "1.5Gi"),
        ("'12e6'", "12e6"),
    ] {
        let set: MyReplicaSet = serde_json::from_str(&with_cpu(written).await?)?;
        let container = &json!(set.spec.template)["spec"]["containers"][0];
        assert_eq!(container["resources"]["limits"]["cpu"], read);
    }
    for garbage in ["lots", "1GB", "'0,5'", "''", "' '", "true", "[1]", "{}"] {
        refused(with_cpu(garbage), "containers[0].resources.limits.cpu").await?;
    }
    Ok(())
}

#[tokio::test]
async fn replicaset_manifests_apply_with_only_api_version_and_kind_changed() -> Result<()> {
    let namespace = Namespace::new().await?;
    let convert = |manifest: &str| {
        manifest
            .replace("apiVersion: apps/v1", "apiVersion: apps.example.com/v1")
            .replace("kind: ReplicaSet", "kind: MyReplicaSet")
    };
    namespace.apply(REALISTIC).await?;
    let exported = namespace.kubectl("get rs shop -o yaml").await?;
    for manifest in [REALISTIC, &exported] {
        for apply in ["apply -f -", "apply --server-side -f -"] {
            // Server-side apply takes an exported uid and version as preconditions, for any kind.
            let precondition = |line: &&str| {
                apply.contains("--server-side")
                    && (line.starts_with("  uid:") || line.starts_with("  resourceVersion:"))
            };
            let lines: Vec<_> = manifest.lines().filter(|it| !precondition(it)).collect();
            let manifest = convert(&lines.join("\n"));
            namespace.kubectl(apply).stdin(manifest).await?;

            // What the controller decodes makes the same ReplicaSet as the original did.
            let stored = namespace.kubectl("get mrs shop -o json").await?;
            let stored: MyReplicaSet = serde_json::from_str(&stored)?;
            let copy = json!({
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "metadata": { "name": "copy" },
                "spec": stored.spec,
            });
            let copy: Value = serde_json::from_str(&namespace.dry_run(copy).await?)?;
            let original = namespace.kubectl("get rs shop -o json").await?;
            let original: Value = serde_json::from_str(&original)?;
            assert_eq!(copy["spec"], original["spec"]);
            namespace.kubectl("delete mrs shop").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn unknown_template_field_is_refused_or_warned_of() -> Result<()> {
    let namespace = Namespace::new().await?;
    let set = set_with([("template.spec.fromTheFuture", json!(true))]).to_string();
    let message = r#"unknown field "spec.template.spec.fromTheFuture""#;
    refused(namespace.apply(&set), message).await?;
    let lenient = namespace.kubectl("create --validate=warn -f -").stdin(set);
    assert!(String::from_utf8(lenient.output().await?.stderr)?.contains(message));
    Ok(())
}

#[tokio::test]
async fn server_side_apply_merges_containers_by_name() -> Result<()> {
    let namespace = Namespace::new().await?;
    for name in ["web", "sidecar"] {
        let containers = json!([{ "name": name, "image": "nginx" }]);
        let set = set_with([("template.spec.containers", containers)]);
        let apply = format!("apply --server-side --field-manager={name} -f -");
        namespace.kubectl(&apply).stdin(set.to_string()).await?;
    }
    let names = "get mrs web -o jsonpath={.spec.template.spec.containers[*].name}";
    assert_eq!(namespace.kubectl(names).await?, "web sidecar");
    Ok(())
}

#[tokio::test]
async fn new_set_shows_defaults_and_zeros_and_can_be_scaled() -> Result<()> {
    let namespace = Namespace::new().await?;
    namespace.apply(set_with([])).await?;
    let table = namespace.kubectl("get mrs -o wide").await?;
    let cells: Vec<_> = table.split_whitespace().collect();
    let header = "NAME DESIRED CURRENT READY AGE CONTAINERS IMAGES SELECTOR";
    assert_eq!(cells[..8].join(" "), header);
    assert_eq!(cells[8..12], ["web", "1", "0", "0"]);
    assert_eq!(cells[13..15], ["web", "nginx"]);

    namespace.kubectl("scale mrs web --replicas=4").await?;
    let desired = namespace.kubectl("get mrs web -o jsonpath={.spec.replicas}");
    assert_eq!(desired.await?, "4");
    Ok(())
}

#[tokio::test]
async fn status_is_validated_and_feeds_scale_and_field_selectors() -> Result<()> {
    let namespace = Namespace::new().await?;
    namespace.apply(set_with([])).await?;
    let patch = |status: Value| {
        let patch = json!({ "status": status });
        namespace.kubectl(&format!(
            "patch mrs web --subresource=status --type=merge -p {patch}"
        ))
    };
    patch(json!({
        "replicas": 2,
        "readyReplicas": 1,
        "terminatingReplicas": 9,
        "selector": "tier=web",
        "conditions": [{ "type": "Foreign", "status": "True" }],
    }))
    .await?;
    for (field, count) in [
        ("terminatingReplicas", -1),
        ("observedGeneration", -1),
        ("fullyLabeledReplicas", 3),
        ("readyReplicas", 3),
        ("availableReplicas", 2),
    ] {
        refused(patch(json!({ field: count })), &format!("status.{field}: ")).await?;
    }

    let scale = "get mrs web --subresource=scale -o jsonpath={.status.replicas},{.status.selector}";
    assert_eq!(namespace.kubectl(scale).await?, "2,tier=web");
    for (count, found) in [(2, 1), (0, 0)] {
        let list = format!("get mrs -o name --field-selector=status.replicas={count}");
        assert_eq!(namespace.kubectl(&list).await?.lines().count(), found);
    }
    Ok(())
}

#[tokio::test]
async fn crd_fits_client_side_apply_and_explains_its_fields() -> Result<()> {
    let namespace = Namespace::new().await?;
    // Under another group, so that it is created here and other tests keep theirs.
    let crd = Manager::new("test")
        .crd::<MyReplicaSet>()
        .crd_yaml()?
        .replace("apps.example.com", "copy.example.com")
        .replace("myreplicaset", "copy")
        .replace("mrs", "cp");
    namespace.apply(crd).await?;
    let explain = || namespace.kubectl("explain copy.spec").into_future();
    let own_fields = ["How many Pods to keep", "What new Pods are made from"];
    eventually("kubectl explains the fields", explain)
        .satisfies(|text| own_fields.iter().all(|field| text.contains(field)))
        .await?;
    Ok(())
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "validation.example.com", version = "v1", kind = "Shelf")]
#[kube(namespaced, plural = "shelves")]
#[schemars(transform = rules::selector_and_template("selector", "claimTemplate"))]
#[serde(rename_all = "camelCase")]
struct ShelfSpec {
    selector: LabelSelector,
    claim_template: PersistentVolumeClaimTemplate,
    #[schemars(transform = rules::selector)]
    readers: Option<LabelSelector>,
}

#[tokio::test]
async fn rules_serve_a_claim_template_and_an_optional_selector() -> Result<()> {
    let namespace = Namespace::new().await?;
    namespace
        .apply(Manager::new("test").crd::<Shelf>().crd_yaml()?)
        .await?;
    let shelf = |label: &str, readers: Value| {
        namespace.dry_run(json!({
            "apiVersion": "validation.example.com/v1",
            "kind": "Shelf",
            "metadata": { "name": "spare" },
            "spec": {
                "selector": { "matchLabels": { "pool": "spare" } },
                "readers": readers,
                "claimTemplate": {
                    "metadata": { "labels": { "pool": label } },
                    "spec": { "resources": { "requests": { "storage": 1.5e9 } } },
                },
            },
        }))
    };
    let valid = || shelf("spare", json!(null)).into_future();
    eventually("a valid Shelf is accepted", valid)
        .satisfies(|stored| stored.contains("1500000000"))
        .await?;
    refused(shelf("spare", json!({})), "spec.readers: ").await?;
    let field = "spec.claimTemplate.metadata.labels: ";
    refused(shelf("other", json!(null)), field).await
}
