//! Scenarios against a real control plane. This crate's unit-test target is the project's one
//! integration-test binary.

#![cfg(any(test, doctest))]

mod node_lookup;
mod selector_parity;
mod support;
mod testkit;
mod validation;

/// Compiles the examples of a page that lies outside the published crates.
#[cfg(doctest)]
#[doc = include_str!("../../docs/ranking.md")]
struct RankingPage;
