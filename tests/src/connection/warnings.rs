//! `Warning` headers, in the log and as events on the owner.

use anyhow::Result;
use serde_json::json;
use workload_sdk_testkit::{eventually, proxy::Verb};

use crate::{
    operations::replica::Replica,
    support::{Scene, pod, set},
};

const REASON: &str = "ServerWarning";

/// The proxy adds a field that this server does not know, as a newer client would.
#[tokio::test]
async fn dropped_field_is_logged_once_and_shown_on_each_owner() -> Result<()> {
    let scene = Scene::new("warning").await?;
    let creates = scene.proxy.on(Verb::Create, "pods");
    let creates = creates.when(|it| it.json()["metadata"]["labels"]["app"] != "plain");
    let _newer = creates.alter(|pod| pod["spec"]["futureField"] = json!(true));
    let replica = Replica::start(&scene, &[])?;
    for name in ["first", "second", "plain"] {
        scene.create_set(set(name, 3)).await?;
        scene.ready(name, 3).await?;
    }

    let log = replica.stop().await?;
    assert_eq!(log.matches("spec.futureField").count(), 1, "{log}");
    for name in ["first", "second"] {
        let events = scene.events(name, REASON).await?;
        assert_eq!(events, [r#"unknown field "spec.futureField""#]);
    }
    assert_eq!(scene.events("plain", REASON).await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn warning_that_quotes_an_environment_value_is_masked_in_the_log_and_the_event() -> Result<()>
{
    const SECRET: &str = "correct-horse-battery";
    let scene = Scene::new("quoting").await?;
    let validation = json!({
        "expression": "false",
        "messageExpression": "'weak password ' + object.spec.containers[0].env[0].value",
    });
    scene
        .add_policy("pods", &["CREATE", "UPDATE"], validation, "Warn")
        .await?;
    let env = json!([{ "name": "PASSWORD", "value": SECRET }]);
    let mut probe = pod("probe", "probe");
    probe["spec"]["containers"][0]["env"] = env.clone();
    let is_warned = || async {
        let args = "create --dry-run=server --warnings-as-errors -f - -n".split(' ');
        let create = scene.cluster.kubectl(args.chain([&*scene.namespace]));
        let outcome = create.stdin(probe.to_string()).await;
        anyhow::Ok(outcome.is_err_and(|error| error.to_string().contains(SECRET)))
    };
    eventually("the policy applies", is_warned).is(true).await?;

    let mut web = set("web", 2);
    web["spec"]["template"]["spec"]["containers"][0]["env"] = env;
    // An adoption sends no secret. This one is only in the reply, which is protobuf.
    let mut orphan = pod("orphan", "web");
    orphan["spec"]["containers"][0]["env"] = json!([{ "name": "PASSWORD", "value": "swordfish" }]);
    scene.create_pod(orphan).await?;
    let replica = Replica::start(&scene, &[])?;
    scene.create_set(web).await?;
    scene.ready("web", 2).await?;
    let log = replica.stop().await?;
    assert!(
        log.matches("weak password ***").count() == 1 && !log.contains(SECRET),
        "{log}"
    );
    let events = scene.events("web", REASON).await?;
    assert!(
        !events.is_empty() && events.iter().all(|it| it.ends_with("weak password ***")),
        "{events:?}"
    );
    assert!(!log.contains("swordfish"), "{log}");
    Ok(())
}
