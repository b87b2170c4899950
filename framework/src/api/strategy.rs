//! The stock `strategy` field of a spec, with its schema and validation.

use std::borrow::Cow;

use k8s_openapi::jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::strategy_schema::strategy_schema;

/// A number of children, or a share of the replicas. In a manifest it is `2` or `"25%"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Amount {
    /// This many.
    Count(u32),
    /// This many hundredths of the replicas.
    Percent(u32),
}

impl Amount {
    /// In whole children.
    pub(crate) fn rounded_up(self, replicas: usize) -> usize {
        self.hundredths(replicas).div_ceil(100)
    }

    /// In hundredths of a child.
    fn hundredths(self, replicas: usize) -> usize {
        match self {
            Self::Count(count) => (count as usize).saturating_mul(100),
            Self::Percent(percent) => (percent as usize).saturating_mul(replicas),
        }
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => count.serialize(serializer),
            Self::Percent(percent) => format!("{percent}%").serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let count = || Some(Self::Count(value.as_u64()?.try_into().ok()?));
        let percent = || {
            Some(Self::Percent(
                value.as_str()?.strip_suffix('%')?.parse().ok()?,
            ))
        };
        let invalid = || D::Error::custom("invalid amount, expected a number or a percentage");
        count().or_else(percent).ok_or_else(invalid)
    }
}

/// How outdated children are replaced. As a field of a spec it reads like a Deployment's `strategy`,
/// and brings its schema and validation. Mark the field `#[serde(default)]`.
///
/// The default is a rolling update with a surge of 25% and 25% unavailable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[must_use]
pub struct Strategy {
    #[serde(rename = "type")]
    type_: Type,
    #[serde(skip_serializing_if = "Option::is_none")]
    rolling_update: Option<RollingUpdate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Type {
    #[default]
    #[serde(alias = "")]
    RollingUpdate,
    Recreate,
    OnDelete,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    #[serde(skip_serializing_if = "Option::is_none")]
    max_surge: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_unavailable: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<Amount>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod_update_policy: Option<PodUpdatePolicy>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<CanaryStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rollback_on_failure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    progress_deadline_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum PodUpdatePolicy {
    Recreate,
    InPlaceIfPossible,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CanaryStep {
    pub replicas: Amount,
    /// `None` waits for a promotion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_seconds: Option<u32>,
}

/// A [`Strategy`] for [`keep_each`](crate::Children::keep_each), as a field of a spec. It reads like
/// the `updateStrategy` of a StatefulSet or a DaemonSet, and its schema has their defaults. Mark the
/// field `#[serde(default)]`.
///
/// By default there is no surge, and one key may be unavailable. With a surge, the default is that none may.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeyedStrategy(pub(crate) Strategy);

impl From<Strategy> for KeyedStrategy {
    fn from(strategy: Strategy) -> Self {
        Self(strategy)
    }
}

/// The built-in kind whose defaults and rounding a strategy has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BuiltIn {
    Deployment,
    StatefulSet,
    DaemonSet,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Replace all outdated children but `partition` of them.
    Rolling { partition: usize },
    /// Create nothing until every outdated child is gone.
    Recreate,
    /// Replace only the children that go by themselves.
    OnDelete,
    /// Only scale, and do not move towards the wanted revision.
    Paused,
}

impl Mode {
    pub fn replaces_all(self) -> bool {
        matches!(self, Self::Rolling { partition: 0 } | Self::Recreate)
    }
}

/// A strategy in numbers of children.
pub(crate) struct Resolved {
    pub mode: Mode,
    pub max_surge: usize,
    /// How many may be unavailable before `Available` is false.
    pub max_unavailable: usize,
}

impl Strategy {
    /// Replaces children a few at a time. At most `max_surge` exist beyond the replicas, and none is
    /// removed that would leave more than `max_unavailable` of the replicas unavailable.
    ///
    /// A percentage rounds up for the surge, and down for the other. If both are then zero, one
    /// child may be unavailable. Keys with generated names round both up, as a DaemonSet does.
    ///
    /// Unready children go first: those of a revision that never completed, then those that have been unready for
    /// 5 minutes, then the others. The ranker chooses among children of one revision that are equally available. A child
    /// that is ready but not yet available is removed only if all but `max_unavailable` of the replicas stay ready.
    pub fn rolling_update(max_surge: Amount, max_unavailable: Amount) -> Self {
        Self {
            type_: Type::RollingUpdate,
            rolling_update: Some(RollingUpdate {
                max_surge: Some(max_surge),
                max_unavailable: Some(max_unavailable),
                ..RollingUpdate::default()
            }),
        }
    }

    /// Removes every outdated child, and creates the new ones once they are all gone.
    pub fn recreate() -> Self {
        Self {
            type_: Type::Recreate,
            rolling_update: None,
        }
    }

    /// Replaces an outdated child only when it goes for some other reason.
    pub fn on_delete() -> Self {
        Self {
            type_: Type::OnDelete,
            rolling_update: None,
        }
    }

    /// Has a rolling update leave this many children on the earlier revision. A percentage rounds up.
    /// With keys, they are those of the first keys.
    ///
    /// That revision is `status.currentRevision`, and missing children are made from it. With `roll_to`, a partition does
    /// not hold an abandoned canary, so another template or the old one replaces that.
    pub fn partition(self, partition: Amount) -> Self {
        self.with(|rolling| rolling.partition = Some(partition))
    }

    /// Has a rolling update keep each Pod whose change is only of images, resources, labels or annotations. For
    /// another kind, [`update_in_place`](crate::rollout::Replicas::update_in_place) says what can be changed.
    ///
    /// An update counts against the limits from when it is sent until the kubelet shows the new container ready. The Pod's
    /// annotation `workload-sdk/in-place-update` says what is left to do. If a container is to restart, the readiness gate
    /// `workload-sdk/in-place-ready` is closed, and Services get 2 s to drop the Pod. The resources are then changed through
    /// `resize`, and then the images. Containers that admission has added stay as they are.
    ///
    /// A pool with `maxUnavailable: 0` borrows its surge for stand-ins, which go at the end. With eviction, the disruption
    /// budget is asked before each restart. A Pod stays unready if it is orphaned in mid update, or its owner's reconcile
    /// stops short of the rollout. One that becomes protected before its restart gets its traffic back, and counts as
    /// unavailable until it can be updated.
    ///
    /// A Pod is replaced after all in these cases:
    ///
    /// - Anything else differs, such as an input given to `Revision::with`, or `rollout restart` has been run.
    /// - The change is to an init container that is no sidecar, to what a variable reads, or to the default `imagePullPolicy`.
    /// - It must restart, and was made before the policy was set. It then has no gate to withdraw its traffic.
    /// - It must restart, and the controller has `retire`, since a drained Pod cannot come back.
    /// - Only some members of its group would restart, since members restart together.
    /// - The API server refuses the update, as for a new QoS class, or the node has no room.
    /// - It needs a resize, and its kubelet is older than 1.34.
    /// - It was unready already, in a revision that works, since the trouble may be its node.
    /// - It has a key and `maxUnavailable` is 0, since the key would have no available child.
    pub fn in_place_if_possible(self) -> Self {
        self.with(|rolling| rolling.pod_update_policy = Some(PodUpdatePolicy::InPlaceIfPossible))
    }

    /// Adds a step to a rolling update. It stops at this many `replicas` of the new revision, of which a percentage
    /// rounds up. It goes on `pause_seconds` after they are available or, with `None`, when someone promotes it.
    ///
    /// There may be 100 steps, and one that names fewer replicas than an earlier one takes none back. The position survives
    /// a restart of the controller. The replicas of an abandoned canary go back to `currentRevision`, but a key that surges
    /// goes straight to the new revision.
    pub fn step(self, replicas: Amount, pause_seconds: Option<u32>) -> Self {
        self.with(|rolling| {
            rolling.steps.push(CanaryStep {
                replicas,
                pause_seconds,
            })
        })
    }

    /// Has a rolling update return to `currentRevision` if it misses its deadline or fails a step's check.
    ///
    /// The deadline is 600 s by default, and a replica that only turns ready again does not count as progress.
    pub fn rollback_on_failure(self) -> Self {
        self.with(|rolling| rolling.rollback_on_failure = Some(true))
    }

    fn with(mut self, change: impl FnOnce(&mut RollingUpdate)) -> Self {
        if self.type_ == Type::RollingUpdate {
            change(self.rolling_update.get_or_insert_default());
        }
        self
    }

    /// `OnDelete` ignores a `rollingUpdate` that is left over.
    fn rolling(&self) -> Option<&RollingUpdate> {
        self.rolling_update
            .as_ref()
            .filter(|_| self.type_ == Type::RollingUpdate)
    }

    pub(crate) fn asks_for_surge(&self) -> bool {
        let surge = self.rolling().and_then(|rolling| rolling.max_surge);
        surge.is_some_and(|surge| surge.hundredths(1) > 0)
    }

    pub(crate) fn updates_in_place(&self) -> bool {
        self.rolling().is_some_and(|rolling| {
            rolling.pod_update_policy == Some(PodUpdatePolicy::InPlaceIfPossible)
        })
    }

    pub(crate) fn steps(&self) -> &[CanaryStep] {
        self.rolling().map_or(&[], |rolling| &rolling.steps)
    }

    pub(crate) fn rolls_back(&self) -> bool {
        self.rolling()
            .is_some_and(|rolling| rolling.rollback_on_failure == Some(true))
    }

    /// The strategy's own deadline goes before the `controllers`. A rollback needs one, and has a Deployment's default.
    pub(crate) fn progress_deadline(
        &self,
        controllers: Option<SignedDuration>,
    ) -> Option<SignedDuration> {
        let own = self
            .rolling()
            .and_then(|rolling| rolling.progress_deadline_seconds);
        let own = own.map(|seconds| SignedDuration::from_secs(seconds.into()));
        own.or(controllers)
            .or(self.rolls_back().then_some(SignedDuration::from_secs(600)))
    }

    pub(crate) fn resolve(&self, replicas: usize, like: BuiltIn) -> Resolved {
        let without_limits = |mode| Resolved {
            mode,
            max_surge: 0,
            max_unavailable: 0,
        };
        let default = RollingUpdate::default();
        let rolling = match self.type_ {
            Type::RollingUpdate => self.rolling().unwrap_or(&default),
            Type::Recreate => return without_limits(Mode::Recreate),
            Type::OnDelete => return without_limits(Mode::OnDelete),
        };
        let rounded_up = |amount: Amount| amount.rounded_up(replicas);
        let (surge, unavailable) = match like {
            BuiltIn::Deployment => (Amount::Percent(25), Amount::Percent(25)),
            _ if self.asks_for_surge() => (Amount::Count(0), Amount::Count(0)),
            _ => (Amount::Count(0), Amount::Count(1)),
        };
        let max_surge = match like {
            BuiltIn::StatefulSet => 0,
            _ => rounded_up(rolling.max_surge.unwrap_or(surge)),
        };
        let unavailable = rolling.max_unavailable.unwrap_or(unavailable);
        let max_unavailable = match like {
            BuiltIn::DaemonSet => rounded_up(unavailable),
            _ => unavailable.hundredths(replicas) / 100,
        };
        Resolved {
            mode: Mode::Rolling {
                partition: rolling.partition.map_or(0, rounded_up),
            },
            max_surge,
            max_unavailable: max_unavailable.max((max_surge == 0).into()).min(replicas),
        }
    }
}

impl JsonSchema for Strategy {
    fn schema_name() -> Cow<'static, str> {
        "Strategy".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        strategy_schema(false)
    }
}

impl JsonSchema for KeyedStrategy {
    fn schema_name() -> Cow<'static, str> {
        "KeyedStrategy".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        strategy_schema(true)
    }
}

#[cfg(test)]
mod tests {
    use super::{Amount::*, *};

    #[test]
    fn amounts_round_as_a_deployments_do() {
        for (strategy, replicas, limits) in [
            (Strategy::default(), 10, (3, 2)),
            (Strategy::default(), 1, (1, 0)),
            (Strategy::rolling_update(Count(0), Percent(10)), 5, (0, 1)),
            (Strategy::rolling_update(Count(2), Count(9)), 5, (2, 5)),
            (
                Strategy::rolling_update(Percent(u32::MAX), Count(0)),
                0,
                (0, 0),
            ),
        ] {
            let resolved = strategy.resolve(replicas, BuiltIn::Deployment);
            assert_eq!((resolved.max_surge, resolved.max_unavailable), limits);
        }
    }

    #[test]
    fn keys_have_the_defaults_and_the_rounding_of_a_stateful_set_or_a_daemon_set() {
        let quarter = Strategy::rolling_update(Count(2), Percent(25));
        for (strategy, like, limits) in [
            (Strategy::default(), BuiltIn::StatefulSet, (0, 1)),
            (Strategy::default(), BuiltIn::DaemonSet, (0, 1)),
            (quarter.clone(), BuiltIn::StatefulSet, (0, 2)),
            (quarter, BuiltIn::DaemonSet, (2, 3)),
        ] {
            let resolved = strategy.resolve(10, like);
            assert_eq!((resolved.max_surge, resolved.max_unavailable), limits);
        }
    }
}
