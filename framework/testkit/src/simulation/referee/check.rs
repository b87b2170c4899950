//! How an author describes a rollout to the referee.

use std::{fmt, sync::Arc};

use serde_json::Value;

use crate::simulation::{server::Object, world::World};

const REVISION_LABELS: [&str; 2] = ["controller-revision-hash", "pod-template-hash"];

type Reader<T> = Arc<dyn Fn(&Object) -> T + Send + Sync>;

/// The owner whose rollouts of Pods
/// [`Simulation::checks_rollout`](crate::simulation::Simulation::checks_rollout) checks.
///
/// The limits are read from the fields `replicas`, `strategy` or `updateStrategy`, `paused` and
/// `minReadySeconds` of its spec. Its children are the Pods that it controls and that match its
/// `spec.selector`, or else its `status.selector`.
///
/// The owner must be among the objects given to `Simulation::apply`. A Pod counts until it finishes
/// or is deleted, so the check does not suit a controller that drains Pods with `retire` or
/// `classified_by`. It refuses one whose replicas are groups.
///
/// The run fails in these cases:
///
/// 1. A create makes more Pods than `maxSurge` allows.
/// 2. A removal leaves fewer ready Pods than `maxUnavailable` allows, or takes a protected Pod.
/// 3. The outdated revisions, or `currentRevision`, have lost more places than `maxUnavailable` plus
///    one for each other Pod that has been ready. This is checked at each settling, and at each
///    removal while the template stays the same.
/// 4. At a settling, scaling has left those revisions less than their proportion, rounded down.
/// 5. A write gives an outdated revision back a place that it gave up, unless the replicas change
///    or a partition is set.
/// 6. At a settling, Pods are missing after the controller has tried to create an invalid one.
///
/// The check allows for all that a controller cannot know. It goes by the loosest spec since the
/// controller last settled, and by what the watches had shown when the controller decided on a write.
/// The last four cases compare with how things stood at that settling, so they are sharpest while the
/// spec stays the same. While the guarantees are [suspended](World::guarantees_suspended), only
/// protection is checked.
///
/// ```
/// use serde_json::json;
/// use workload_sdk_testkit::simulation::RolloutCheck;
///
/// let check = RolloutCheck::pool("Fleet", "arena")
///     .spec(|fleet| json!({ "replicas": fleet["spec"]["size"], "strategy": fleet["spec"]["update"] }))
///     .protect(|pod| pod.label("allocated").is_some());
/// ```
#[derive(Clone)]
#[must_use]
pub struct RolloutCheck {
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) shape: Shape,
    pub(super) spec: Option<Reader<Value>>,
    pub(super) is_protected: Reader<bool>,
    revision_label: Option<String>,
}

type WantedKeys = Arc<dyn Fn(&World) -> Vec<String> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Shape {
    Pool,
    Ordinals,
    Keyed {
        wanted: WantedKeys,
        key_of: Reader<Option<String>>,
    },
}

impl RolloutCheck {
    /// For an owner whose controller calls `roll_to`.
    pub fn pool(kind: &str, name: &str) -> Self {
        Self::new(kind, name, Shape::Pool)
    }

    /// For `keep_each` with `Keys::ordinals`. The first ordinal is `spec.ordinals.start`, or else 0.
    pub fn ordinals(kind: &str, name: &str) -> Self {
        Self::new(kind, name, Shape::Ordinals)
    }

    /// For `keep_each` with any other keys. `wanted` lists the keys that should have a Pod in the
    /// world as it is, and `key_of` reads a Pod's key.
    pub fn keyed(
        kind: &str,
        name: &str,
        wanted: impl Fn(&World) -> Vec<String> + Send + Sync + 'static,
        key_of: impl Fn(&Object) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let shape = Shape::Keyed {
            wanted: Arc::new(wanted),
            key_of: Arc::new(key_of),
        };
        Self::new(kind, name, shape)
    }

    /// For an owner that keeps its limits elsewhere, or whose controller has fixed ones. `spec` is
    /// given the owner, and returns them under their stock names.
    pub fn spec(mut self, spec: impl Fn(&Object) -> Value + Send + Sync + 'static) -> Self {
        self.spec = Some(Arc::new(spec));
        self
    }

    /// Marks the Pods that the controller protects. Removing one fails the run.
    pub fn protect(mut self, protect: impl Fn(&Object) -> bool + Send + Sync + 'static) -> Self {
        self.is_protected = Arc::new(protect);
        self
    }

    /// The label that holds a Pod's revision, if it is neither `controller-revision-hash` nor
    /// `pod-template-hash`.
    pub fn revision_label(mut self, label: &str) -> Self {
        self.revision_label = Some(label.into());
        self
    }

    fn new(kind: &str, name: &str, shape: Shape) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
            shape,
            spec: None,
            is_protected: Arc::new(|_| false),
            revision_label: None,
        }
    }

    /// Empty for a Pod without the label.
    pub(super) fn revision_of<'a>(&self, pod: &'a Object) -> &'a str {
        let revision = match &self.revision_label {
            Some(label) => pod.label(label),
            None => REVISION_LABELS.iter().find_map(|label| pod.label(label)),
        };
        revision.unwrap_or_default()
    }

    pub(super) fn key_of(&self, pod: &Object) -> Option<String> {
        match &self.shape {
            Shape::Pool => None,
            Shape::Ordinals => pod.name().rsplit('-').next().map(Into::into),
            Shape::Keyed { key_of, .. } => key_of(pod),
        }
    }
}

impl fmt::Debug for RolloutCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RolloutCheck")
            .field("kind", &self.kind)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
