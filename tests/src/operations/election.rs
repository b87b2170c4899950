//! Two processes and one Lease. Each process has a proxy of its own, whose log shows who wrote when.
//!
//! The default timings are kept, since shorter ones would let a busy machine depose a leader. A
//! takeover then takes 15 s, so each test waits for two at once.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use workload_sdk::Manager;
use workload_sdk_testkit::{
    Signal, eventually,
    proxy::{Proxy, Request, Rule, Verb},
};

use super::replica::Replica;
use crate::support::{Scene, set};

const REPLICAS: i32 = 30;
const LEASE: &str = "myreplicaset";

/// The leader goes through the scene's proxy.
struct Pair {
    scene: Scene,
    leader: Replica,
    standby: Replica,
    standbys_proxy: Proxy,
}

impl Pair {
    async fn start(name: &str, leaders_flags: &[&str]) -> Result<Self> {
        let scene = Scene::new(name).await?;
        let leader = Replica::start(&scene, &[&["--leader-elect"], leaders_flags].concat())?;
        leader.exports(&leading(1)).await?;
        leader.ready().await?;
        let standbys_proxy = scene.cluster.proxy().await?;
        let mut command = Replica::command(&scene, standbys_proxy.kubeconfig());
        let standby = Replica::spawn(command.arg("--leader-elect"))?;
        standby.ready().await?;
        standby.exports(&leading(0)).await?;
        let created = r#"workload_children_created_total{controller="myreplicaset",kind="Pod"} 0"#;
        standby.exports(created).await?;
        let watches = || async { anyhow::Ok(standbys_proxy.count(Verb::Watch, "pods")) };
        eventually("the standby watches", watches).is(1).await?;
        Ok(Self {
            scene,
            leader,
            standby,
            standbys_proxy,
        })
    }

    /// Returns once three Pods exist and the creates of the next four are on their way.
    async fn scale_up_part_way(&self) -> Result<Rule> {
        let in_flight = self.scene.proxy.on(Verb::Create, "pods").skip(3).stall();
        self.scene.create_set(set("web", REPLICAS)).await?;
        in_flight.fired_times(4).await?;
        Ok(in_flight)
    }

    async fn leader_fails(&self) -> Result<()> {
        let (status, log) = (
            self.leader.process.wait().await?,
            self.leader.process.stderr(),
        );
        ensure!(status.code() == Some(1), "{status}: {log}");
        ensure!(log.contains("lost the Lease"), "{log}");
        Ok(())
    }

    /// The count is exact without a delete, and the standby did nothing but read until the leader had sent
    /// its last write.
    async fn standby_finishes_alone(&self) -> Result<()> {
        self.scene.ready("web", REPLICAS).await?;
        self.standby.exports(&leading(1)).await?;
        let (old, new) = (self.scene.proxy.requests(), self.standbys_proxy.requests());
        ensure!(!old.iter().chain(&new).any(|it| it.verb == Verb::Delete));
        let pods = self.scene.pods.list_metadata(&Default::default()).await?;
        assert_eq!(pods.items.len(), REPLICAS as usize);
        ensure!(new.iter().any(|it| it.is(Verb::Create, "pods")));

        let is_work = |it: &&Request| it.verb.is_write() && it.resource != "leases";
        let last = old.iter().rfind(is_work).context("no write")?;
        let first = new.iter().find(|it| it.verb.is_write());
        let first = first.context("no takeover")?;
        ensure!(first.is(Verb::Update, "leases"), "{first:?}");
        ensure!(last.time < first.time, "{last:?} came after {first:?}");
        assert_eq!(last.query["timeout"], "4000ms");
        assert_eq!(lease(&self.scene).await?.lease_transitions, Some(1));
        Ok(())
    }
}

/// False for the list of one object by which an informer asks for the storage's version.
fn is_whole(list: &Request) -> bool {
    list.query["limit"] != "1"
}

fn leading(value: u8) -> String {
    format!(r#"leader_election_master_status{{name="{LEASE}"}} {value}"#)
}

fn leases(scene: &Scene) -> Api<Lease> {
    Api::namespaced(scene.client.clone(), &scene.namespace)
}

async fn lease(scene: &Scene) -> Result<LeaseSpec> {
    leases(scene).get(LEASE).await?.spec.context("no spec")
}

#[tokio::test]
async fn killed_or_frozen_leader_is_succeeded_at_the_exact_count() -> Result<()> {
    let killed = async {
        let pair = Pair::start("killed", &[]).await?;
        let in_flight = pair.scale_up_part_way().await?;
        pair.leader.process.signal(Signal::Kill)?;
        in_flight.release().await?;
        pair.standby_finishes_alone().await
    };
    // It wakes with a stale cache and 23 creates still to send.
    let frozen = async {
        let pair = Pair::start("frozen", &[]).await?;
        let in_flight = pair.scale_up_part_way().await?;
        pair.leader.process.signal(Signal::Stop)?;
        in_flight.release().await?;
        pair.scene.ready("web", REPLICAS).await?;
        pair.leader.process.signal(Signal::Continue)?;
        pair.leader_fails().await?;
        pair.standby_finishes_alone().await
    };
    let (killed, frozen) = tokio::join!(killed, frozen);
    killed.context("killed")?;
    frozen.context("frozen")
}

#[tokio::test]
async fn leader_that_cannot_renew_stops_writing_before_it_is_succeeded() -> Result<()> {
    let from_the_server = async {
        let pair = Pair::start("cut-off", &[]).await?;
        let in_flight = pair.scale_up_part_way().await?;
        pair.scene.proxy.cut_off();
        in_flight.release().await?;
        pair.leader_fails().await?;
        pair.standby_finishes_alone().await
    };
    // Its creates still succeed, and at this rate would go on for twice the Lease's length.
    let from_the_lease = async {
        let slowly = ["--kube-api-qps=1", "--kube-api-burst=4"];
        let pair = Pair::start("no-renewal", &slowly).await?;
        pair.scene.create_set(set("web", REPLICAS)).await?;
        eventually("the first Pod", || pair.scene.active("web"))
            .satisfies(|pods| !pods.is_empty())
            .await?;
        let _refusal = pair.scene.proxy.on(Verb::Update, "leases").answer(500);
        pair.leader_fails().await?;
        pair.standby_finishes_alone().await
    };
    let (server, lease) = tokio::join!(from_the_server, from_the_lease);
    server.context("cut off from the API server")?;
    lease.context("cut off from the Lease alone")
}

/// No list of the standby's is ever answered, so only its watch can show that its cache is whole.
#[tokio::test]
async fn standby_takes_over_with_its_own_cache_once_its_watch_has_caught_up() -> Result<()> {
    let pair = Pair::start("warm", &[]).await?;
    let (scene, proxy) = (&pair.scene, &pair.standbys_proxy);
    proxy.hold_watches("pods");
    let lists = proxy.on(Verb::List, "pods").when(is_whole).stall();
    scene.create_set(set("web", REPLICAS)).await?;
    scene.ready("web", REPLICAS).await?;

    pair.leader.process.signal(Signal::Terminate)?;
    lists.fired().await?;
    let watches = || async { anyhow::Ok(proxy.count(Verb::Watch, "pods")) };
    eventually("the watch is to catch up", watches)
        .is(2)
        .await?;
    pair.standby.answers("/readyz", 503).await?;
    scene.kubectl("label pods --all seen=yes").await?;
    proxy.release_watches("pods");

    scene
        .kubectl(&format!("scale mrs web --replicas={}", REPLICAS + 1))
        .await?;
    scene.ready("web", REPLICAS + 1).await?;
    assert_eq!(proxy.count(Verb::Create, "pods"), 1);
    assert_eq!(lists.count(), 1);
    Ok(())
}

#[tokio::test]
async fn standby_whose_watch_keeps_lagging_lists_before_it_acts() -> Result<()> {
    let pair = Pair::start("lagging", &[]).await?;
    let (scene, proxy) = (&pair.scene, &pair.standbys_proxy);
    proxy.hold_watches("pods");
    scene.create_set(set("web", REPLICAS)).await?;
    scene.ready("web", REPLICAS).await?;
    let failed_list = proxy.on(Verb::List, "pods").times(2).answer(500);

    pair.leader.process.signal(Signal::Terminate)?;
    failed_list.fired_times(2).await?;
    scene
        .kubectl(&format!("scale mrs web --replicas={}", REPLICAS + 1))
        .await?;
    let replicas = || scene.kubectl("get mrs web -o jsonpath={.status.replicas}");
    eventually("the new Pod is counted", replicas)
        .is((REPLICAS + 1).to_string())
        .await?;
    assert_eq!(proxy.count(Verb::Create, "pods"), 1);
    Ok(())
}

/// The round goes on without a kind that cannot be listed, so its watch must not count for it as well.
#[tokio::test]
async fn new_leader_recovers_from_lists_that_keep_failing_while_its_watch_works() -> Result<()> {
    let pair = Pair::start("failing-lists", &[]).await?;
    let (scene, proxy) = (&pair.scene, &pair.standbys_proxy);
    scene.create_set(set("web", 1)).await?;
    scene.ready("web", 1).await?;
    let failing = proxy
        .on(Verb::List, "pods")
        .when(is_whole)
        .times(3)
        .answer(500);
    let slow = proxy.on(Verb::List, "pods").when(is_whole).stall();

    pair.leader.process.signal(Signal::Terminate)?;
    failing.fired_times(3).await?;
    slow.fired().await?;
    scene.kubectl("label pods --all seen=yes").await?;
    slow.release().await?;
    scene.kubectl("scale mrs web --replicas=2").await?;
    scene.ready("web", 2).await?;
    assert_eq!(proxy.count(Verb::Create, "pods"), 1);
    Ok(())
}

#[tokio::test]
async fn sigterm_finishes_the_writes_under_way_and_hands_over() -> Result<()> {
    let pair = Pair::start("sigterm", &[]).await?;
    let held = lease(&pair.scene).await?;
    assert_eq!(held.lease_duration_seconds, Some(15));
    assert!(held.acquire_time.is_some() && held.renew_time.is_some());

    let in_flight = pair.scale_up_part_way().await?;
    pair.leader.process.signal(Signal::Terminate)?;
    pair.leader.logs("shutting down").await?;
    let renewals = || async { anyhow::Ok(pair.scene.proxy.count(Verb::Update, "leases")) };
    let before = renewals().await?;
    eventually("a renewal during the drain", renewals)
        .satisfies(|count| *count > before)
        .await?;
    let draining = lease(&pair.scene).await?;
    assert_eq!(draining.holder_identity, held.holder_identity);
    in_flight.release().await?;
    assert!(pair.leader.process.wait().await?.success());

    let requests = pair.scene.proxy.requests();
    let last = requests.iter().rfind(|it| it.verb.is_write()).unwrap();
    assert_eq!(last.json()["spec"]["holderIdentity"], "", "{last:?}");
    assert_eq!(last.status, Some(200));
    assert_eq!(pair.scene.proxy.count(Verb::Create, "pods"), 7);
    assert_eq!(pair.scene.proxy.count(Verb::Create, "events"), 7);
    pair.standby_finishes_alone().await
}

#[tokio::test]
async fn shutdown_keeps_its_deadline_and_the_lease_while_a_write_may_commit() -> Result<()> {
    let scene = Scene::new("stuck").await?;
    let flags = [
        "--leader-elect",
        "--leader-elect-retry-period=200ms",
        "--shutdown-timeout=1s",
        "--request-timeout=1h",
    ];
    let leader = Replica::start(&scene, &flags)?;
    let stuck = scene.proxy.on(Verb::Create, "pods").stall();
    scene.create_set(set("web", 1)).await?;
    stuck.fired().await?;
    let holder = lease(&scene).await?.holder_identity;

    let log = leader.stop().await?;
    assert!(log.contains("leaving it to expire"), "{log}");
    assert_eq!(lease(&scene).await?.holder_identity, holder);
    Ok(())
}

#[tokio::test]
async fn lease_is_renewed_and_restored_while_creates_wait_for_the_rate_limit() -> Result<()> {
    let scene = Scene::new("renewal").await?;
    let flags = [
        "--leader-elect",
        "--leader-elect-retry-period=100ms",
        "--kube-api-qps=0.001",
        "--kube-api-burst=6",
    ];
    let _leader = Replica::start(&scene, &flags)?;
    scene.create_set(set("web", 200)).await?;
    eventually("the first Pods", || scene.active("web"))
        .satisfies(|pods| pods.len() >= 3)
        .await?;

    let renewals = || async { anyhow::Ok(scene.proxy.count(Verb::Update, "leases")) };
    let before = renewals().await?;
    eventually("ten more renewals", renewals)
        .satisfies(|count| *count >= before + 10)
        .await?;
    assert!(scene.proxy.count(Verb::Create, "pods") <= 6);

    let holder = lease(&scene).await?.holder_identity;
    leases(&scene).delete(LEASE, &Default::default()).await?;
    eventually("the Lease is back", || lease(&scene))
        .satisfies(|lease| lease.holder_identity == holder)
        .await?;
    Ok(())
}

#[tokio::test]
async fn lease_in_a_terminating_namespace_is_not_blamed_on_the_roles() -> Result<()> {
    let scene = Scene::new("terminating").await?;
    scene.kubectl("create configmap stays").await?;
    let finalizer = r#"{"metadata":{"finalizers":["example.com/stay"]}}"#;
    scene
        .kubectl(&format!("patch configmap stays -p {finalizer}"))
        .await?;
    scene
        .kubectl(&format!(
            "delete namespace {} --wait=false",
            scene.namespace
        ))
        .await?;
    let create = || async {
        anyhow::Ok(
            scene
                .kubectl("create configmap probe --dry-run=server")
                .await
                .is_err(),
        )
    };
    eventually("creates are refused", create).is(true).await?;

    let options = scene.options().leader_elect(true);
    let run = Manager::new("late").run(scene.proxy.config(), options, std::future::pending());
    let error = run.await.unwrap_err().to_string();
    assert!(error.contains("Choose an existing namespace"), "{error}");
    Ok(())
}
