//! What a controller reads of a Pod: a slim view, the replica counts of a set of Pods, and the nodes
//! that one may run on.

mod budget;
mod children;
mod counts;
mod facts;
mod placement;
pub(crate) mod rules;
#[cfg(test)]
mod tests;
mod view;
mod whole;
mod wire;
mod work;

pub use budget::disruption_budget;
pub use children::{eviction_permission, from_template};
pub use counts::ReplicaCounts;
pub use facts::{Phase, PodFacts};
pub use placement::{Fit, NodeView, Placement, pin_to_node};
pub use view::PodView;
pub use work::{apply_failure_policy, give_index};
