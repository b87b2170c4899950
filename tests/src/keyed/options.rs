//! `protect`, `classify`, `retire`, eviction and rankers combine with keys, with rollouts, and with
//! children that are not Pods.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::json;
use workload_sdk::{
    Action, Child, Context, Controller, Error, Manager, PodView, Selector, State,
    children::{Removal, Retire},
    ranking,
    rollout::{Keys, Revision},
};
use workload_sdk_testkit::{eventually, proxy::Verb};
use workloads::{MyDeployment, MyStatefulSet};

use super::workload::Workload;
use crate::support::Log;

/// Keeps a ConfigMap with the template's image, for each word of the annotation `zones` or else for
/// each replica. Their labels direct it, and it logs each call of `retire`.
fn maps(retired: Arc<Log<String>>) -> Manager {
    let reconcile = move |owner: Arc<MyDeployment>, cx: Context<MyDeployment>| {
        let retired = retired.clone();
        async move {
            let image = json!(owner.spec.template)["spec"]["containers"][0]["image"].take();
            let prototype = json!({ "metadata": { "labels": { "image": image } } });
            let prototype: ConfigMap = serde_json::from_value(prototype).map_err(Error::other)?;
            let (revision, strategy) = (Revision::of(&prototype), &owner.spec.strategy);
            let ranker = ranking::by_key("zone", |map: &Child<ConfigMap>| {
                map.label("zone").map(str::to_owned)
            });
            let retire = |map: Child<ConfigMap>, _| {
                retired.push(map.label("zone").unwrap_or("any").to_owned());
                let answer = map
                    .label("draining")
                    .map_or(Retire::Delete, |_| Retire::Draining);
                async move { Ok::<_, Error>(answer) }
            };
            let protect = |map: &Child<ConfigMap>| map.label("busy").is_some();
            let mut maps = cx.claim::<ConfigMap>().await?.classified_by(|map| {
                map.label("spent")
                    .map_or(State::Active, |_| State::Succeeded)
            });
            let rolled = match owner.annotations().get("zones") {
                Some(zones) => {
                    let rollout =
                        maps.keep_each(Keys::labelled("zone", zones.split(' ')), revision);
                    let rollout = rollout
                        .ranked_by(&ranker)
                        .strategy(&strategy.clone().into());
                    rollout.protect(protect).retire(retire).await
                }
                None => {
                    let rollout = maps.roll_to(owner.spec.replicas, revision, &ranker);
                    rollout
                        .strategy(strategy)
                        .protect(protect)
                        .retire(retire)
                        .await
                }
            };
            cx.set_status(&rolled.status(owner.status.as_ref())).await?;
            rolled.into_result().map(|_| Action::await_change())
        }
    };
    let controller = Controller::new(reconcile).owns::<ConfigMap>();
    Manager::new("maps").controller(controller.stores_revisions())
}

struct Maps {
    owner: Workload,
    api: Api<ConfigMap>,
    retired: Arc<Log<String>>,
}

impl Maps {
    async fn start(zones: Option<&str>) -> Result<Self> {
        let (mut owner, retired) = (
            Workload::without_controller("MyDeployment").await?,
            Arc::new(Log::new()),
        );
        owner.controller = Some(owner.run(maps(retired.clone())));
        let one_at_a_time = json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } });
        let mut manifest = owner.manifest(&json!({ "replicas": 3, "strategy": one_at_a_time }))?;
        manifest.metadata.annotations =
            zones.map(|it| BTreeMap::from([("zones".into(), it.into())]));
        owner.api.create(&Default::default(), &manifest).await?;
        owner.complete().await?;
        let api = Api::namespaced(owner.client.clone(), &owner.namespace);
        Ok(Self {
            owner,
            api,
            retired,
        })
    }

    /// Each as its zone, if it has one, and its image, with its name and UID.
    async fn all(&self) -> Result<Vec<(String, ConfigMap)>> {
        let word = |map: &ConfigMap| {
            let labels = ["zone", "image"].map(|key| map.labels().get(key).cloned());
            labels.into_iter().flatten().collect::<Vec<_>>().join(":")
        };
        let all = self.api.list(&Default::default()).await?;
        let mut all: Vec<_> = all.into_iter().map(|it| (word(&it), it)).collect();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(all)
    }

    async fn are(&self, expected: &str) -> Result<()> {
        let words = || async {
            let words: Vec<_> = self.all().await?.into_iter().map(|it| it.0).collect();
            anyhow::Ok(words.join(" "))
        };
        eventually("the maps", words).is(expected).await?;
        Ok(())
    }

    async fn label(&self, map: &ConfigMap, label: &str, is_set: bool) -> Result<()> {
        let patch = json!({ "metadata": { "labels": { label: is_set.then_some("yes") } } });
        let (name, patch) = (map.name_any(), Patch::Merge(patch));
        self.api.patch(&name, &Default::default(), &patch).await?;
        Ok(())
    }
}

#[tokio::test]
async fn keys_are_replaced_in_the_rankers_order_and_a_protected_child_stays() -> Result<()> {
    let maps = Maps::start(Some("a b c d a")).await?;
    let first = maps.all().await?;
    maps.label(&first[1].1, "busy", true).await?;
    maps.label(&first[2].1, "draining", true).await?;
    maps.owner.set_image("v2").await?;
    maps.are("a:v2 b:v1 c:v1 d:v1").await?;
    // The draining child spends the budget, and its key gets no second one.
    let is_asked = |all: &[String]| all.iter().any(|it| it == "c");
    maps.retired.until("c is asked", is_asked).await?;
    maps.owner.another_pass().await?;
    maps.are("a:v2 b:v1 c:v1 d:v1").await?;

    maps.label(&first[2].1, "draining", false).await?;
    maps.are("a:v2 b:v1 c:v2 d:v2").await?;
    maps.owner.complete().await?;
    let mut asked = maps.retired.all();
    asked.dedup();
    assert_eq!(asked, ["a", "c", "d"]);
    Ok(())
}

#[tokio::test]
async fn child_that_is_classified_as_finished_or_has_lost_its_key_is_replaced() -> Result<()> {
    let maps = Maps::start(Some("a b")).await?;
    let first = maps.all().await?;
    maps.label(&first[0].1, "spent", true).await?;
    maps.label(&first[1].1, "zone", false).await?;
    let is_new = |map: &ConfigMap| first.iter().all(|old| old.1.uid() != map.uid());
    eventually("the maps", || maps.all())
        .satisfies(|all| all.iter().all(|it| is_new(&it.1)))
        .await?;
    maps.are("a:v1 b:v1").await?;
    assert_eq!(maps.owner.another_pass().await?["replicas"], 2);
    Ok(())
}

#[tokio::test]
async fn rollout_of_a_pool_waits_for_retire_and_counts_by_classify() -> Result<()> {
    let maps = Maps::start(None).await?;
    let first = maps.all().await?;
    maps.label(&first[0].1, "spent", true).await?;
    maps.are("v1 v1 v1 v1").await?;
    for (_, map) in maps.all().await? {
        maps.label(&map, "draining", true).await?;
    }
    maps.owner.set_image("v2").await?;
    // A victim no longer counts, so each is replaced while it drains.
    maps.are("v1 v1 v1 v1 v2 v2 v2").await?;
    for (_, map) in maps.all().await? {
        maps.label(&map, "draining", false).await?;
    }
    maps.are("v1 v2 v2 v2").await?;
    assert_eq!(maps.owner.complete().await?["replicas"], 3);
    Ok(())
}

#[tokio::test]
async fn named_keys_are_evicted_on_request() -> Result<()> {
    async fn reconcile(
        set: Arc<MyStatefulSet>,
        cx: Context<MyStatefulSet>,
    ) -> Result<Action, Error> {
        let keys = ["east", "west"]
            .into_iter()
            .take(set.spec.replicas as usize);
        let mut pods = cx.claim::<PodView>().await?;
        let rollout = pods.keep_each(Keys::named(keys), Revision::of(&set.spec.template));
        let rolled = rollout.remove_by(Removal::Evict).await;
        rolled.into_result().map(|_| Action::await_change())
    }
    let controller = Controller::new(reconcile).stores_revisions();
    let controller = controller.claims::<PodView>(|it| Selector::try_from(&it.spec.selector));
    let set = Workload::without_controller("MyStatefulSet").await?;
    let _running = set.run(Manager::new("named").controller(controller));
    set.create(json!({ "replicas": 2 })).await?;
    set.runs("east:v1 west:v1").await?;
    set.set_image("v2").await?;
    set.runs("east:v2 west:v2").await?;
    set.edit(json!({ "replicas": 1 })).await?;
    set.runs("east:v2").await?;
    assert_eq!(set.proxy.count(Verb::Delete, "pods"), 0);
    Ok(())
}
