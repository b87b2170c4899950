//! Trouble with one request, object or kind must neither stop the rest nor go unseen.

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde::Deserialize;
use serde_json::{Value, json};
use workload_sdk::{
    Action, Controller, Error, Manager, PodView, State, View, ranking,
    rollout::{Keys, Revision},
};
use workload_sdk_testkit::proxy::{Reply, Verb};

use super::trial::{Trial, annotation, manager};
use crate::support::{
    Cx, Log, Outcome, Set, claiming, failure, parked_pod, parked_set, report, report_count,
};

#[tokio::test]
async fn retry_after_holds_up_only_the_owner_that_got_it() -> Result<()> {
    let trial = Trial::new("retry-after").await?;
    let _controller = trial.start_with(1).await?;
    let creates = trial
        .proxy
        .on(Verb::Create, "pods")
        .when(|it| it.json()["metadata"]["labels"]["app"] == "slow");
    let busy = creates.answer(Reply::status(503).retry_after(60));
    trial.create_set(parked_set("slow", 1)).await?;
    trial.status("slow", |it| failure(it).is_some()).await?;
    drop(busy);
    trial.resize(2).await?;
    // Had everything waited, the first set would have had its Pod by now.
    assert_eq!(trial.active("slow").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn delete_that_got_no_answer_cannot_take_a_pod_that_is_wanted_again() -> Result<()> {
    let trial = Trial::new("cancelled").await?;
    let _controller = trial.start_with(2).await?;
    let late = trial
        .proxy
        .on(Verb::Delete, "pods")
        .answer_then_forward(504);
    trial.scale("web", 1).await?;
    late.fired().await?;
    trial.resize(2).await?;
    late.release().await?;
    assert_eq!(trial.active("web").await?, ["pod-0", "pod-1"]);
    Ok(())
}

#[tokio::test]
async fn conflict_that_lasts_shows_in_the_condition() -> Result<()> {
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut pods = cx.claim::<PodView>().await?;
        let rolled = pods
            .keep_each(Keys::ordinals(0, 1), Revision::of(&set.spec.template))
            .await;
        report(&set, &cx, &pods, rolled.into_result()).await
    }
    let trial = Trial::new("lasting").await?;
    let mut stranger = parked_pod("web-0", "other");
    stranger["metadata"]["finalizers"] = json!(["example.com/stay"]);
    trial.create_pod(stranger).await?;
    trial.delete_pod("web-0").await?;
    trial.create_set(parked_set("web", 1)).await?;
    let _controller =
        trial.run(Manager::new("trial").controller(claiming(reconcile).stores_revisions()));
    let message = trial.failure_message("LastingConflict").await?;
    assert!(message.contains("web-0"), "{message}");
    trial
        .patch_pod("web-0", json!({ "metadata": { "finalizers": null } }))
        .await?;
    trial.counted(1).await
}

#[tokio::test]
async fn view_that_panics_over_one_pod_stops_nothing() -> Result<()> {
    #[derive(Deserialize)]
    struct Brittle {
        metadata: Value,
    }
    impl View for Brittle {
        type Resource = Pod;

        fn state(&self) -> State {
            assert_ne!(self.metadata["annotations"]["panic"], "state");
            State::Active
        }

        fn same_as(&self, _: &Self) -> bool {
            assert_ne!(self.metadata["annotations"]["panic"], "same_as");
            true
        }
    }
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut pods = cx.claim::<Brittle>().await?;
        pods.scale_to(
            set.spec.replicas,
            &set.spec.template,
            &ranking::oldest_first(),
        )
        .await?;
        report_count(&set, &cx, pods.count()).await
    }
    let trial = Trial::new("brittle").await?;
    trial.seed(3).await?;
    let controller = trial.run(manager::<Brittle, _>(reconcile));
    trial.counted(3).await?;
    trial
        .patch_pod("pod-0", annotation("panic", "state"))
        .await?;
    trial
        .patch_pod("pod-1", annotation("panic", "same_as"))
        .await?;
    trial.delete_pod("pod-2").await?;
    trial.until_sent(1, Verb::Create, "pods").await?;
    trial.resize(4).await?;
    controller.stop().await
}

#[tokio::test]
async fn cache_that_cannot_be_listed_after_an_outage_is_not_read() -> Result<()> {
    static ANSWERS: Log<Option<&str>> = Log::new();
    async fn reconcile(_: Set, cx: Cx) -> Outcome {
        ANSWERS.push(
            cx.get::<ConfigMap>("settings")
                .err()
                .map(|error| error.reason()),
        );
        Ok::<_, Error>(Action::await_change())
    }
    let trial = Trial::new("stale-read").await?;
    trial.seed(0).await?;
    let _controller = trial
        .run(Manager::new("trial").controller(Controller::new(reconcile).reads::<ConfigMap>()));
    ANSWERS.until("a first answer", |all| all == [None]).await?;
    let broken = trial.proxy.on(Verb::List, "configmaps").answer(500);
    trial.proxy.expire_watches("configmaps");
    ANSWERS
        .until("a refusal", |all| {
            all.last() == Some(&Some("CacheUnavailable"))
        })
        .await?;
    drop(broken);
    ANSWERS
        .until("an answer again", |all| all.last() == Some(&None))
        .await
        .map(drop)
}
