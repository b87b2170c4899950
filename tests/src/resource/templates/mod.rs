//! A template that a ReplicaSet accepts is accepted in a MyReplicaSet, and means the same there.

mod variants;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use http::Request;
use k8s_openapi::api::core::v1::{ContainerPort, LocalObjectReference, PodTemplateSpec};
use kube::{CustomResource, KubeSchema};
use myreplicaset::MyReplicaSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use workload_sdk::Manager;

use super::{apply, as_replicaset, kubectl};
use crate::support::{self, Scene, set};
use variants::{Generator, Variant};

#[derive(Clone, Copy, Debug)]
enum Write {
    Create,
    ServerSideApply,
}

/// What the API server would store, or its refusal.
async fn dry_run(scene: &Scene, write: Write, set: &Value) -> Result<Result<Value, String>> {
    let text = |field: &str| set[field].as_str().unwrap_or_default().to_lowercase();
    let (version, kind, namespace) = (text("apiVersion"), text("kind"), &scene.namespace);
    let path = format!("/apis/{version}/namespaces/{namespace}/{kind}s");
    let query = "dryRun=All&fieldValidation=Strict&fieldManager=test";
    let request = match write {
        Write::Create => {
            Request::post(format!("{path}?{query}")).header("content-type", "application/json")
        }
        Write::ServerSideApply => Request::patch(format!("{path}/web?{query}"))
            .header("content-type", "application/apply-patch+yaml"),
    };
    match scene
        .client
        .request(request.body(serde_json::to_vec(set)?)?)
        .await
    {
        Ok(stored) => Ok(Ok(stored)),
        Err(kube::Error::Api(status)) => Ok(Err(status.message)),
        Err(error) => Err(error.into()),
    }
}

/// Returns whether a ReplicaSet accepts the template, and fails if a MyReplicaSet then differs.
async fn compare(scene: &Scene, write: Write, template: &Value) -> Result<bool> {
    let mut ours = set("web", 0);
    ours["spec"]["template"] = template.clone();
    let Ok(expected) = dry_run(scene, write, &as_replicaset(&ours)).await? else {
        return Ok(false);
    };
    let stored = dry_run(scene, write, &ours)
        .await?
        .map_err(anyhow::Error::msg);
    let stored: MyReplicaSet =
        serde_json::from_value(stored.context("refused")?).context("undecodable")?;

    // What the controller decodes goes through the built-in's defaults, as its Pods would.
    ours["spec"]["template"] = json!(stored.spec.template);
    let read = dry_run(scene, Write::Create, &as_replicaset(&ours)).await?;
    let read = read
        .map_err(anyhow::Error::msg)
        .context("invalid once decoded")?;
    let (read, expected) = (&read["spec"]["template"], &expected["spec"]["template"]);
    ensure!(read == expected, "read as {read}, not {expected}");
    Ok(true)
}

/// Sends each variant in both ways. Returns how many of those writes a ReplicaSet accepts.
async fn compare_all(scene: &Scene, variants: &[Variant]) -> Result<usize> {
    let cases = variants
        .iter()
        .flat_map(|it| [(it, Write::Create), (it, Write::ServerSideApply)]);
    let outcomes = stream::iter(cases).map(|(variant, write)| async move {
        let outcome = compare(scene, write, &variant.template).await;
        outcome.map_err(|error| format!("{}, by {write:?}: {error:#}", variant.change))
    });
    let outcomes: Vec<_> = outcomes.buffered(2).collect().await;
    let differences: Vec<_> = outcomes.iter().filter_map(|it| it.clone().err()).collect();
    ensure!(differences.is_empty(), "{}", differences.join("\n"));
    Ok(outcomes.iter().filter(|it| **it == Ok(true)).count())
}

async fn server_schemas(scene: &Scene) -> Result<Value> {
    let request = Request::get("/openapi/v3/apis/apps/v1").body(Vec::new())?;
    let mut document: Value = scene.client.request(request).await?;
    Ok(document["components"]["schemas"].take())
}

/// `WORKLOAD_CASES=10000` covers every variant.
#[tokio::test]
async fn generated_templates_mean_what_they_mean_in_a_replicaset() -> Result<()> {
    let scene = Scene::new("templates").await?;
    let schemas = server_schemas(&scene).await?;
    let mut generated = Generator::run(&schemas)?;
    // Feature gates that are off by default guard the first five. The rest have no place in a set.
    let left_out = [
        "ClusterTrustBundleProjection",
        "ContainerRestartRule",
        "FileKeySelector",
        "ImageVolumeSource",
        "PodCertificateProjection",
        "EphemeralContainer",
        "ManagedFieldsEntry",
    ];
    assert_eq!(generated.unused_types(), left_out.into());
    for valid in &generated.valid {
        let accepted = compare_all(&scene, std::slice::from_ref(valid)).await?;
        ensure!(accepted == 2, "a ReplicaSet refuses {}", valid.template);
    }

    // k8s-openapi decodes this field as `{}` when it is missing, which no schema can prevent.
    let lacks_scale_io_secret = |variant: &Variant| {
        let scale_io = &variant.template["spec"]["volumes"][0]["scaleIO"];
        scale_io.get("gateway").is_some() && scale_io["secretRef"].is_null()
    };
    generated.changed.retain(|it| !lacks_scale_io_secret(it));

    let (seed, all) = (support::seed()?, generated.changed.len());
    fastrand::Rng::with_seed(seed).shuffle(&mut generated.changed);
    generated.changed.truncate(support::cases(200)?.try_into()?);
    let accepted = compare_all(&scene, &generated.changed).await;
    let accepted = accepted.with_context(|| format!("with WORKLOAD_SEED={seed}"))?;
    let sent = generated.changed.len();
    println!("sent {sent} of {all} variants in two ways, and a ReplicaSet accepted {accepted}");
    ensure!(accepted >= sent / 2, "too few variants were valid");
    Ok(())
}

#[tokio::test]
async fn empty_references_and_null_elements_are_read_as_a_replicaset_reads_them() -> Result<()> {
    let scene = Scene::new("nulls").await?;
    let variants = [
        ("/spec", "imagePullSecrets", json!([{}])),
        ("/spec", "imagePullSecrets", json!([{ "name": null }])),
        ("/spec", "nodeSelector", json!({ "spot": null })),
        (
            "/metadata",
            "annotations",
            json!({ "example.com/note": null }),
        ),
        (
            "/metadata",
            "labels",
            json!({ "app": "web", "track": null }),
        ),
        ("/spec/containers/0", "args", json!(["--name", null])),
        (
            "/spec/containers/0",
            "resources",
            json!({ "limits": { "cpu": null, "memory": "Mi" } }),
        ),
    ]
    .map(|(path, field, value)| {
        let mut template = set("web", 0)["spec"]["template"].take();
        let change = format!("{path}/{field} = {value}");
        template.pointer_mut(path).unwrap()[field] = value;
        Variant { change, template }
    });
    assert_eq!(compare_all(&scene, &variants).await?, 2 * variants.len());
    Ok(())
}

#[tokio::test]
async fn null_in_a_merge_patch_still_removes_an_annotation() -> Result<()> {
    let scene = Scene::new("null-patch").await?;
    scene.create_set(set("web", 0)).await?;
    for (patch, left) in [
        (json!({ "a": "1", "b": "2" }), json!({ "a": "1", "b": "2" })),
        (json!({ "a": null }), json!({ "b": "2" })),
    ] {
        let patch = json!({ "spec": { "template": { "metadata": { "annotations": patch } } } });
        let template = scene.patch_set("web", patch).await?.spec.template;
        assert_eq!(json!(template)["metadata"]["annotations"], left);
    }
    Ok(())
}

/// An author's own rules on embedded types, which the schema's repairs must not contradict.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "templates.example.com",
    version = "v1",
    kind = "Strict",
    namespaced
)]
struct StrictSpec {
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    secrets: Vec<LocalObjectReference>,
    #[x_kube(merge_strategy = ListMerge::Map(vec!["containerPort".into()]))]
    ports: Vec<ContainerPort>,
    #[schemars(transform = forbid_empty_annotations)]
    template: PodTemplateSpec,
}

fn forbid_empty_annotations(template: &mut schemars::Schema) {
    let values = "/properties/metadata/properties/annotations/additionalProperties";
    if let Some(values) = template.pointer_mut(values) {
        values["minLength"] = json!(1);
    }
}

#[tokio::test]
async fn crd_with_the_authors_own_list_keys_and_bounds_installs() -> Result<()> {
    let scene = Scene::new("strict").await?;
    apply(&scene, Manager::new("strict").crd::<Strict>().crd_yaml()?).await?;
    let stored = kubectl(&scene, "get crd stricts.templates.example.com -o json").await?;
    let stored: Value = serde_json::from_str(&stored)?;
    let root = &stored["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let fields = &root["properties"]["spec"]["properties"];
    assert_eq!(fields["secrets"]["items"]["required"], json!(["name"]));
    let annotations = &fields["template"]["properties"]["metadata"]["properties"]["annotations"];
    let values = json!({ "type": "string", "minLength": 1 });
    assert_eq!(annotations["additionalProperties"], values);
    Ok(())
}
