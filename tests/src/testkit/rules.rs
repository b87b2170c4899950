//! The fault proxy's rules, outages and request log.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ObjectMeta, Patch, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use workload_sdk_testkit::proxy::{Proxy, Reply, Verb};
use workload_sdk_testkit::{PodBehavior, Process, Program};

use super::{create, setup, through};

/// A proxy, and a new namespace's Pods through it and directly.
async fn proxied() -> Result<(Proxy, Api<Pod>, Api<Pod>)> {
    let (cluster, namespace, direct) = setup().await?;
    cluster
        .nodes()
        .set_namespace(&namespace, PodBehavior::Manual);
    let proxy = cluster.proxy().await?;
    let pods = through(&proxy, &namespace)?;
    Ok((proxy, pods, direct))
}

/// The status of a create, or `None` if there was no answer.
async fn try_create(pods: Api<Pod>, name: &str) -> Option<u16> {
    match create(&pods, name).await {
        Ok(_) => Some(201),
        Err(kube::Error::Api(status)) => Some(status.code),
        Err(_) => None,
    }
}

async fn names(pods: &Api<Pod>) -> Result<Vec<String>> {
    Ok(pods
        .list(&Default::default())
        .await?
        .iter()
        .map(Pod::name_any)
        .collect())
}

fn statuses(proxy: &Proxy) -> Vec<(Option<u16>, Option<u16>)> {
    proxy
        .requests()
        .iter()
        .map(|request| (request.status, request.upstream_status))
        .collect()
}

#[tokio::test]
async fn rule_applies_to_the_chosen_matches_until_dropped() -> Result<()> {
    let (proxy, pods, direct) = proxied().await?;
    let named = proxy.on(Verb::Create, "pods").name("e").answer(403);
    let counted = proxy.on(Verb::Create, "pods").skip(1).times(2).answer(500);
    for (name, status) in [
        ("a", 201),
        ("e", 403),
        ("b", 500),
        ("c", 500),
        ("d", 201),
        ("e", 403),
    ] {
        assert_eq!(try_create(pods.clone(), name).await, Some(status), "{name}");
    }
    assert_eq!((named.count(), counted.count()), (2, 2));
    assert_eq!(names(&direct).await?, ["a", "d"]);
    drop(named);
    assert_eq!(try_create(pods, "e").await, Some(201));
    Ok(())
}

#[tokio::test]
async fn throttling_carries_retry_after() -> Result<()> {
    let (proxy, pods, _) = proxied().await?;
    let _rule = proxy
        .on(Verb::List, "pods")
        .answer(Reply::status(429).retry_after(7));
    let request = kube::core::Request::new(pods.resource_url()).list(&Default::default())?;
    let response = pods.into_client().send(request.map(Into::into)).await?;
    assert_eq!(response.status(), 429);
    assert_eq!(response.headers()["retry-after"], "7");
    Ok(())
}

#[tokio::test]
async fn lost_reply_hides_a_create_that_committed() -> Result<()> {
    let (proxy, pods, direct) = proxied().await?;
    let _timeout = proxy
        .on(Verb::Create, "pods")
        .once()
        .forward_then_answer(504);
    let _silence = proxy
        .on(Verb::Create, "pods")
        .once()
        .forward_then_answer(Reply::hang_up());
    assert_eq!(try_create(pods.clone(), "a").await, Some(504));
    assert_eq!(try_create(pods, "b").await, None);
    assert_eq!(names(&direct).await?, ["a", "b"]);
    assert_eq!(
        statuses(&proxy),
        [(Some(504), Some(201)), (None, Some(201))]
    );
    Ok(())
}

#[tokio::test]
async fn late_commit_happens_on_release_and_not_on_discard() -> Result<()> {
    let (proxy, pods, direct) = proxied().await?;
    let never = proxy
        .on(Verb::Create, "pods")
        .name("never")
        .answer_then_forward(504);
    let late = proxy
        .on(Verb::Create, "pods")
        .name("late")
        .answer_then_forward(504);
    assert_eq!(try_create(pods.clone(), "never").await, Some(504));
    assert_eq!(try_create(pods, "late").await, Some(504));
    assert!(names(&direct).await?.is_empty());
    never.discard();
    late.release().await?;
    assert_eq!(names(&direct).await?, ["late"]);
    assert_eq!(
        statuses(&proxy),
        [(Some(504), None), (Some(504), Some(201))]
    );
    Ok(())
}

#[tokio::test]
async fn stalled_request_goes_on_when_released_even_if_its_client_left() -> Result<()> {
    let (proxy, pods, direct) = proxied().await?;
    let stall = proxy.on(Verb::Create, "pods").stall();
    let patient = tokio::spawn(try_create(pods.clone(), "patient"));
    let gone = tokio::spawn(try_create(pods, "gone"));
    stall.fired_times(2).await?;
    gone.abort();
    assert!(names(&direct).await?.is_empty());
    stall.release().await?;
    assert_eq!(names(&direct).await?, ["gone", "patient"]);
    assert_eq!(patient.await?, Some(201));
    Ok(())
}

#[tokio::test]
async fn stalled_reply_follows_a_commit() -> Result<()> {
    let (proxy, pods, direct) = proxied().await?;
    let stall = proxy.on(Verb::Create, "pods").forward_then_stall();
    let waiting = tokio::spawn(try_create(pods, "a"));
    stall.fired().await?;
    assert_eq!(names(&direct).await?, ["a"]);
    assert_eq!(statuses(&proxy), [(None, Some(201))]);
    drop(stall);
    assert_eq!(waiting.await?, Some(201));
    Ok(())
}

#[tokio::test]
async fn altered_create_is_stored_altered_and_logged_as_sent() -> Result<()> {
    let (proxy, pods, direct) = proxied().await?;
    let _rule = proxy
        .on(Verb::Create, "pods")
        .alter(|pod| pod["metadata"]["labels"] = json!({"tier": "other"}));
    create(&pods, "a").await?;
    assert_eq!(direct.get("a").await?.labels()["tier"], "other");
    assert_eq!(proxy.requests()[0].json()["metadata"], json!({"name": "a"}));
    Ok(())
}

#[tokio::test]
async fn log_and_rules_tell_subresources_apart() -> Result<()> {
    let (proxy, pods, _) = proxied().await?;
    let namespace = create(&pods, "a").await?.namespace();
    proxy.clear_requests();
    let _rule = proxy.on(Verb::Patch, "pods/status").answer(409);
    let (params, patch) = (
        kube::api::PatchParams::apply("a b"),
        Patch::Merge(json!({})),
    );
    pods.patch("a", &params, &patch).await?;
    assert!(pods.patch_status("a", &params, &patch).await.is_err());

    assert_eq!(
        (
            proxy.count(Verb::Patch, "pods"),
            proxy.count(Verb::Create, "pods")
        ),
        (1, 0)
    );
    let request = &proxy.requests()[1];
    assert_eq!(
        (&*request.resource, request.subresource.as_deref()),
        ("pods", Some("status"))
    );
    assert_eq!(
        (&request.namespace, request.name.as_deref()),
        (&namespace, Some("a"))
    );
    assert_eq!(request.query["fieldManager"], "a b");
    assert_eq!(request.user_agent.as_deref(), Some("kit-test"));
    assert_eq!((request.status, request.upstream_status), (Some(409), None));
    Ok(())
}

#[tokio::test]
async fn outage_breaks_open_requests_and_logs_new_ones() -> Result<()> {
    let (proxy, pods, direct) = proxied().await?;
    let stall = proxy.on(Verb::Create, "pods").once().stall();
    let open = tokio::spawn(try_create(pods.clone(), "open"));
    stall.fired().await?;
    proxy.cut_off();
    assert_eq!(open.await?, None);
    assert_eq!(try_create(pods.clone(), "during").await, None);
    proxy.restore();
    assert_eq!(try_create(pods, "after").await, Some(201));
    assert_eq!(names(&direct).await?, ["after"]);
    assert_eq!(
        statuses(&proxy),
        [(None, None), (None, None), (Some(201), Some(201))]
    );
    Ok(())
}

#[tokio::test]
async fn another_process_acts_through_the_proxy_as_its_service_account() -> Result<()> {
    let (cluster, namespace, _) = setup().await?;
    let proxy = cluster
        .service_account(&namespace, "robot")
        .await?
        .proxy()
        .await?;
    let kubectl = Process::spawn(
        std::process::Command::new(Program::Kubectl.path().await?)
            .args(["auth", "whoami"])
            .env_clear()
            .env("HOME", cluster.temp_dir()?)
            .env("KUBECONFIG", proxy.kubeconfig()),
    )?;
    assert!(kubectl.wait().await?.success(), "{}", kubectl.stderr());
    assert!(
        kubectl
            .stdout()
            .contains(&format!("system:serviceaccount:{namespace}:robot"))
    );
    assert_eq!(proxy.count(Verb::Create, "selfsubjectreviews"), 1);
    Ok(())
}

#[tokio::test]
async fn dry_runs_have_a_verb_of_their_own() -> Result<()> {
    let (proxy, pods, direct) = proxied().await?;
    let mut copy = create(&direct, "a").await?;
    copy.metadata = ObjectMeta {
        name: Some("b".into()),
        ..ObjectMeta::default()
    };
    let dry_run = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let creates = proxy.on(Verb::Create, "pods").answer(500);
    pods.create(&dry_run, &copy).await?;
    pods.delete("a", &DeleteParams::default().dry_run()).await?;
    assert_eq!(creates.count(), 0);
    assert_eq!(proxy.count(Verb::DryRun, "pods"), 2);
    assert!(
        proxy
            .requests()
            .iter()
            .all(|request| !request.verb.is_write())
    );

    drop(creates);
    let _dry_runs = proxy.on(Verb::DryRun, "pods").answer(403);
    assert!(pods.create(&dry_run, &copy).await.is_err());
    assert_eq!(try_create(pods, "c").await, Some(201));
    assert_eq!(names(&direct).await?, ["a", "c"]);
    Ok(())
}
