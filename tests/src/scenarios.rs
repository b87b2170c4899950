//! Scenarios against a real control plane, in the project's one integration-test binary.

mod batch;
mod caches;
mod connection;
mod dependents;
mod examples;
mod faults;
mod generated;
mod keyed;
mod layering;
mod node_lookup;
mod operations;
mod replicaset;
mod resource;
mod rollouts;
mod selector_parity;
mod shapes;
mod simulation;
mod startup;
mod support;
mod tenants;
mod testkit;
mod validation;
mod webhooks;

/// The simulation spends a fifth of its time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
