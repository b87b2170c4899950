//! What a new Pod takes from the set and its template.

use anyhow::Result;
use serde_json::json;
use workload_sdk_testkit::eventually;

use super::{await_events, creates_and_deletes, pod_on};
use crate::support::{Scene, set};

#[tokio::test]
async fn pod_has_the_templates_labels_annotations_finalizers_and_spec() -> Result<()> {
    let scene = Scene::new("template").await?;
    let _controller = scene.start();
    let mut web = set("web", 1);
    web["metadata"]["labels"] = json!({ "of": "the-set" });
    let template = &mut web["spec"]["template"];
    template["metadata"] = json!({
        "name": "not-copied",
        "namespace": "not-copied",
        "labels": { "app": "web", "track": "stable" },
        "annotations": { "note": "naïve \"text\"\n" },
        "finalizers": ["example.com/drain"],
    });
    let env = json!([{ "name": "MODE", "value": "fast" }]);
    template["spec"]["containers"][0]["env"] = env.clone();
    template["spec"]["containers"][0]["resources"] = json!({ "limits": { "cpu": 0.5 } });
    let mut template = template.clone();
    // Sent as text, since the typed set would respell the quantity.
    let create = ["create", "-f", "-", "-n", &scene.namespace];
    scene.cluster.kubectl(create).stdin(web.to_string()).await?;

    let name = scene.ready("web", 1).await?.remove(0);
    let pod = json!(scene.pods.get(&name).await?);
    template["metadata"]["annotations"]["workload-sdk/selected-by"] = "app=web".into();
    for field in ["labels", "annotations", "finalizers"] {
        assert_eq!(pod["metadata"][field], template["metadata"][field]);
    }
    assert_eq!(pod["metadata"]["generateName"], "web-");
    assert!(name.starts_with("web-") && name.len() == 9, "{name}");
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["env"], env);
    assert_eq!(container["resources"]["limits"]["cpu"], "500m");
    Ok(())
}

#[tokio::test]
async fn long_set_names_are_cut_as_the_api_server_cuts_them() -> Result<()> {
    let scene = Scene::new("long-names").await?;
    let _controller = scene.start();
    let names = [
        "a".repeat(57),
        "b".repeat(58),
        "c".repeat(253),
        format!("{}.{}", "d".repeat(57), "d".repeat(9)),
    ];
    for (index, name) in names.iter().enumerate() {
        let mut long = set(&format!("app{index}"), 1);
        long["metadata"]["name"] = json!(name);
        scene.create_set(long).await?;
        let pod = scene.ready(name, 1).await?.remove(0);
        assert_eq!((&pod[..58], pod.len()), (&format!("{name}-")[..58], 63));
        eventually("the event", || scene.events(name, "SuccessfulCreate"))
            .is([format!("Created pod: {pod}")])
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn selector_that_only_excludes_needs_no_template_labels() -> Result<()> {
    let scene = Scene::new("not-in").await?;
    let _controller = scene.start();
    let mut web = set("web", 2);
    web["spec"]["selector"] = json!({ "matchExpressions": [
        { "key": "track", "operator": "NotIn", "values": ["canary"] },
        { "key": "retired", "operator": "DoesNotExist" },
    ] });
    web["spec"]["template"]["metadata"] = json!({});
    scene.create_set(web).await?;
    scene.ready("web", 2).await?;
    assert_eq!(creates_and_deletes(&scene), [2, 0]);

    // A Pod with no labels at all matches too, and must wake the set.
    let mut unlabelled = pod_on("nowhere", "unlabelled");
    unlabelled["metadata"]["labels"] = json!({});
    scene.create_pod(unlabelled).await?;
    assert_eq!(
        await_events(&scene, "Adopted", 1).await?,
        ["Adopted pod: unlabelled"]
    );
    Ok(())
}
