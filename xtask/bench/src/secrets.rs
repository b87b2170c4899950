//! What a cache of Secrets costs beside 10,000 unrelated ones of 10 KB, for each way to narrow it.

use std::{process::Command, sync::Arc};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::{Api, Config};
use serde_json::json;
use workload_sdk::{
    Action, Context, Controller, DataDigest, Error, Filter, Manager, MetadataView, Options, View,
};
use workload_sdk_testkit::{Cluster, Process, eventually};

use crate::{report::Figures, subject::memory_mib};

const UNRELATED: usize = 10_000;
const WANTED: &str = "wanted";

#[derive(Clone, Copy, ValueEnum)]
pub enum Cache {
    None,
    Filtered,
    Metadata,
    Digest,
    Whole,
}

pub async fn run() -> Result<Figures> {
    let cluster = Cluster::builder()
        .controllers([])
        .scheduler(false)
        .nodes(0)
        .start()
        .await?;
    let secrets = Api::<Secret>::namespaced(cluster.client()?, &cluster.namespace("bench").await?);
    let create = async |number| {
        let metadata = json!({ "name": format!("s{number}"), "labels": (number == 0).then(|| json!({ WANTED: "yes" })) });
        let secret = json!({ "metadata": metadata, "stringData": { "key": "x".repeat(10_000) } });
        anyhow::Ok(
            secrets
                .create(&Default::default(), &serde_json::from_value(secret)?)
                .await
                .map(drop)?,
        )
    };
    stream::iter(0..=UNRELATED)
        .map(&create)
        .buffer_unordered(16)
        .try_collect::<()>()
        .await?;

    let resident_with = async |cache: &str, expected: usize| {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .env("KUBECONFIG", cluster.kubeconfig())
            .arg(format!("--hold-secrets={cache}"));
        let process = Process::spawn(&mut command)?;
        let printed = || async { anyhow::Ok(String::from_utf8(process.stdout().into())?) };
        let printed = eventually("a reconcile", printed)
            .satisfies(|it| it.contains('\n'))
            .await?;
        ensure!(
            printed.starts_with(&format!("{expected}\n")),
            "it holds {printed}"
        );
        memory_mib(&process, "VmRSS:")
    };
    let (without, mut figures) = (resident_with("none", 0).await?, Figures::default());
    for (work, cache, count) in [
        ("A label filter that matches one", "filtered", 1),
        ("The view `MetadataView<Secret>`", "metadata", UNRELATED + 1),
        ("The view `DataDigest<Secret>`", "digest", UNRELATED + 1),
        ("The view `Secret`", "whole", UNRELATED + 1),
    ] {
        let added = resident_with(cache, count).await? - without;
        ensure!(
            cache != "filtered" || added < 5.0,
            "a filtered cache adds {added} MiB"
        );
        figures.add(work, added);
    }
    Ok(figures)
}

/// The process that is measured. Each reconcile prints how many Secrets it holds.
pub async fn hold(cache: Cache) -> Result<()> {
    let controller = match cache {
        Cache::None => counting::<Secret>(),
        Cache::Filtered => (counting::<Secret>().reads::<Secret>())
            .filter::<Secret>(Filter::default().labels(WANTED.parse()?)),
        Cache::Metadata => counting::<MetadataView<Secret>>().reads::<MetadataView<Secret>>(),
        Cache::Digest => counting::<DataDigest<Secret>>().reads::<DataDigest<Secret>>(),
        Cache::Whole => counting::<Secret>().reads::<Secret>(),
    };
    let manager = Manager::new("secrets").controller(controller);
    Ok(manager
        .run(
            Config::infer().await?,
            Options::default().leader_elect(false),
            std::future::pending(),
        )
        .await?)
}

fn counting<V: View>() -> Controller<ServiceAccount> {
    Controller::new(
        async |_: Arc<ServiceAccount>, cx: Context<ServiceAccount>| {
            println!("{}", cx.list_in::<V>("").map_or(0, |all| all.len()));
            Ok::<_, Error>(Action::await_change())
        },
    )
}
