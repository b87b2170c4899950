//! `sessionpool` from one stored version to the next.

use anyhow::Result;
use kube::{Api, CustomResourceExt, api::DynamicObject};
use serde_json::json;
use sessionpool::{SessionPool, v1alpha1};
use workload_sdk::{Manager, Options};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{
    installed::{CRD, Installed, SYSTEM, old_pool},
    laptop::assert_refused,
};

use crate::support::{Running, Scene, parked_pod, parked_set};

const POOLS: usize = 130;

#[tokio::test]
async fn objects_are_rewritten_across_a_crash_and_only_then_can_their_version_go() -> Result<()> {
    let installed = Installed::empty().await?;
    installed
        .apply(
            &Manager::new("sessionpool")
                .crd::<v1alpha1::SessionPool>()
                .crd_yaml()?,
        )
        .await?;
    let applied = old_pool("applied", ":80").to_string();
    let apply = |pool: String| {
        installed
            .cluster
            .kubectl(["apply", "--server-side", "-f", "-"])
            .stdin(pool)
            .into_future()
    };
    eventually("the kind is served", || apply(applied.clone()))
        .satisfies(|_| true)
        .await?;
    let pools = Api::<DynamicObject>::namespaced_with(
        installed.cluster.client()?,
        "default",
        &v1alpha1::SessionPool::api_resource(),
    );
    for number in 1..POOLS {
        pools
            .create(
                &Default::default(),
                &serde_json::from_value(old_pool(&format!("pool-{number:03}"), ":80"))?,
            )
            .await?;
    }
    installed.apply(&sessionpool::manager().crd_yaml()?).await?;
    installed.apply_manifests(&[]).await?;

    let only_v1 = || {
        Manager::new("sessionpool")
            .crd::<SessionPool>()
            .leader_task("idle", |_| async { Ok(()) })
    };
    let too_early = only_v1().run(
        installed.config().await?,
        Default::default(),
        std::future::pending(),
    );
    assert_refused(
        too_early.await.map_err(Into::into),
        "may still be stored as v1alpha1",
    );

    // It has no controller, whose own writes would migrate the pools.
    let converter = || Manager::new("sessionpool").converts::<v1alpha1::SessionPool, SessionPool>();
    let proxy = installed.cluster.proxy().await?;
    let mut config = proxy.config();
    config.default_namespace = SYSTEM.into();
    config.auth_info.impersonate = Some(format!("system:serviceaccount:{SYSTEM}:sessionpool"));
    let options = || Installed::options().leader_elect(false);
    let stalled = proxy.on(Verb::Patch, "sessionpools").skip(110).stall();
    let first = installed
        .start_with(converter(), config.clone(), options())
        .await?;
    stalled.fired().await?;
    drop(first);
    stalled.discard();
    let stored = format!("get {CRD} -o jsonpath={{.status.storedVersions}}");
    installed.shows(&stored, r#"["v1alpha1","v1"]"#).await?;
    let rewrites = Vec::from_iter(
        proxy
            .requests()
            .into_iter()
            .filter(|request| request.is(Verb::Patch, "sessionpools")),
    );
    assert!((rewrites[100].time - rewrites[0].time).as_secs() >= 4);

    proxy.clear_requests();
    let failures = proxy
        .on(Verb::Patch, "sessionpools")
        .name("pool-120")
        .times(2)
        .answer(500);
    let second = installed.start_with(converter(), config, options()).await?;
    installed.shows(&stored, r#"["v1"]"#).await?;
    failures.fired_times(2).await?;
    assert_eq!(proxy.count(Verb::Patch, "sessionpools"), POOLS - 100 + 2);
    drop(second);

    // With no webhook and no other version, only what is stored as v1 can be read.
    installed.apply(&only_v1().crd_yaml()?).await?;
    installed
        .kubectl("delete validatingwebhookconfiguration sessionpool")
        .await?;
    installed.cluster.restart_api_server().await?;
    for (field, value) in [("spec.port", "80"), ("metadata.generation", "1")] {
        installed
            .shows(
                &format!("get sessionpools.v1.apps.example.com -o jsonpath={{.items[*].{field}}}"),
                &[value; POOLS].join(" "),
            )
            .await?;
    }
    let as_v1 = SessionPool::try_from(serde_json::from_str::<v1alpha1::SessionPool>(&applied)?)
        .map_err(anyhow::Error::msg)?;
    let as_v1 = serde_json::to_string(&SessionPool::new("applied", as_v1.spec))?;
    assert_refused(
        apply(as_v1.clone()).await.map_err(Into::into),
        "invalid group/version",
    );
    let _last = Running::start(
        only_v1(),
        installed.config().await?,
        Options::default().leader_elect(false),
    );
    eventually("an apply works again", || apply(as_v1.clone()))
        .satisfies(|_| true)
        .await?;
    Ok(())
}

#[tokio::test]
async fn children_of_a_dropped_version_are_still_collected() -> Result<()> {
    let scene = Scene::new("references").await?;
    let set = scene.create_set(parked_set("web", 1)).await?;
    let mut pod = parked_pod("old", "web");
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "apps.example.com/v0", "kind": "MyReplicaSet", "name": "web", "uid": set.metadata.uid, "controller": true,
    }]);
    scene.create_pod(pod).await?;
    let refusal = scene.proxy.on(Verb::Patch, "pods").answer(403);
    let _controller = scene.start();
    scene.scale("web", 2).await?;
    scene.status("web", |status| status.replicas == 2).await?;
    drop(refusal);
    scene
        .shows(
            "get pod old -o jsonpath={..ownerReferences[*].apiVersion}",
            "apps.example.com/v1",
        )
        .await?;
    scene.kubectl("delete mrs web").await?;
    scene.shows("get pods -o name", "").await
}
