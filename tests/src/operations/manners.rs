//! How the program treats the API server. Load can only lengthen the times that are measured here.

use std::time::{Duration, Instant};

use anyhow::Result;
use workload_sdk_testkit::proxy::{Reply, Verb};

use super::replica::Replica;
use crate::support::{Scene, set};

#[tokio::test]
async fn requests_keep_to_the_rate_limit_and_name_the_program() -> Result<()> {
    let (qps, burst) = (8.0, 2.0);
    let scene = Scene::new("qps").await?;
    scene.create_set(set("web", 16)).await?;
    let started = Instant::now();
    let _replica = Replica::start(&scene, &["--kube-api-qps=8", "--kube-api-burst=2"])?;
    scene.ready("web", 16).await?;

    let requests = scene.proxy.requests();
    let limited = requests
        .iter()
        .filter(|it| it.verb != Verb::Watch && it.resource != "events");
    for (sent, request) in (1..).zip(limited) {
        let allowed = burst + qps * (request.time - started).as_secs_f64();
        assert!(f64::from(sent) <= allowed, "{sent} sent, {allowed} allowed");
    }
    let agent = format!("myreplicaset/workload-sdk-{}", env!("CARGO_PKG_VERSION"));
    for request in &requests {
        assert_eq!(request.user_agent.as_ref(), Some(&agent), "{request:?}");
    }
    Ok(())
}

#[tokio::test]
async fn retry_after_is_honoured() -> Result<()> {
    let refused_with = async |status| {
        let scene = Scene::new("retry-after").await?;
        let reply = Reply::status(status).retry_after(2);
        let _refusal = scene.proxy.on(Verb::Create, "pods").once().answer(reply);
        let _controller = scene.start();
        scene.create_set(set("web", 1)).await?;
        scene.ready("web", 1).await?;

        let mut creates = scene.proxy.requests();
        creates.retain(|it| it.is(Verb::Create, "pods"));
        let pause = creates[1].time - creates[0].time;
        assert!(pause >= Duration::from_secs(2), "{pause:?} after {status}");
        anyhow::Ok(())
    };
    tokio::try_join!(refused_with(429), refused_with(503)).map(drop)
}
