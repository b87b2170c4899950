//! An owner that is deleted or replaced, with the cache none the wiser.

use anyhow::Result;
use kube::{Resource, ResourceExt, api::DeleteParams};
use serde_json::json;
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::trial::{SETS, Trial};
use crate::support::{History, parked_pod, parked_set};

async fn until_gone(trial: &Trial) -> Result<()> {
    eventually("the set is gone", || trial.sets.get_opt("web"))
        .satisfies(Option::is_none)
        .await?;
    Ok(())
}

#[tokio::test]
async fn owner_that_is_gone_going_or_replaced_unseen_adopts_nothing() -> Result<()> {
    for fate in ["gone", "going", "replaced"] {
        let trial = Trial::new(fate).await?;
        let controller = trial.start_with(0).await?;
        trial.proxy.hold_watches(SETS);
        if fate == "going" {
            let finalizer = json!({ "metadata": { "finalizers": ["example.com/hold"] } });
            trial.patch_set("web", finalizer).await?;
        }
        trial.sets.delete("web", &Default::default()).await?;
        if fate == "replaced" {
            let mut successor = parked_set("other", 0);
            successor["metadata"]["name"] = "web".into();
            trial.create_set(successor).await?;
        }

        let check = trial.proxy.on(Verb::Get, SETS).stall();
        trial.create_pod(parked_pod("orphan", "web")).await?;
        check.fired().await?;
        let passes = controller.passes();
        check.release().await?;
        controller.until_pass_after(passes).await?;
        assert_eq!(trial.proxy.count(Verb::Patch, "pods"), 0, "{fate}");
        assert!(!trial.is_owned("orphan").await?, "{fate}");
    }
    Ok(())
}

#[tokio::test]
async fn owner_recreated_under_the_same_name_starts_afresh() -> Result<()> {
    let trial = Trial::new("recreated").await?;
    let controller = trial.start_with(0).await?;
    let old = json!(trial.sets.get("web").await?.uid());
    let unknown = trial.proxy.on(Verb::Create, "pods");
    let unknown = unknown.when(move |it| it.json()["metadata"]["ownerReferences"][0]["uid"] == old);
    let _unknown = unknown.answer(504);
    trial.scale("web", 1).await?;
    trial.failing("FailedCreate").await?;
    let reserved = trial.targets(Verb::Create).remove(0);

    // All that the controller sees is another UID under the name.
    trial.proxy.hold_watches(SETS);
    trial.sets.delete("web", &Default::default()).await?;
    trial.create_set(parked_set("web", 2)).await?;
    trial.proxy.force_relist(SETS).await?;
    trial.counted(2).await?;

    let active = trial.active("web").await?;
    assert!(
        active.len() == 2 && !active.contains(&reserved),
        "{active:?}"
    );
    controller.until("workload_cache_owners", 1).await
}

#[tokio::test]
async fn predecessors_children_are_read_live_before_any_create() -> Result<()> {
    let trial = Trial::new("inherited").await?;
    let _controller = trial.start_with(2).await?;
    trial.proxy.hold_watches("pods");
    trial.orphan_pods_of("web").await?;
    until_gone(&trial).await?;
    trial.create_set(parked_set("web", 2)).await?;
    trial.counted(2).await?;

    assert_eq!(trial.active("web").await?, ["pod-0", "pod-1"]);
    assert_eq!(trial.proxy.count(Verb::Create, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn predecessors_children_that_were_handed_over_unseen_are_counted() -> Result<()> {
    let trial = Trial::new("handed-over").await?;
    let _controller = trial.start_with(1).await?;
    trial.proxy.hold_watches("pods");
    trial.proxy.hold_watches(SETS);
    trial.orphan_pods_of("web").await?;
    until_gone(&trial).await?;
    let successor = trial.create_set(parked_set("web", 1)).await?;
    let owners =
        json!({ "metadata": { "ownerReferences": [successor.controller_owner_ref(&())] } });
    trial.patch_pod("pod-0", owners).await?;
    trial.proxy.release_watches(SETS);
    trial.counted(1).await?;

    assert_eq!(trial.proxy.count(Verb::Create, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn children_collected_after_an_unseen_deletion_are_not_replaced_without_end() -> Result<()> {
    let trial = Trial::new("collected").await?;
    let controller = trial.start_with(1).await?;
    trial.proxy.hold_watches(SETS);
    trial.proxy.clear_requests();
    trial.sets.delete("web", &Default::default()).await?;
    trial.until_sent(1, Verb::Get, SETS).await?;
    trial.proxy.release_watches(SETS);
    controller.until("workload_cache_owners", 0).await?;

    assert!(trial.proxy.count(Verb::Create, "pods") <= 1);
    Ok(())
}

#[tokio::test]
async fn young_child_is_replaced_before_its_owner_is_read_but_only_once_after_an_unseen_deletion()
-> Result<()> {
    let trial = Trial::new("young").await?;
    let controller = trial.start_with(1).await?;
    let until_answered = |reads| {
        let trial = &trial;
        async move {
            let answered = || async {
                let requests = trial.proxy.requests();
                anyhow::Ok(
                    requests
                        .iter()
                        .filter(|it| it.is(Verb::Get, SETS) && it.status.is_some())
                        .count(),
                )
            };
            eventually("the owner has been read", answered)
                .is(reads)
                .await
                .map(drop)
        }
    };
    trial.proxy.clear_requests();
    // The adopted Pod is not young. The first young one is replaced between two reads.
    for (creates, reads) in [(1, 0), (2, 2), (3, 3)] {
        let pod = eventually("one Pod", || trial.active("web"))
            .satisfies(|pods| pods.len() == 1)
            .await?;
        trial.pods.delete(&pod[0], &Default::default()).await?;
        trial.until_sent(creates, Verb::Create, "pods").await?;
        until_answered(reads).await?;
    }
    let requests = trial.proxy.requests();
    let order = requests
        .iter()
        .filter(|it| it.is(Verb::Get, SETS) || it.is(Verb::Create, "pods"));
    let (create, read) = (Verb::Create, Verb::Get);
    assert_eq!(
        Vec::from_iter(order.map(|it| it.verb)),
        [create, read, create, read, create, read]
    );

    trial.proxy.hold_watches(SETS);
    trial.proxy.clear_requests();
    trial.sets.delete("web", &Default::default()).await?;
    // One read follows each create. Any further one came before a create, and has prevented it.
    let reads_and_creates = || async {
        let reads = trial.proxy.count(Verb::Get, SETS);
        anyhow::Ok((reads, trial.proxy.count(Verb::Create, "pods")))
    };
    eventually("a create has waited for a read", reads_and_creates)
        .satisfies(|(reads, creates)| reads > creates)
        .await?;
    trial.proxy.release_watches(SETS);
    controller.until("workload_cache_owners", 0).await?;
    assert!(trial.proxy.count(Verb::Create, "pods") <= 1);
    Ok(())
}

#[tokio::test]
async fn children_orphaned_by_an_unseen_deletion_are_not_replaced() -> Result<()> {
    let trial = Trial::new("orphaned").await?;
    let controller = trial.start_with(2).await?;
    trial.proxy.hold_watches(SETS);
    trial.orphan_pods_of("web").await?;
    until_gone(&trial).await?;
    trial.proxy.force_relist("pods").await?;
    trial.proxy.release_watches(SETS);
    controller.until("workload_cache_owners", 0).await?;

    assert!(!trial.is_owned("pod-0").await? && !trial.is_owned("pod-1").await?);
    assert_eq!(trial.proxy.count(Verb::Create, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn foreground_deletion_waits_for_the_pods() -> Result<()> {
    let trial = Trial::new("foreground").await?;
    let history = History::start(&trial).await?;
    let _controller = trial.start();
    let mut set = parked_set("web", 2);
    set["spec"]["template"]["metadata"]["finalizers"] = json!(["example.com/hold"]);
    trial.create_set(set).await?;
    trial.counted(2).await?;
    let pods = trial.active("web").await?;
    trial.until_collector_knows_the_pods().await?;

    // Two watches have no common order. Here the owner's comes first.
    trial.proxy.hold_watches("pods");
    trial
        .sets
        .delete("web", &DeleteParams::foreground())
        .await?;
    trial.status("web", |_| true).await?;
    trial.proxy.release_watches("pods");
    for (pod, left) in pods.iter().zip([2, 1]) {
        trial
            .status("web", |it| {
                (it.replicas, it.terminating_replicas) == (0, left)
            })
            .await?;
        let finish = json!({ "metadata": { "finalizers": null } });
        trial.patch_pod(pod, finish).await?;
    }
    until_gone(&trial).await?;
    let record = history.end(&trial).await?;
    assert_eq!((record.created, record.deleted.len()), (2, 2));
    Ok(())
}
