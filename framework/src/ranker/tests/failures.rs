//! Rankers and lookups that fail, hang or answer wrongly.

use std::{error::Error, future::pending, io, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Pods, Rules, children, pod, told};
use crate::{
    Child, PodView,
    ranking::{self, Cost, DeletionRanker, OnFailure, RankError, Ranking, Request, Victim, choose},
};

const SECOND: Duration = Duration::from_secs(1);

/// Answers with these Pods, each at a cost that no candidate has.
struct Answers(&'static [&'static str]);

impl DeletionRanker<(), PodView> for Answers {
    fn rank<'a>(&'a self, _: &'a Request<'_, (), PodView>) -> Ranking<'a, PodView> {
        let copy = |name| pod(name).with(|pod| pod.cost = 99).child();
        let victims = self.0.iter().map(|name| Victim::new(&copy(name), "mine"));
        Box::pin(std::future::ready(Ok(victims.collect())))
    }
}

fn abc() -> Pods {
    children(&["a", "b", "c"].map(pod))
}

/// The first two to go, or the error, and the number of failures that were covered up.
async fn two(ranker: impl DeletionRanker<(), PodView>) -> (String, u64) {
    let pods = abc();
    let request = Request::new(&(), &pods, 2);
    let text = match choose(&ranker, &request).await {
        Ok(victims) => told(&victims).join(", "),
        Err(error) => error.to_string(),
    };
    (text, request.failures())
}

#[tokio::test]
async fn wrong_answers_are_refused() {
    for (answer, cause) in [
        (Answers(&["a", "stranger"]), "stranger, which is not a"),
        (Answers(&["a", "a"]), "a twice"),
        (Answers(&["a"]), "1 where 2 must go"),
    ] {
        let (error, _) = two(answer).await;
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn long_answer_is_cut_and_holds_the_candidates_own_children() {
    let ranker: Arc<dyn DeletionRanker<(), PodView>> = Arc::new(Answers(&["c", "a", "b"]));
    let pods = abc();
    let victims = choose(&ranker, &Request::new(&(), &pods, 2)).await.unwrap();
    assert_eq!(told(&victims), ["c mine", "a mine"]);
    assert_eq!(victims[0].child().deletion_cost(), 0);
}

fn asking<F>(lookup: fn() -> F) -> Rules
where
    F: Future<Output = io::Result<&'static str>> + Send + 'static,
{
    let key = |idle: &&str, pod: &Child<PodView>| pod.name() != *idle;
    ranking::prepared("lobby", move |_| lookup(), key)
}

#[tokio::test]
async fn failed_rule_is_named_and_keeps_its_source() {
    let rules = asking(|| async { Err(io::Error::other("down")) });
    let pods = abc();
    let error = choose(&rules, &Request::new(&(), &pods, 1))
        .await
        .unwrap_err();
    assert!(matches!(error, RankError::Rule { rule: "lobby", .. }));
    assert!(error.source().unwrap().is::<io::Error>());
}

#[tokio::test(start_paused = true)]
async fn fallback_covers_errors_wrong_answers_and_time_outs() {
    let hangs = || asking(pending).timeout(SECOND);
    assert_eq!(two(hangs()).await.0, "the ranker did not answer within 1s");

    let failing: [Box<dyn DeletionRanker<(), PodView>>; 3] = [
        Box::new(hangs()),
        Box::new(Answers(&[])),
        Box::new(asking(|| async { Err(io::Error::other("down")) })),
    ];
    for ranker in failing {
        let outcome = two(ranker.or_else(Rules::new())).await;
        assert_eq!(outcome, ("a uid, b uid".to_owned(), 1));
    }
    let works = asking(|| async { Ok("c") }).or_else(Rules::new());
    assert_eq!(two(works).await, ("c lobby, a uid".to_owned(), 0));
}

/// `a` answers last with the higher cost, and `b` hangs.
fn load() -> Cost<(), PodView, u32> {
    Cost::new("load", |_, pod: Child<PodView>| async move {
        match pod.name() {
            "a" => sleep(SECOND).await,
            "b" => pending().await,
            _ => {}
        }
        io::Result::Ok(u32::from(pod.name() == "a"))
    })
}

#[tokio::test(start_paused = true)]
async fn unknown_cost_follows_the_policy() {
    let outcome = |policy| two(load().on_failure(policy).into_rule());
    let error = "ranking rule load failed: no cost for b: no answer within 2s";
    assert_eq!(two(load().into_rule()).await, (error.to_owned(), 0));
    let first = OnFailure::DeleteFirst;
    let last = OnFailure::DeleteLast;
    assert_eq!(outcome(first).await, ("b load, c load".to_owned(), 1));
    assert_eq!(outcome(last).await, ("c load, a load".to_owned(), 1));
}

#[tokio::test(start_paused = true)]
async fn lookups_are_bounded_in_number_and_in_total_time() {
    let slow = || {
        Cost::new("slow", |_, pod: Child<PodView>| async move {
            sleep(SECOND).await;
            io::Result::Ok(pod.name() != "c")
        })
    };
    for (concurrency, seconds) in [(0, 3), (2, 2), (3, 1)] {
        let started = Instant::now();
        let (gone, _) = two(slow().concurrency(concurrency).into_rule()).await;
        assert_eq!(
            (&*gone, started.elapsed()),
            ("c slow, a uid", SECOND * seconds)
        );
    }
    let started = Instant::now();
    let limit = SECOND * 3 / 2;
    let cut = slow().concurrency(1).total_timeout(limit);
    let (gone, _) = two(cut.on_failure(OnFailure::DeleteLast).into_rule()).await;
    assert_eq!((&*gone, started.elapsed()), ("a slow, b uid", limit));
}
