//! How long one set waits while a controller is busy with others. Both have our default rate limit.

use std::{
    net::{Ipv4Addr, TcpListener},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    comparison::set_names,
    manifests,
    plane::Plane,
    report::Figures,
    subject::{Controller, Kind, Subject},
};

pub async fn run(subject: Subject) -> Result<Figures> {
    let mut figures = Figures::default();
    figures.add_with_limit(
        "* A small set loses a Pod while 20 sets of 500 fill (s)",
        behind_large_sets(subject).await?,
        1.0,
    );
    figures.add_with_limit(
        "* The same, while two other sets wait on a 3 s webhook (s)",
        behind_a_webhook(subject).await?,
        0.5,
    );
    among_many_sets(subject, &mut figures).await?;
    Ok(figures)
}

async fn with_a_small_set(subject: Subject) -> Result<(Plane, Controller)> {
    let plane = Plane::start(subject, Kind::ReplicaSet).await?;
    let controller = subject.start_limited(plane.cluster.kubeconfig()).await?;
    let small = set_names("small", 1);
    plane.create_sets(&small, 3).await?;
    plane.until_replicas(&small, 3).await?.await?;
    Ok((plane, controller))
}

/// The seconds that it takes to replace one of the small set's Pods.
async fn lose_a_pod(plane: &Plane) -> Result<f64> {
    let mut events = plane.watch_pods("app=small-0").await?;
    let victim = plane.pod_names("app=small-0").await?.pop();
    let victim = victim.context("the small set has no Pods")?;
    let (_, latency) = plane.replace_pod(&victim, &mut events).await?;
    Ok(latency.as_secs_f64())
}

async fn until_created(plane: &Plane, sets: &[String], replicas: usize, pods: usize) -> Result<()> {
    let mut events = plane.watch_pods("app!=small-0").await?;
    plane.create_sets(sets, replicas).await?;
    for _ in 0..pods {
        events.next_new().await?;
    }
    Ok(())
}

async fn behind_large_sets(subject: Subject) -> Result<f64> {
    let (plane, _controller) = with_a_small_set(subject).await?;
    // By then the burst of the rate limit is spent.
    until_created(&plane, &set_names("large", 20), 500, 400).await?;
    lose_a_pod(&plane).await
}

async fn behind_a_webhook(subject: Subject) -> Result<f64> {
    let (plane, _controller) = with_a_small_set(subject).await?;
    // It never answers, so the API server admits each Pod when the time limit has passed.
    let (webhook, slow) = (
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?,
        set_names("slow", 2),
    );
    let configuration = json!({
        "metadata": { "name": "slow" },
        "webhooks": [{
            "name": "slow.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 3,
            "failurePolicy": "Ignore",
            "clientConfig": { "url": format!("https://{}", webhook.local_addr()?) },
            "objectSelector": { "matchExpressions": [{ "key": "app", "operator": "In", "values": slow }] },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"] }],
        }],
    });
    (plane.create_all::<ValidatingWebhookConfiguration>([configuration].into_iter())).await?;
    plane.quiet().await?;
    // Each has had its batches of 1, 2, 4 and 8, and the next is then sent.
    let started = Instant::now();
    until_created(&plane, &slow, 500, 30).await?;
    anyhow::ensure!(
        started.elapsed().as_secs() >= 9,
        "the webhook was not called"
    );
    sleep(Duration::from_millis(500)).await;
    lose_a_pod(&plane).await
}

async fn among_many_sets(subject: Subject, figures: &mut Figures) -> Result<()> {
    let plane = Plane::start(subject, Kind::ReplicaSet).await?;
    let (many, new) = (set_names("many", 3000), set_names("new", 1));
    plane.create_sets_as(&many, manifests::applied_set).await?;

    let mut sets = plane.watch_sets().await?;
    let controller = subject.start_limited(plane.cluster.kubeconfig()).await?;
    plane.create_sets(&new, 1).await?;
    // The first status of any set shows that the caches are in.
    let mut first_status = None;
    let waited = loop {
        let set = sets.try_next().await?.context("the watch has ended")?;
        if set.is_current() {
            let since = *first_status.get_or_insert_with(Instant::now);
            if set.metadata.name == new[0] && set.status.replicas == 1 {
                break since.elapsed();
            }
        }
    };
    figures.add_with_limit(
        "* A new set after a restart, among 3,000 with no status: from the first status to its own (s)",
        waited.as_secs_f64(),
        2.0,
    );

    drop((controller, sets));
    let all_have_status = plane.until_replicas(&many, 0).await?;
    let controller = (subject.start(Kind::ReplicaSet, plane.cluster.kubeconfig())).await?;
    all_have_status.await?;
    plane.warm_up().await?;
    plane.quiet().await?;
    let size = plane.size_of_set(&many[0]).await?;
    figures.add(
        "3,000 applied sets: the size of each (KB)",
        size as f64 / 1e3,
    );
    figures.add_with_ratio(
        "3,000 applied sets: resident memory (MiB)",
        controller.resident_mib()?,
        0.25,
    );
    Ok(())
}
