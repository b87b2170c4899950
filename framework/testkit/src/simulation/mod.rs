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
//! `docs/simulation.md` in the source repository is the manual, and lists what is modelled.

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
