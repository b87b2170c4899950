//! What an author has asked for, and the part of it that is prepared once for all schedules.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use workload_sdk::{Manager, Options};

use super::{
    connection::WorldHandle,
    fault::Fault,
    invariant::Invariants,
    manifests,
    referee::RolloutCheck,
    roles::Roles,
    server::{Kinds, Webhooks},
    step::Step,
    timeline::Timeline,
    world::World,
};
use crate::error::{Context, Result};

/// The one that the webhooks spare.
const INSTALL_NAMESPACE: &str = "controller-system";
const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];

#[derive(Clone)]
pub(super) struct Settings {
    pub manager: Arc<dyn Fn(WorldHandle) -> Manager + Send + Sync>,
    pub options: Options,
    pub manifests: Vec<String>,
    pub steps: Vec<Step>,
    pub first_steps: Vec<Step>,
    pub last_steps: Vec<Step>,
    pub faults: Vec<Fault>,
    pub invariants: Invariants,
    pub rollouts: Vec<RolloutCheck>,
    pub quiet_time: Duration,
    pub timeline_lines: usize,
}

/// The kinds and the objects that every run starts with.
pub(super) struct Setup {
    pub roles: Arc<Roles>,
    kinds: Arc<Kinds>,
    objects: Vec<Value>,
    webhooks: Option<Arc<Webhooks>>,
}

impl Setup {
    pub fn new(settings: &Settings) -> Result<Self> {
        let manager = (settings.manager)(WorldHandle(mpsc::unbounded_channel().0));
        let crds = manager.crd_yaml().cannot("generate the manager's CRDs")?;
        let (mut kinds, mut objects) = (Kinds::built_in(), Vec::new());
        for text in [&crds].into_iter().chain(&settings.manifests) {
            for object in manifests::parse(text)? {
                if object["kind"] == "CustomResourceDefinition" {
                    kinds.add(&object).cannot("read a CRD")?;
                } else {
                    objects.push(object);
                }
            }
        }
        let kinds = Arc::new(kinds);
        let rbac = manager
            .rbac_yaml("default", &settings.options)
            .cannot("generate the manager's roles")?;
        let roles = Arc::new(Roles::of(&manifests::parse(&rbac)?));
        let configurations = manager
            .webhooks_yaml(INSTALL_NAMESPACE, &settings.options)
            .cannot("generate the manager's webhook configurations")?;
        let allowed = roles.clone();
        let webhooks = Webhooks {
            functions: manager.webhooks().clone(),
            configurations: manifests::parse(&configurations)?,
            may_read: Box::new(move |request| allowed.missing_for(request, false).is_none()),
        };
        let webhooks = (!manager.webhooks().is_empty()).then(|| Arc::new(webhooks));
        Ok(Self {
            roles,
            kinds,
            objects,
            webhooks,
        })
    }

    pub fn world(&self, rng: Rng) -> Result<World> {
        let mut world = World::new(self.kinds.clone(), rng);
        world.create(json!({
            "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "default" },
        }))?;
        for name in NODES {
            world.create(json!({
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name } },
                "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
            }))?;
        }
        world.timeline = Timeline::default();
        world.server.webhooks.clone_from(&self.webhooks);
        for object in &self.objects {
            world.apply_object(object.clone())?;
        }
        Ok(world)
    }
}
