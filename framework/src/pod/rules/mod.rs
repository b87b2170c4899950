//! The ranking rules that know what a Pod is. Authors find them in [`ranking`](crate::ranking).

pub(crate) mod nodes;
pub(crate) mod policy;
pub(crate) mod stock;

use crate::PodView;

/// The name of every rule here, so that its metric series can exist from the start.
pub(crate) fn names() -> Vec<&'static str> {
    let node_rules = ["cordoned", "pack-nodes", "spread"];
    let stock = stock::stock::<(), PodView>();
    stock.rules().chain(node_rules).collect()
}
