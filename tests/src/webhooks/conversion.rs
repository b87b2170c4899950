//! Two versions of a kind whose fields differ, served from a laptop.

use anyhow::Result;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use workload_sdk::{Manager, Options};
use workload_sdk_testkit::{RoundTrip, eventually};

use super::{
    installed::Installed,
    laptop::{URL, assert_refused},
};
use crate::support::Running;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hooks.example.com",
    version = "v1",
    kind = "Troop",
    root = "Old",
    namespaced
)]
pub struct OldSpec {
    size: i32,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "hooks.example.com",
    version = "v2",
    kind = "Troop",
    root = "Next",
    namespaced
)]
pub struct NextSpec {
    replicas: i32,
    zone: Option<String>,
}

const UNLUCKY: i32 = 13;

impl From<Old> for Next {
    fn from(old: Old) -> Self {
        assert_ne!(old.spec.size, UNLUCKY);
        Self::new(
            "",
            NextSpec {
                replicas: old.spec.size,
                zone: None,
            },
        )
    }
}

impl From<Next> for Old {
    fn from(new: Next) -> Self {
        Self::new(
            "",
            OldSpec {
                size: new.spec.replicas,
            },
        )
    }
}

fn troop(version: &str, name: &str, spec: Value) -> String {
    json!({ "apiVersion": format!("hooks.example.com/{version}"), "kind": "Troop", "metadata": { "name": name }, "spec": spec }).to_string()
}

#[tokio::test]
async fn no_field_is_lost_and_one_bad_object_stops_no_list() -> Result<()> {
    let cluster = Installed::empty().await?;
    cluster
        .apply(&Manager::new("troops").crd::<Old>().crd_yaml()?)
        .await?;
    for (name, size) in [("bad", UNLUCKY), ("good", 1)] {
        let troop = troop("v1", name, json!({ "size": size }));
        eventually("v1 is served", || cluster.apply(&troop))
            .satisfies(|_| true)
            .await?;
    }
    let manager = Manager::new("troops").converts::<Old, Next>();
    cluster.apply(&manager.crd_yaml()?).await?;
    let laptop = Running::start(
        manager,
        cluster.cluster.config(),
        Options::default().webhook_url(URL),
    );
    let [old, new] = ["troops.v1.hooks.example.com", "troops.v2.hooks.example.com"];
    cluster
        .shows(
            &format!(
                "get {new} -o jsonpath={{.items[*].metadata.name}},{{.items[*].spec.replicas}}"
            ),
            "bad good,1",
        )
        .await?;

    cluster
        .kubectl(&format!(
            r#"patch {new} good --type=merge -p {{"spec":{{"zone":"east"}}}}"#
        ))
        .await?;
    let mut read: Value =
        serde_json::from_str(&cluster.kubectl(&format!("get {old} good -o json")).await?)?;
    read["spec"]["size"] = 2.into();
    cluster
        .cluster
        .kubectl(["replace", "-f", "-"])
        .stdin(read.to_string())
        .await?;
    cluster
        .cluster
        .kubectl(["apply", "--server-side", "--force-conflicts", "-f", "-"])
        .stdin(troop("v1", "good", json!({ "size": 3 })))
        .await?;
    cluster
        .shows(
            &format!("get {new} good -o jsonpath={{.spec}}"),
            r#"{"replicas":3,"zone":"east"}"#,
        )
        .await?;

    let forged = r#"conversion.workload-sdk/v2={"before":{"spec":{"zone":"west"}},"after":{}}"#;
    assert_refused(
        cluster
            .kubectl(&format!("annotate --overwrite {old} good {forged}"))
            .await,
        "cannot validate",
    );
    let apply = ["apply", "--server-side", "--force-conflicts", "-f", "-"];
    cluster
        .cluster
        .kubectl(apply)
        .stdin(troop("v2", "good", json!({ "replicas": 3 })))
        .await?;
    cluster
        .shows(
            &format!("get {new} good -o jsonpath={{.spec}}"),
            r#"{"replicas":3,"zone":"east"}"#,
        )
        .await?;

    assert_refused(
        cluster
            .apply(&troop("v1", "worse", json!({ "size": UNLUCKY })))
            .await,
        "cannot convert it to hooks.example.com/v2",
    );
    assert_refused(
        cluster.kubectl(&format!("label {new} bad a=b")).await,
        "spec",
    );
    let left = || async {
        let families = laptop.registry.gather();
        let family = families
            .iter()
            .find(|family| family.name() == "workload_objects_to_migrate");
        anyhow::Ok(family.map(|family| family.get_metric()[0].get_gauge().get_value()))
    };
    eventually("one object holds up the migration", left)
        .is(Some(1.0))
        .await?;
    let stored = "get crd troops.hooks.example.com -o jsonpath={.status.storedVersions}";
    cluster.shows(stored, r#"["v1","v2"]"#).await?;
    cluster
        .shows(&format!("get {old} bad -o jsonpath={{.spec.size}}"), "13")
        .await?;
    cluster
        .apply(&troop("v1", "bad", json!({ "size": 12 })))
        .await?;
    cluster.shows(stored, r#"["v2"]"#).await?;

    laptop.stop().await?;
    cluster.shows("get crd troops.hooks.example.com -o jsonpath={..clientConfig.url},{..service.namespace}", ",troops-system").await?;
    cluster
        .shows(
            &format!("get {new} -o jsonpath={{.items[*].spec.replicas}}"),
            "12 3",
        )
        .await
}

#[test]
fn round_trip_names_the_field_that_changes_and_finds_a_panic() -> Result<()> {
    let check = |trip: RoundTrip| trip.check::<Old, Next>().map_err(anyhow::Error::from);
    assert_refused(
        check(RoundTrip::new()),
        "from v2 to v1 and back, spec.zone changes from",
    );
    check(RoundTrip::new().losing("spec.zone"))?;
    assert_refused(
        check(RoundTrip::new().with_values("spec.size", [UNLUCKY])),
        "has panicked",
    );

    let pools = |trip: RoundTrip| {
        trip.check::<sessionpool::v1alpha1::SessionPool, sessionpool::SessionPool>()
            .map_err(anyhow::Error::from)
    };
    assert_refused(pools(RoundTrip::new()), "listen must be :PORT");
    pools(RoundTrip::new().with_values("spec.listen", [":1", ":65535", "80"]))
}

#[test]
fn versions_that_cannot_all_be_converted_are_refused() {
    let both_stored = Manager::new("troops")
        .converts::<Old, Next>()
        .converts::<Next, Old>();
    assert_refused(
        both_stored.crd_yaml().map_err(Into::into),
        "both v2 and v1 are to be stored",
    );
    assert_refused(
        Manager::new("troops")
            .converts::<Old, Old>()
            .crd_yaml()
            .map_err(Into::into),
        "is no other version of",
    );
}
