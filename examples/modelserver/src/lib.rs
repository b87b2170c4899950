//! A model that is too large for one Pod: each replica is a leader with workers, which live and die together.
//!
//! A headless Service gives each Pod the address `POD.NAME`, even before it is ready. Each container has the variables
//! `LEADER_ADDRESS`, `GROUP_SIZE` and `MEMBER_INDEX`. The scale subresource selects only the leaders.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{EnvVar, Pod, PodTemplateSpec, Service};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use workload_sdk::rollout::{KeyedStrategy, Keys, MEMBER, Revision, RolloutStatus};
use workload_sdk::{Action, Context, Controller, Error, Manager, PodView, Selector};
use workload_sdk::{children::Template, manifests::rules, pod};

/// Each Pod has this label, with the name of its server.
pub const SERVER: &str = "serving.example.com/server";

/// The groups that should run, and how they are replaced.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "serving.example.com", version = "v1", kind = "ModelServer")]
#[kube(namespaced, status = "RolloutStatus")]
#[kube(doc = "ModelServer runs groups of Pods, each a leader with its workers.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(printcolumn = r#"{"name":"Ready", "type":"integer", "jsonPath":".status.readyReplicas"}"#)]
#[schemars(transform = rules::name(
    "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,48}[a-z0-9])?$')",
    "must suit host names: at most 50 lower-case letters, digits and '-', with a letter first"
))]
#[schemars(transform = rules::no_surge("strategy"))]
pub struct ModelServerSpec {
    /// How many groups to keep.
    #[schemars(range(min = 0))]
    pub replicas: i32,
    #[serde(flatten)]
    pub group: Group,
    /// How groups are replaced. By default they go one at a time, from the highest number down.
    #[serde(default)]
    pub strategy: KeyedStrategy,
}

// All of this is the revision, so a change to any part replaces the groups.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// How many Pods each group has, its leader included.
    #[schemars(range(min = 1, max = 500))]
    pub size: u16,
    /// What workers are made from.
    #[schemars(transform = rules::long_running_pod)]
    pub template: PodTemplateSpec,
    /// What leaders are made from. Defaults to the template.
    #[schemars(transform = rules::long_running_pod)]
    pub leader_template: Option<PodTemplateSpec>,
}

impl<'a> From<&'a Group> for Template<'a, Pod> {
    fn from(group: &'a Group) -> Self {
        Self::members(|name, _| Vec::from_iter((0..group.size).map(|it| member(group, name, it))))
    }
}

/// `name` is the group's, which is `SERVER-NUMBER`.
fn member(group: &Group, name: &str, index: u16) -> Pod {
    let (server, _) = name.rsplit_once('-').unwrap_or_default();
    let leader = group.leader_template.as_ref().filter(|_| index == 0);
    let mut pod = pod::from_template(leader.unwrap_or(&group.template));
    pod.labels_mut().insert(SERVER.into(), server.into());
    let spec = pod.spec.get_or_insert_default();
    spec.hostname = Some(format!("{name}-{index}"));
    spec.subdomain = Some(server.into());
    let variables = [
        ("LEADER_ADDRESS", format!("{name}-0.{server}")),
        ("GROUP_SIZE", group.size.to_string()),
        ("MEMBER_INDEX", index.to_string()),
    ];
    let variables = variables.map(|(name, value)| EnvVar {
        name: name.into(),
        value: Some(value),
        value_from: None,
    });
    let init_containers = spec.init_containers.iter_mut().flatten();
    for container in spec.containers.iter_mut().chain(init_containers) {
        // They come first, so that the template's own can refer to them or replace them.
        let own = container.env.get_or_insert_default();
        own.splice(..0, variables.clone());
    }
    pod
}

/// The controller with its CRD and permissions.
pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|server| Selector::equals(SERVER, &server.name_any()))
        .stores_revisions()
        .keeps::<Service>();
    Manager::new("modelserver")
        .crd::<ModelServer>()
        .controller(controller)
}

async fn reconcile(server: Arc<ModelServer>, cx: Context<ModelServer>) -> Result<Action, Error> {
    let (spec, name) = (&server.spec, server.name_any());
    // Members must find each other before any is ready.
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": name },
        "spec": { "clusterIP": "None", "publishNotReadyAddresses": true, "selector": { SERVER: name } },
    });
    let kept = cx.dependents().keep(service).await;

    let mut pods = cx.claim::<PodView>().await?;
    let rolled = pods
        .keep_each(Keys::ordinals(0, spec.replicas), Revision::of(&spec.group))
        .strategy(&spec.strategy)
        .await;
    let mut status = rolled.status(server.status.as_ref());
    // An autoscaler averages over the selected Pods and counts groups, so it must see one Pod of each.
    status.selector += &format!(",{MEMBER}=0");
    cx.set_status(&status).await?;
    rolled.into_result()?;
    kept.map(|()| Action::await_change())
}
