//! What users of the built-in roles `view`, `edit` and `admin` may do with the resource.

use anyhow::Result;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::{Api, Client};
use serde_json::json;
use workload_sdk::Options;
use workload_sdk_testkit::eventually;

use super::{OLDEST, apply, kubectl};
use crate::support::{Scene, set};

/// Every request on this resource and its subresources that the client's user may make.
async fn allowed(
    client: &Client,
    namespace: &str,
    group: &str,
    plural: &str,
) -> Result<Vec<String>> {
    let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
    let mut allowed = Vec::new();
    for subresource in ["", "scale", "status", "finalizers"] {
        for verb in "get list watch create update patch delete deletecollection".split(' ') {
            let review = json!({ "spec": { "resourceAttributes": {
                "namespace": namespace, "group": group, "resource": plural,
                "subresource": subresource, "verb": verb,
            } } });
            let review = serde_json::from_value(review)?;
            let answer = reviews.create(&Default::default(), &review).await?;
            if json!(answer.status)["allowed"] == true {
                allowed.push(format!("{verb} /{subresource}"));
            }
        }
    }
    Ok(allowed)
}

#[tokio::test]
async fn built_in_roles_give_the_same_access_as_to_a_replicaset() -> Result<()> {
    let scene = Scene::on(OLDEST.get().await?, "tenants").await?;
    let namespace = &scene.namespace;
    let rbac = myreplicaset::manager().rbac_yaml(namespace, &Options::default())?;
    apply(&scene, rbac).await?;
    scene.create_set(set("web", 0)).await?;

    for (role, may_write) in [("view", false), ("edit", true), ("admin", true)] {
        let user = scene.cluster.service_account(namespace, role).await?;
        let subject = format!("--serviceaccount={namespace}:{role}");
        kubectl(
            &scene,
            &format!("create rolebinding {role} --clusterrole={role} {subject}"),
        )
        .await?;
        let client = user.client()?;
        let both = || async {
            let built_in = allowed(&client, namespace, "apps", "replicasets").await?;
            let ours = allowed(&client, namespace, "apps.example.com", "myreplicasets").await?;
            anyhow::Ok((built_in, ours))
        };
        let writes = |allowed: &[String]| allowed.iter().any(|it| it == "create /");
        eventually(format!("{role} has the same access to both kinds"), both)
            .satisfies(|(built_in, ours)| {
                built_in == ours && !ours.is_empty() && writes(ours) == may_write
            })
            .await?;

        let listed = user.kubectl(["get", "all", "-o", "name", "-n", namespace]);
        let listed = String::from_utf8(listed.output().await?.stdout)?;
        assert_eq!(listed.trim(), "myreplicaset.apps.example.com/web");
        let scale = user.kubectl(["scale", "mrs", "web", "--replicas=0", "-n", namespace]);
        assert_eq!(scale.await.is_ok(), may_write, "{role}");
    }
    Ok(())
}

#[test]
fn manifest_that_a_tenant_could_apply_gains_no_cluster_role() -> Result<()> {
    let options = Options::default().namespace("team");
    let confined = volumepool::manager().rbac_yaml("team", &options)?;
    assert!(!confined.contains("ClusterRole"), "{confined}");
    // This one needs a ClusterRole for Nodes anyway.
    let with_nodes = myreplicaset::manager().rbac_yaml("team", &options)?;
    assert!(with_nodes.contains("myreplicaset-team-aggregate-to-edit"));
    Ok(())
}
