//! What one version of an owner asks for, in numbers of children.
//!
//! The defaults and the rounding are worked out here from the manual, and not taken from the
//! framework, so that a mistake there cannot excuse itself.

use std::ops::Range;

use serde_json::Value;

use super::check::{RolloutCheck, Shape};
use crate::simulation::server::Object;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    RollingUpdate,
    Recreate,
    OnDelete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    pub replicas: usize,
    pub first_ordinal: usize,
    pub strategy: Strategy,
    pub max_surge: usize,
    pub max_unavailable: usize,
    pub has_partition: bool,
    pub is_paused: bool,
    pub min_ready_seconds: i64,
}

impl Spec {
    /// `keys` takes the place of the replicas, for an owner whose keys are not ordinals.
    pub fn read(check: &RolloutCheck, owner: &Object, keys: Option<usize>) -> Result<Self, String> {
        let custom = check.spec.as_ref().map(|read| read(owner));
        let spec = custom.as_ref().unwrap_or(&owner["spec"]);
        let replicas = keys.or(count(&spec["replicas"])).ok_or_else(|| {
            format!("{owner} has no spec.replicas; say where it is with `RolloutCheck::spec`")
        })?;
        let given = spec.get("strategy").unwrap_or(&spec["updateStrategy"]);
        let strategy = match given["type"].as_str() {
            Some("Recreate") => Strategy::Recreate,
            Some("OnDelete") => Strategy::OnDelete,
            _ => Strategy::RollingUpdate,
        };
        let rolling = &given["rollingUpdate"];
        let (max_surge, max_unavailable) = match (strategy, &check.shape) {
            (Strategy::RollingUpdate, shape) => rolling_limits(rolling, replicas, shape),
            (Strategy::OnDelete, Shape::Ordinals | Shape::Keyed { .. }) => (0, 0),
            _ => (0, replicas),
        };
        Ok(Self {
            replicas,
            first_ordinal: count(&spec["ordinals"]["start"]).unwrap_or(0),
            strategy,
            max_surge,
            max_unavailable,
            has_partition: hundredths(&rolling["partition"], replicas) > Some(0)
                || !rolling["steps"][0].is_null(),
            is_paused: spec["paused"] == true,
            min_ready_seconds: spec["minReadySeconds"].as_i64().unwrap_or(0),
        })
    }

    /// The most children that may exist.
    pub fn ceiling(&self) -> usize {
        self.replicas + self.max_surge
    }

    /// The fewest available children that a removal may leave.
    pub fn floor(&self) -> usize {
        self.replicas.saturating_sub(self.max_unavailable)
    }

    /// How many of the replicas the wanted revision must leave to the others until it has proved
    /// itself. Under `Recreate` and `OnDelete` it gets the place of every lost child.
    pub fn reserved(&self) -> usize {
        match self.strategy {
            Strategy::RollingUpdate if self.is_paused => self.replicas,
            Strategy::RollingUpdate => self.floor(),
            Strategy::Recreate | Strategy::OnDelete => 0,
        }
    }

    pub fn ordinals(&self) -> Range<usize> {
        self.first_ordinal..self.first_ordinal + self.replicas
    }
}

/// `maxSurge` and `maxUnavailable`.
fn rolling_limits(rolling: &Value, replicas: usize, shape: &Shape) -> (usize, usize) {
    let default = match shape {
        Shape::Pool => 25 * replicas,
        Shape::Ordinals | Shape::Keyed { .. } => 0,
    };
    let amount = |field| hundredths(&rolling[field], replicas).unwrap_or(default);
    let surge = amount("maxSurge").div_ceil(100);
    let unavailable = match shape {
        Shape::Pool | Shape::Ordinals => amount("maxUnavailable") / 100,
        Shape::Keyed { .. } => amount("maxUnavailable").div_ceil(100),
    };
    (surge, unavailable.max(usize::from(surge == 0)))
}

/// A number or a percentage, in hundredths of a child.
fn hundredths(amount: &Value, replicas: usize) -> Option<usize> {
    let percent = || amount.as_str()?.strip_suffix('%')?.parse::<usize>().ok();
    let whole = count(amount).map(|count| count * 100);
    whole.or_else(|| Some(percent()? * replicas))
}

pub fn count(number: &Value) -> Option<usize> {
    number.as_u64()?.try_into().ok()
}
