//! A ReplicaSet controller built on `workload-sdk`.
//!
//! # Limits
//!
//! The API server refuses a set that breaks one of these limits, and names the field.
//!
//! - `replicas` and `minReadySeconds` must not be negative.
//! - The selector must not be empty, must match the template's labels, and cannot be changed. It may
//!   have at most 64 `matchLabels`, and 64 `matchExpressions` of 256 values each.
//! - The template may have at most 256 labels. Its `restartPolicy` must be `Always`, and it may not
//!   have `activeDeadlineSeconds` or ephemeral containers.
//! - `scaleDownPolicy` may have up to 1,000 names in `deleteFirst`, and up to 8 `rules`.
//!
//! Within these limits, the tests have found only one template that a ReplicaSet accepts and a set
//! refuses or reads differently: a `scaleIO` volume with no `secretRef` gets an empty one.
//!
//! # Pods
//!
//! The set adopts every matching Pod that has no controller, even beyond `replicas`, and then deletes
//! the surplus. A Pod that stops matching loses its owner reference and keeps running. Pods that are
//! terminating, Failed or Succeeded are replaced. The set keeps the latest 10 that have finished, and
//! deletes the others after a minute. A Pod's name is the set's name and a dash, cut to 58
//! characters, followed by five random characters.
//!
//! # Status
//!
//! `status.replicas` can be used in a field selector. While Pods are turning ready, status writes are
//! 100 to 500 ms apart, so the counts can lag by that long. The reason of the condition `Reconciling`
//! is `ScalingUp`, `ScalingDown` or `ReplicasUnavailable`. Conditions that others set are left alone.
//!
//! # Events
//!
//! | Reason | Message |
//! |---|---|
//! | `SuccessfulCreate` | `Created pod: frontend-x7k2p` |
//! | `SuccessfulDelete` | `Deleted pod: frontend-x7k2p (rule: deletion-cost)` |
//! | `Adopted`, `Released` | `Adopted pod: pod1`, `Released pod: pod1` |
//! | Each reason of `ReplicaFailure` and `Stalled` | A warning with the condition's message |
//!
//! If one reconcile does the same thing to more than ten Pods, they share one event, such as
//! `Deleted 12 pods (rules: phase 1, unscheduled 11)`.

mod api;
mod controller;

pub use api::{MyReplicaSet, MyReplicaSetSpec, MyReplicaSetStatus};
pub use controller::manager;
