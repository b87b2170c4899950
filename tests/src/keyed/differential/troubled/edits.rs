//! What a user or an autoscaler does to both sides. Each edit returns `None` if it is not possible.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Kind, sides::Sides, snapshot::Snapshot, tally::Event};
use crate::{
    keyed::{
        NodePool,
        daemon_set::on,
        differential::{
            another_image,
            daemon_set::{self, NODE_STATES},
            deployment, update,
        },
    },
    rollouts::template,
};

const NODES: usize = 4;

#[derive(Clone, Copy)]
pub enum Release {
    Good,
    /// Its Pods never turn ready.
    Broken,
    /// The API server refuses its Pods, and refuses the edit of a built-in kind.
    Invalid,
    /// Back to the last good template before this one.
    Rollback,
}

pub struct Editor {
    /// The nodes of a DaemonSet.
    pub pool: Option<NodePool>,
    /// Whether our template is one that the built-in has refused.
    pub is_refused: bool,
    kind: Kind,
    /// The images of the templates that both sides have accepted, in order.
    images: Vec<&'static str>,
    replicas: usize,
    /// Whether a pause or a partition is set.
    is_held: bool,
}

impl Editor {
    pub async fn new(kind: Kind, sides: &Sides) -> Result<Self> {
        let pool = match kind {
            Kind::DaemonSet => Some(NodePool::new(&sides.pair.ours, NODES).await?),
            Kind::Deployment | Kind::StatefulSet => None,
        };
        Ok(Self {
            pool,
            is_refused: false,
            kind,
            images: Vec::new(),
            replicas: 0,
            is_held: false,
        })
    }

    pub async fn create(&mut self, sides: &mut Sides, rng: &mut Rng) -> Result<()> {
        self.replicas = rng.usize(2..=4);
        let mut spec = self.strategy(rng);
        if let Some(pool) = &self.pool {
            sides.nodes.wanted = (0..self.replicas.max(3)).collect();
            for node in sides.nodes.wanted.len()..NODES {
                let unselected = json!({ "metadata": { "labels": { "pool": null } } });
                pool.patch(node, unselected).await?;
            }
            json_patch::merge(&mut spec, &on(pool));
        } else {
            spec["replicas"] = self.replicas.into();
            // This saves the scheduler's writes, and avoids the nodes that other tests add.
            spec["template"]["spec"]["nodeName"] = "node-1".into();
        }
        if self.kind == Kind::StatefulSet {
            spec["serviceName"] = "peers".into();
            spec["podManagementPolicy"] = json!(rng.choice(["OrderedReady", "Parallel"]));
        }
        sides.pair.note(&spec);

        let image = if rng.u8(0..15) == 0 { "broken1" } else { "v1" };
        self.images.push(image);
        json_patch::merge(&mut spec["template"], &template(image));
        for side in sides.pair.sides() {
            side.create(spec.clone()).await?;
        }
        Ok(())
    }

    pub async fn release(
        &mut self,
        release: Release,
        sides: &mut Sides,
        rng: &mut Rng,
    ) -> Result<Option<Event>> {
        let current = self.images.last().copied().unwrap_or_default();
        let (image, event) = match release {
            Release::Invalid => return self.release_invalid(sides).await,
            Release::Good => (another_image(rng, current), Event::GoodTemplate),
            Release::Broken if current == "broken1" => ("broken2", Event::BrokenTemplate),
            Release::Broken => ("broken1", Event::BrokenTemplate),
            Release::Rollback => {
                let mut earlier = self.images.iter().rev().skip(usize::from(!self.is_refused));
                let Some(image) = earlier.find(|image| !image.starts_with("broken")) else {
                    return Ok(None);
                };
                (*image, Event::Rollback)
            }
        };
        sides.pair.set_image(image).await?;
        self.images.push(image);
        self.is_refused = false;
        Ok(Some(event))
    }

    async fn release_invalid(&mut self, sides: &mut Sides) -> Result<Option<Event>> {
        sides
            .pair
            .note("a template whose CPU request is above its limit");
        let mut edit = json!({ "template": template("invalid") });
        edit["template"]["spec"]["containers"][0]["resources"] =
            json!({ "requests": { "cpu": "2" }, "limits": { "cpu": "1" } });
        sides.pair.ours.edit(edit.clone()).await?;
        let answer = sides.pair.built_in.edit(edit).await;
        ensure!(
            format!("{answer:?}").contains("must be less than or equal to cpu limit"),
            "the built-in should refuse the edit, but answered {answer:?}"
        );
        self.is_refused = true;
        Ok(Some(Event::InvalidTemplate))
    }

    pub async fn scale(
        &mut self,
        [ours, built_in]: &[Snapshot; 2],
        sides: &mut Sides,
        rng: &mut Rng,
    ) -> Result<Option<Event>> {
        if let Some(pool) = &self.pool {
            // Taking away a node whose Pods differ would cost one side more than the other.
            let node = rng.usize(1..NODES);
            if ours.words_at(node) != built_in.words_at(node) {
                return Ok(None);
            }
            let wanted = &mut sides.nodes.wanted;
            let state = if wanted.contains(&node) {
                NODE_STATES[rng.usize(1..NODE_STATES.len())]
            } else {
                NODE_STATES[0]
            };
            daemon_set::change_node(&mut sides.pair, pool, node, state, wanted).await?;
        } else {
            let most = if self.kind == Kind::Deployment { 7 } else { 5 };
            let replicas = rng.usize(1..=most);
            if replicas == self.replicas {
                return Ok(None);
            }
            self.replicas = replicas;
            sides.pair.edit(json!({ "replicas": replicas })).await?;
        }
        if built_in.is_in_mid_rollout() {
            Ok(Some(Event::ScalingInMidRollout))
        } else {
            Ok(Some(Event::Scaling))
        }
    }

    pub async fn hold(&mut self, sides: &mut Sides, rng: &mut Rng) -> Result<Option<Event>> {
        let (edit, event) = match self.kind {
            Kind::Deployment => (json!({ "paused": !self.is_held }), Event::Pause),
            Kind::StatefulSet => {
                let lowest = usize::from(!self.is_held);
                let partition = rng.usize(lowest..=self.replicas);
                (update("RollingUpdate", Some(partition)), Event::Partition)
            }
            Kind::DaemonSet => return Ok(None),
        };
        self.is_held = !self.is_held;
        sides.pair.edit(edit).await?;
        Ok(Some(event))
    }

    pub async fn change_strategy(&self, sides: &mut Sides, rng: &mut Rng) -> Result<Option<Event>> {
        sides.pair.edit(self.strategy(rng)).await?;
        Ok(Some(Event::StrategyChange))
    }

    fn strategy(&self, rng: &mut Rng) -> Value {
        match (self.kind, rng.u8(0..7)) {
            (Kind::Deployment, _) => {
                json!({ "strategy": deployment::strategy(rng, self.replicas).0 })
            }
            (_, 0) => update("OnDelete", None),
            // The built-in brings a lost Pod back in its old revision only without `rollingUpdate`.
            (Kind::StatefulSet, 1..=3) => update("RollingUpdate", None),
            (Kind::StatefulSet, _) => update("RollingUpdate", Some(0)),
            (Kind::DaemonSet, _) => daemon_set::strategy(rng, NODES).0,
        }
    }

    pub async fn remove_nodes(&self) -> Result<()> {
        if let Some(pool) = &self.pool {
            for node in 0..NODES {
                pool.api
                    .delete(&pool.node(node), &Default::default())
                    .await?;
            }
        }
        Ok(())
    }
}
