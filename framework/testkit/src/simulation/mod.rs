//! Run a real [`Manager`](workload_sdk::Manager) against an API server in memory, on paused time.
//!
//! [`Simulation::start`] gives one [`Run`] without faults, which is the way to unit-test a
//! reconciler. [`Simulation::run`] plays seeded schedules of [`Step`]s and [`Fault`]s, and checks
//! invariants all the while. A failure prints its seed and a timeline, and replays exactly.
//!
//! ```no_run
//! use workload_sdk_testkit::simulation::{Simulation, Step};
//!
//! # fn manager() -> workload_sdk::Manager { workload_sdk::Manager::new("fleet") }
//! # const FLEET: &str = "";
//! Simulation::new(manager)
//!     .apply(FLEET)
//!     .steps([Step::scale("Fleet", "web", 0..=10), Step::delete_a_pod()])
//!     .always("at most 10 Pods are in the fleet", |world| {
//!         let pods = world.pods();
//!         pods.iter().filter(|pod| pod.is_active() && pod.label("app") == Some("web")).count() <= 10
//!     })
//!     .run(0..1000)?;
//! # Ok::<(), workload_sdk_testkit::Error>(())
//! ```
//!
//! `docs/simulation.md` in the source repository is the manual.
//!
//! # What is modelled
//!
//! Leader election and the manager's HTTP servers are off, and its webhooks are called directly.
//!
//! - **Kinds:** Pod, PodTemplate, Namespace, Node, Event, ConfigMap, Secret, Service,
//!   ServiceAccount, PersistentVolumeClaim, PodDisruptionBudget, Lease, ControllerRevision,
//!   Deployment, ReplicaSet, StatefulSet, DaemonSet, Job, CronJob, and the storage version of each
//!   CRD from `Manager::crd` or [`Simulation::apply`].
//! - **Reads:** get, list with paging, metadata only, label selectors, and field selectors on name,
//!   namespace, a Pod's node and phase, a Node's `unschedulable` and a Secret's type.
//! - **Writes:** create, update, merge patch, JSON patch, server-side apply, and strategic patch of
//!   a Pod's containers and conditions, with versions, UIDs, generation, `generateName` and
//!   preconditions. A write that changes nothing keeps the version.
//! - **Dry runs** of creates and evictions. They are not among [`World::writes`], and no invariant
//!   hears of them.
//! - **Deletes:** grace periods, finalizers, propagation policies and terminating namespaces.
//! - **Subresources:** `status`, `scale`, Pod `resize`, and Pod `eviction` against a budget's status.
//! - **Watches:** bookmarks each minute, `timeoutSeconds`, 410, objects that leave a selector, and
//!   no events for a watch from a future version.
//! - **Custom resources:** defaults, pruning and nulls, from the schema.
//! - **The garbage collector:** background, foreground and orphaning deletion.
//! - **The scheduler:** node selectors, required node affinity, taints, cordons and scheduling gates.
//! - **The kubelet:** the phase, `Ready` and an IP, as the [`PodBehavior`](crate::PodBehavior) says.
//!   It follows readiness gates, new images and resizes, and finishes a deletion within a second.
//! - **Other controllers:** namespace deletion, and the status of budgets.
//!
//! The SDK's tests compare the API server, garbage collector, scheduler, namespace deletion and
//! budgets with the real ones. They do not compare the timing of bookmarks and timeouts.
//!
//! # What is not
//!
//! These requests fail the run with an error that names them: server-side apply of a subresource,
//! strategic patches with other lists or directives, other dry runs, deleting a collection, other
//! field selectors, streaming lists, tables, discovery, and any other kind or subresource.
//!
//! In these ways the simulation differs from a real cluster, and gives no error:
//!
//! - A custom resource is not validated against its schema or rules. For built-in kinds, only the
//!   metadata and the basics of a Pod's spec are validated: each container has a name and an image,
//!   and requests no more CPU or memory than its limit. Few defaults are filled in, quantities stay
//!   as they were written, and unknown fields are kept.
//! - There is no quota, admission plugin or `managedFields`. In server-side apply, a field manager
//!   owns a field for as long as the field has the value that it applied. Lists are merged by the
//!   keys that Kubernetes or the CRD gives them.
//! - No built-in workload controller runs, so a Deployment makes no Pods. Nothing binds a
//!   PersistentVolumeClaim.
//! - The scheduler ignores resources, Pod affinity and spread constraints. Pods remain when their
//!   node is deleted.

// Each module imports only from those that come before it in this order: server, actors, fault,
// manifests, timeline, write, world, invariant, referee, step, connection, engine, setup, driver,
// report, schedule, run, builder.
mod actors;
mod builder;
mod connection;
mod driver;
mod engine;
mod fault;
mod invariant;
mod manifests;
mod referee;
mod report;
mod roles;
mod run;
mod schedule;
mod server;
mod setup;
mod step;
mod timeline;
mod world;
mod write;

pub use builder::Simulation;
pub use connection::WorldHandle;
pub use fault::Fault;
pub use invariant::Verdict;
pub use referee::RolloutCheck;
pub use report::Report;
pub use run::Run;
pub use server::Object;
pub use step::Step;
pub use world::World;
pub use write::Write;
