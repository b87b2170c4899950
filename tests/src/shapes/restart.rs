//! What an owner has begun is not forgotten with the process.

use anyhow::Result;
use workload_sdk::{Action, Error, PodView, children::Retire};
use workload_sdk_testkit::eventually;

use super::{by_name, idle_pods, keeps, label, run};
use crate::support::{Cx, Log, Outcome, Scene, Set, claiming, parked_set};

#[tokio::test]
async fn victim_of_retire_stays_one_over_a_restart_and_a_scale_up() -> Result<()> {
    static ASKED: Log<String> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut pods = cx.claim::<PodView>().await?;
        let ranker = by_name();
        let scaling = pods.scale_to(set.spec.replicas, &set.spec.template, &ranker);
        let scaled = scaling.retire(async |pod, _| {
            ASKED.push(pod.name().to_owned());
            Ok::<_, Error>(if pod.label("drained").is_some() {
                Retire::Delete
            } else {
                Retire::Draining
            })
        });
        scaled.await.map(|_| Action::await_change())
    }
    let scene = Scene::new("drain-restart").await?;
    idle_pods(&scene, &["a", "b"]).await?;
    scene.create_set(parked_set("web", 1)).await?;
    let controller = run(&scene, claiming(reconcile));
    ASKED
        .until("the victim is asked", |all| !all.is_empty())
        .await?;
    controller.stop().await?;

    scene.scale("web", 2).await?;
    let _controller = run(&scene, claiming(reconcile));
    let all = eventually("its replacement", || scene.active("web"))
        .satisfies(|pods| pods.len() == 3)
        .await?;
    label(&scene, "a", "drained", Some("yes")).await?;
    keeps(&scene, &["b", &all[2]]).await
}
