//! The `rollout` commands of the `workloads` program.

use std::process::Command;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use workload_sdk_testkit::{Process, Program, eventually, proxy::Verb};

use super::fixtures::{KINDS, PROGRAM, assert_has, in_place};
use crate::{keyed::workload::Workload, rollouts::template};

#[tokio::test]
async fn undo_goes_back_until_the_next_edit_and_history_shows_it() -> Result<()> {
    let set = Workload::rolling("MyDeployment", json!({})).await?;
    assert_has(
        &set.rollout_error("undo @").await?,
        "has no earlier revision",
    );
    for image in ["v2", "v3"] {
        set.set_image(image).await?;
        set.rollout("status @").await?;
    }
    assert_has(&set.rollout("undo @").await?, "rolled back to revision 2");
    set.rollout("status @").await?;
    assert_eq!(
        set.own_pods()
            .await?
            .iter()
            .filter(|pod| crate::keyed::image(pod) == "v2")
            .count(),
        4
    );
    assert_eq!(set.api.get("web").await?.metadata.generation, Some(3));
    assert_has(
        &set.rollout_error("undo @ --to-revision=9").await?,
        "has no revision 9, but only these: 1, 2, 3",
    );
    set.rollout("undo @ --to-revision 1").await?;
    set.rollout("status @").await?;
    set.has("v1 v1 v1 v1").await?;

    set.reports(|status| status["currentRevision"] == status["updateRevision"])
        .await?;
    let history = set.rollout("history @").await?;
    let rows = Vec::from_iter(history.lines().map(|line| {
        let words = line
            .split_whitespace()
            .enumerate()
            .filter(|(column, _)| *column != 1);
        Vec::from_iter(words.map(|(_, word)| word)).join(" ")
    }));
    let expected = [
        "REVISION STATE CHANGES",
        "1 current",
        "2 spec.containers[main].image: v1 -> v2",
        "3 undone spec.containers[main].image: v2 -> v3",
    ];
    assert_eq!(rows, expected);
    assert_has(&set.rollout("history @ --revision=2").await?, "image: v2");

    // The request stays on the object, and must not strike again when its revision comes back.
    for image in ["v4", "v3"] {
        set.set_image(image).await?;
        set.is_at("RolledOut").await?;
    }
    set.has("v3 v3 v3 v3").await
}

#[tokio::test]
async fn undo_skips_a_revision_that_never_worked_and_says_if_it_cannot_be_stored() -> Result<()> {
    let set = Workload::rolling("MyDeployment", json!({})).await?;
    set.set_image("broken").await?;
    set.reports(|status| status["updatedReplicas"] == 2).await?;
    set.set_image("v3").await?;
    set.reports(|status| status["currentRevision"] == status["updateRevision"])
        .await?;
    let refusal = set.proxy.on(Verb::Patch, "controllerrevisions").answer(403);
    assert_has(
        &set.rollout_error("undo @").await?,
        "has not carried the request out",
    );
    drop(refusal);
    set.has("v1 v1 v1 v1").await?;
    set.is_at("Undone").await?;
    assert_has(
        &set.rollout_error("restart @").await?,
        "while it is rolled back",
    );
    Ok(())
}

#[tokio::test]
async fn undo_in_mid_rollout_returns_to_the_revision_that_works() -> Result<()> {
    let set = Workload::rolling("MyStatefulSet", json!({})).await?;
    for image in ["broken", "broken-too"] {
        set.set_image(image).await?;
        set.runs(&format!("0:v1 1:v1 2:v1 3:{image}?")).await?;
    }
    set.rollout("undo @").await?;
    set.runs("0:v1 1:v1 2:v1 3:v1").await
}

#[tokio::test]
async fn each_kind_can_be_paused_resumed_and_restarted() -> Result<()> {
    let check = async |kind| {
        let set = Workload::rolling(kind, in_place()).await?;
        assert_has(&set.rollout("pause @").await?, "/web paused");
        assert_eq!(
            set.api.get("web").await?.data["spec"]["paused"] == true,
            kind == "MyDeployment"
        );
        set.set_image("v2").await?;
        assert_eq!(set.is_at("Paused").await?["updatedReplicas"], 0);
        assert_has(&set.rollout_error("restart @").await?, "while it is paused");
        set.rollout("resume @").await?;
        set.rollout("status @").await?;

        let before = set.identities().await?;
        set.rollout("restart @").await?;
        set.rollout("status @").await?;
        set.has("v2 v2 v2 v2").await?;
        let restarted = set.identities().await?;
        assert!(restarted.is_disjoint(&before), "{kind}");
        set.kubectl(&format!(
            "annotate {kind} web rollout.workload-sdk/restarted-at-"
        ))
        .await?;
        assert_eq!(set.another_pass().await?["updatedReplicas"], 4);
        assert_eq!(set.identities().await?, restarted, "{kind}");
        anyhow::Ok(())
    };
    try_join_all(KINDS.map(check)).await.map(drop)
}

#[tokio::test]
async fn status_names_what_blocks_the_rollout_in_plain_lines() -> Result<()> {
    let set = Workload::rolling("MyStatefulSet", json!({})).await?;
    let mut pending = template("v2");
    pending["spec"]["nodeSelector"] = json!({ "no": "such-node" });
    set.edit(json!({ "template": pending })).await?;
    let status = set.start_rollout("status @")?;
    let blocker =
        "0 of 4 replicas are updated and available; pod/web-3 is not available (Unschedulable: ";
    eventually("the blocker is named", || async {
        anyhow::Ok(status.stdout())
    })
    .satisfies(|out| out.contains(blocker))
    .await?;
    assert_has(
        &set.rollout_error("status @ --timeout=3s").await?,
        "is not rolled out after 3s",
    );
    assert_has(
        &set.rollout("status @ --watch=false").await?,
        "Waiting for mystatefulset/web",
    );

    set.edit(json!({ "template": { "spec": { "nodeSelector": null } } }))
        .await?;
    assert!(status.wait().await?.success());
    assert_has(
        &status.stdout(),
        "mystatefulset/web successfully rolled out",
    );
    assert!(!status.stdout().contains('\x1b'));
    Ok(())
}

#[tokio::test]
async fn status_draws_a_bar_for_each_revision_on_a_terminal() -> Result<()> {
    let set = Workload::rolling("MyStatefulSet", json!({ "partition": 3 })).await?;
    set.set_image("v2").await?;
    let mut script = Command::new("script");
    script.args([
        "--quiet",
        "--return",
        "--command",
        r#""$PROGRAM" rollout status mysts/web -n "$NAMESPACE""#,
        "/dev/null",
    ]);
    script
        .env("PROGRAM", PROGRAM)
        .env("NAMESPACE", &set.namespace)
        .env("KUBECONFIG", set.cluster.kubeconfig());
    let script = Process::spawn(script.env_remove("HTTPS_PROXY").env_remove("https_proxy"))?;
    assert!(script.wait().await?.success(), "{}", script.stdout());
    assert_has(
        &script.stdout(),
        "[##################      ] 3 of 3 available",
    );
    assert_has(
        &script.stdout(),
        "[######                  ] 1 of 1 available",
    );
    Ok(())
}

#[tokio::test]
async fn object_is_named_as_for_kubectl_and_a_mistake_is_explained() -> Result<()> {
    let mut set = Workload::rolling("MyDeployment", json!({})).await?;
    for name in [
        "mydeploy/web",
        "mydeployments web",
        "MyDeployment.apps.example.com/web",
        "mydeployment.v1.apps.example.com/web",
    ] {
        assert_has(
            &set.rollout(&format!("status {name}")).await?,
            "successfully rolled out",
        );
    }
    for (line, cause) in [
        ("status mydeploy", "name one object"),
        ("status mydeploy/../x", "the name \"../x\" must be"),
        ("status mydeploy/wed", "not found"),
        (
            "status myjob/web",
            "which are: mydeployment, mystatefulset, mydaemonset",
        ),
        ("status @ --context=other", "has no context \"other\""),
    ] {
        assert_has(&set.rollout_error(line).await?, cause);
    }

    set.controller = None;
    assert_has(
        &set.rollout_error("restart @ --timeout=1s").await?,
        "has not answered in time",
    );
    assert_has(
        &set.rollout_error("undo @ --timeout=1s").await?,
        "check that it is running",
    );
    assert_has(
        &set.rollout("status @ -w=false").await?,
        "has not seen the last change",
    );
    Ok(())
}

#[tokio::test]
async fn program_is_a_kubectl_plugin_under_such_a_name() -> Result<()> {
    let set = Workload::rolling("MyDeployment", json!({})).await?;
    let folder = set.cluster.temp_dir()?;
    std::os::unix::fs::symlink(PROGRAM, folder.join("kubectl-workloads"))?;
    let mut kubectl = Command::new(Program::Kubectl.path().await?);
    kubectl
        .env_clear()
        .env("PATH", &folder)
        .env("KUBECONFIG", set.cluster.kubeconfig());
    let kubectl = Process::spawn(kubectl.args([
        "workloads",
        "rollout",
        "-n",
        &set.namespace,
        "status",
        "mydeploy/web",
    ]))?;
    assert!(kubectl.wait().await?.success(), "{}", kubectl.stderr());
    assert_has(&kubectl.stdout(), "successfully rolled out");
    Ok(())
}

#[tokio::test]
async fn demo_shows_a_canary_and_a_rollback() -> Result<()> {
    let set = Workload::new("MyDeployment").await?;
    let mut shown = Vec::new();
    let played = xtask::walkthrough::play_releases(
        set.cluster,
        PROGRAM.as_ref(),
        &set.namespace,
        &mut shown,
    )
    .await;
    println!("{}", String::from_utf8(shown)?);
    played
}
