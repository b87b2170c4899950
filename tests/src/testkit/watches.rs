//! The fault proxy's holds, cuts and forced relists. ConfigMaps are watched, since nothing but the
//! test changes them.

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, WatchEvent};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use tokio::time::timeout;
use workload_sdk_testkit::eventually;
use workload_sdk_testkit::proxy::{Proxy, Verb};

use super::setup;

const MAPS: &str = "configmaps";

struct Scene {
    proxy: Proxy,
    proxied: Api<ConfigMap>,
    direct: Api<ConfigMap>,
    /// A version from before the test's first change.
    start: String,
}

type Events = BoxStream<'static, String>;

impl Scene {
    async fn new() -> Result<Self> {
        let (cluster, namespace, _) = setup().await?;
        let proxy = cluster.proxy().await?;
        let proxied = Api::namespaced(proxy.config().try_into()?, &namespace);
        let direct = Api::<ConfigMap>::namespaced(cluster.client()?, &namespace);
        let start = direct
            .list(&Default::default())
            .await?
            .metadata
            .resource_version
            .unwrap();
        Ok(Self {
            proxy,
            proxied,
            direct,
            start,
        })
    }

    async fn add(&self, name: &str) -> Result<()> {
        let metadata = ObjectMeta {
            name: Some(name.into()),
            ..Default::default()
        };
        self.direct
            .create(
                &Default::default(),
                &ConfigMap {
                    metadata,
                    ..Default::default()
                },
            )
            .await?;
        Ok(())
    }

    async fn watch(&self) -> Result<Events> {
        let params = kube::api::WatchParams::default().disable_bookmarks();
        let describe = |event| match event {
            Ok(WatchEvent::<ConfigMap>::Added(map)) => map.name_any(),
            Ok(WatchEvent::Error(status)) => format!("{} {}", status.code, status.message),
            Ok(other) => format!("{other:?}"),
            Err(_) => "broken".to_owned(),
        };
        Ok(self
            .proxied
            .watch(&params, &self.start)
            .await?
            .map(describe)
            .boxed())
    }
}

async fn next(events: &mut Events) -> Result<String> {
    Ok(timeout(Duration::from_secs(120), events.next())
        .await?
        .unwrap_or("ended".into()))
}

#[tokio::test]
async fn hold_covers_old_and_new_watches_and_loses_nothing() -> Result<()> {
    let scene = Scene::new().await?;
    let mut old = scene.watch().await?;
    scene.proxy.hold_watches(MAPS);
    scene.add("a").await?;
    scene.add("b").await?;
    let mut new = scene.watch().await?;
    assert_eq!(
        scene.proxied.list(&Default::default()).await?.items.len(),
        2
    );
    let either = futures::future::select(old.next(), new.next());
    assert!(
        timeout(Duration::from_millis(500), either).await.is_err(),
        "an event got past the hold"
    );

    scene.proxy.release_watches(MAPS);
    for events in [&mut old, &mut new] {
        assert_eq!([next(events).await?, next(events).await?], ["a", "b"]);
    }
    Ok(())
}

#[tokio::test]
async fn cut_breaks_a_watch_that_can_then_resume() -> Result<()> {
    let scene = Scene::new().await?;
    let mut events = scene.watch().await?;
    scene.proxy.cut_watches(MAPS);
    scene.add("a").await?;
    let end = next(&mut events).await?;
    assert!(matches!(&*end, "broken" | "ended"), "{end}");
    assert_eq!(next(&mut scene.watch().await?).await?, "a");
    Ok(())
}

#[tokio::test]
async fn expiry_drops_held_events_and_lasts_until_a_list() -> Result<()> {
    const REAL_410: &str = "410 too old resource version: 1 ";
    let scene = Scene::new().await?;
    let open = [scene.watch().await?, scene.watch().await?];
    scene.proxy.hold_watches(MAPS);
    scene.add("a").await?;
    scene.proxy.expire_watches(MAPS);
    scene.proxy.release_watches(MAPS);
    for mut events in open.into_iter().chain([scene.watch().await?]) {
        let event = next(&mut events).await?;
        assert!(event.starts_with(REAL_410), "{event}");
        assert_eq!(next(&mut events).await?, "ended");
    }
    scene.proxied.list(&Default::default()).await?;
    assert_eq!(next(&mut scene.watch().await?).await?, "a");
    Ok(())
}

#[tokio::test]
async fn forced_relist_returns_once_the_client_watches_again() -> Result<()> {
    let scene = Scene::new().await?;
    let client =
        tokio::spawn(watcher(scene.proxied.clone(), Default::default()).for_each(async |_| ()));
    let watches = || async { anyhow::Ok(scene.proxy.count(Verb::Watch, MAPS)) };
    eventually("the client watches", watches).is(1).await?;
    for lists in [2, 3] {
        scene.proxy.force_relist(MAPS).await?;
        assert_eq!(scene.proxy.count(Verb::List, MAPS), lists);
        assert_eq!(scene.proxy.requests().last().unwrap().verb, Verb::Watch);
    }
    client.abort();
    Ok(())
}
