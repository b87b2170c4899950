//! Write Kubernetes workload controllers that never act twice on a stale cache.
//!
//! | To | Start at |
//! |---|---|
//! | Declare a controller, and run it | [`Controller`], [`Manager`] |
//! | Create, delete and scale children | [`Context::claim`], [`Children`] |
//! | Replace them when their template changes | [`Children::roll_to`], [`rollout`] |
//! | Keep one for each ordinal, node or other key | [`Children::keep_each`] |
//! | Keep groups of children that live and die together | [`children::Template::members`] |
//! | Run children to completion | [`Children::run_to`], [`work`] |
//! | Keep a Service or another named object beside them | [`Context::dependents`] |
//! | Choose which children go first | [`ranking`] |
//! | Cache only the fields that you read | [`View`], [`PodView`], [`MetadataView`] |
//! | Cache only some objects | [`Filter`], [`Options::namespaces`] |
//! | Validate or change objects, or convert between versions | [`webhook`], [`Manager::converts`] |
//! | Generate a CRD and RBAC | [`manifests`] |
//! | Adopt and orphan in a controller with its own runtime | [`ownership::Claimant`] |
//!
//! Your program chooses the Kubernetes version, with a feature of `k8s-openapi` such as `latest`.
#![deny(missing_docs, missing_debug_implementations)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

// Words that the source uses throughout:
//
// | Word | Means |
// |---|---|
// | Pass | One reconcile of one owner |
// | Claimant | An owner together with the selector that it claims children by |
// | Group | The children that one `scale_to` is about: all, or those that `within` selects |
// | Key | What `keep_each` keeps one child for, such as an ordinal or a node. The type `Key` is something else: an object's namespace and name |
// | Draft | The body of a new child, which lacks only its name |
// | Rule | The part of a ranker that chose a victim. Its name appears in events and metrics |
// | Live read | A GET from the API server, in place of a look at the store |

mod api;
pub mod children;
mod client;
mod clock;
mod controller;
mod delay;
pub mod dependents;
#[cfg(test)]
mod fixtures;
mod informer;
pub mod manifests;
mod migration;
pub mod ownership;
mod plan;
pub mod pod;
mod queue;
mod ranker;
pub mod ranking;
mod replicas;
pub mod rollout;
mod runtime;
mod serving;
mod telemetry;
pub mod webhook;
pub mod work;
mod writer;

pub use k8s_openapi;
pub use kube;
pub use prometheus;
pub use schemars;

pub use api::{
    conditions::{Condition, Conditions},
    error::{BoxError, Error},
    object::{Child, DataDigest, DecodeError, Meta, MetadataView, State, View},
    selector::{self, Filter, Selector, SelectorError},
};
pub use children::Children;
pub use client::Connection;
pub use controller::{Action, ChildScope, Context, Controller, Owner};
pub use pod::PodView;
pub use ranker::DeletionRanker;
#[cfg(feature = "cli")]
pub use runtime::Cli;
pub use runtime::{Addresses, Manager, Options, RunError};
pub use telemetry::{LogFormat, Telemetry, TelemetryError};
