//! Scenarios against a real control plane. This crate's unit-test target is the project's one
//! integration-test binary.

#![cfg(test)]

mod node_lookup;
mod selector_parity;
mod support;
mod testkit;
mod validation;
