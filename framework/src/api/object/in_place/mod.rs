//! How far the update in place of one Pod has come. All of that is stored on the Pod, so that any process can go on with it.
//!
//! 1. One patch gives the Pod its new labels and annotations, the new revision's label among them, and an [`Order`] for the
//!    rest. From then on it counts as a child of that revision which is not ready yet.
//! 2. If a container is to restart, the Pod's readiness [`GATE`] is closed, which withdraws its traffic.
//! 3. The resources and the images are sent.
//! 4. Once the kubelet shows them in force, the gate's condition gets a [`Receipt`] for the order, and is true again.

mod format;
mod progress;
mod wire;

pub(crate) use format::{GATE, ORDER, Order, Receipt, Resources};
pub(crate) use progress::{Container, InPlace, Next};
