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
