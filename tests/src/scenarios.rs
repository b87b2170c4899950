//! Scenarios against a real control plane, in the project's one integration-test binary.

mod faults;
mod node_lookup;
mod operations;
mod replicaset;
mod selector_parity;
mod startup;
mod support;
mod testkit;
mod validation;
