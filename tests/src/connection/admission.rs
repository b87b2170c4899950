//! A leader's writes behind slow admission webhooks, with the default timings.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use workload_sdk_testkit::{
    Signal, eventually,
    proxy::{Request, Verb},
};

use super::{
    lease,
    webhook::{FOR_EVER, Webhook},
};
use crate::{
    operations::replica::Replica,
    support::{Scene, set},
};

const RENEW_DEADLINE: Duration = Duration::from_secs(10);

fn server_timeout(write: &Request) -> Result<Duration> {
    let millis = write.query["timeout"].trim_end_matches("ms");
    Ok(Duration::from_millis(millis.parse()?))
}

/// Each write must have fitted into the Lease as it was stored then, even if sent at the deadline.
fn assert_lease_covers_each_write(requests: &[Request]) -> Result<()> {
    let mut stored = Duration::ZERO;
    for write in requests.iter().filter(|it| it.verb.is_write()) {
        if write.resource != "leases" {
            let needed = RENEW_DEADLINE + server_timeout(write)?;
            assert!(needed < stored, "{write:?} under a Lease of {stored:?}");
        } else if matches!(write.upstream_status, Some(200 | 201)) {
            let seconds = write.json()["spec"]["leaseDurationSeconds"].as_u64();
            stored = Duration::from_secs(seconds.context("no duration")?);
        }
    }
    Ok(())
}

#[tokio::test]
async fn pods_are_created_behind_a_slow_or_hanging_webhook() -> Result<()> {
    let behind = async |delay, policy| {
        let scene = Scene::new("slow-webhook").await?;
        Webhook::install(&scene, delay, json!({ "failurePolicy": policy })).await?;
        let leader = Replica::start(&scene, &["--leader-elect"])?;
        scene.create_set(set("web", 2)).await?;
        let status = scene.status("web", |it| it.replicas == 2).await?;
        assert!(!json!(status).to_string().contains("FailedCreate"));
        assert_eq!(scene.active("web").await?.len(), 2);
        assert_eq!(scene.proxy.count(Verb::Delete, "pods"), 0);
        assert_lease_covers_each_write(&scene.proxy.requests())?;

        let log = leader.stop().await?;
        assert!(
            log.contains("4s that --leader-elect-lease-duration"),
            "{log}"
        );
        assert_eq!(scene.events("web", "FailedCreate").await?, [""; 0]);
        anyhow::Ok(())
    };
    let slow = behind(Duration::from_secs(5), "Fail");
    tokio::try_join!(slow, behind(FOR_EVER, "Ignore")).map(drop)
}

/// The API server does so with some of the writes that it gives up on.
#[tokio::test]
async fn write_that_is_hung_up_on_at_its_time_out_gets_more_time() -> Result<()> {
    let scene = Scene::new("hang-up").await?;
    let first = scene.proxy.on(Verb::Create, "pods").once().stall();
    let leader = Replica::start(&scene, &["--leader-elect"])?;
    scene.create_set(set("web", 1)).await?;
    first.fired().await?;
    let requests = scene.proxy.requests();
    let create = requests.iter().find(|it| it.is(Verb::Create, "pods"));
    tokio::time::sleep(server_timeout(create.context("no create")?)?).await;
    first.discard();

    scene.ready("web", 1).await?;
    assert!(lease(&scene).await?.lease_duration_seconds > Some(15));
    assert_lease_covers_each_write(&scene.proxy.requests())?;
    leader.stop().await?;
    assert_eq!(scene.events("web", "FailedCreate").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn writes_stay_short_while_the_lease_cannot_be_lengthened() -> Result<()> {
    let scene = Scene::new("short-lease").await?;
    Webhook::install(&scene, FOR_EVER, json!({})).await?;
    let is_longer = |it: &Request| it.json()["spec"]["leaseDurationSeconds"] != 15;
    let refusal = scene.proxy.on(Verb::Update, "leases").when(is_longer);
    let _refusal = refusal.answer(500);
    let leader = Replica::start(&scene, &["--leader-elect"])?;
    scene.create_set(set("web", 1)).await?;

    assert_eq!(leader.process.wait().await?.code(), Some(1));
    assert!(scene.proxy.count(Verb::Create, "pods") > 1);
    assert_lease_covers_each_write(&scene.proxy.requests())
}

/// The Pod commits 18 s after its leader has died, which is later than the standby's own flags
/// would have it take over.
#[tokio::test]
async fn standby_waits_for_the_long_write_of_a_killed_leader() -> Result<()> {
    let scene = Scene::new("long-write").await?;
    let settings = json!({ "timeoutSeconds": 30 });
    Webhook::install(&scene, Duration::from_secs(18), settings).await?;
    let leader = Replica::start(&scene, &["--leader-elect", "--request-timeout=30s"])?;
    leader.ready().await?;
    let standbys_proxy = scene.cluster.proxy().await?;
    let mut command = Replica::command(&scene, standbys_proxy.kubeconfig());
    let standby = Replica::spawn(command.arg("--leader-elect"))?;
    standby.ready().await?;

    scene.create_set(set("web", 1)).await?;
    let is_long = |it: &Request| it.is(Verb::Create, "pods") && it.query["timeout"] == "30000ms";
    let requests = || async { anyhow::Ok(scene.proxy.requests()) };
    let requests = eventually("a create with more time", requests);
    let requests = requests.satisfies(|all| all.iter().any(is_long)).await?;
    leader.process.signal(Signal::Kill)?;
    assert_eq!(lease(&scene).await?.lease_duration_seconds, Some(41));

    scene.ready("web", 1).await?;
    let long = requests
        .iter()
        .find(|it| is_long(it))
        .context("no create")?;
    let takeover = standbys_proxy.requests();
    let takeover = takeover.iter().find(|it| it.verb.is_write());
    assert!(takeover.context("no takeover")?.time > long.time + server_timeout(long)?);
    assert_eq!(standbys_proxy.count(Verb::Create, "pods"), 0);
    assert_eq!(lease(&scene).await?.lease_duration_seconds, Some(15));
    Ok(())
}
