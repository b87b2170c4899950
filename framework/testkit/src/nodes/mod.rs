//! Simulated nodes: Node objects, and a test's instructions for the Pods on them.

mod handle;
mod kubelet;
mod orders;
mod pod;
mod volumes;

pub use handle::Nodes;
