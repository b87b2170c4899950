//! Which children go first when there are too many.
//!
//! A [`DeletionRanker`] answers a [`Request`] with [`Victim`]s, and [`choose`] checks the answer.
//! Most rankers are a [`Chain`] of rules, where each rule breaks the ties of those before it.
//! [`stock`] is the chain that Kubernetes uses for Pods.
//!
//! ```
//! use workload_sdk::{Child, PodView, ranking::{self, Chain}};
//! # struct Fleet;
//!
//! let canaries_last = ranking::by_key("canary", |pod: &Child<PodView>| pod.label("canary").is_some());
//! let ranker: Chain<Fleet, PodView> = canaries_last.then(ranking::stock());
//! ```

pub use crate::{
    pod::rules::{
        nodes::{cordoned_first, node_permission, pack_nodes, pack_nodes_with_other_pods, spread},
        policy::ScaleDownPolicy,
        stock::{
            crowded_node, deletion_cost, phase, recently_created, recently_ready, restarts, stock,
            stock_with, unready, unscheduled,
        },
    },
    ranker::{
        Chain, Cost, DeletionRanker, Fallback, OnFailure, RankError, Ranking, Request, Timeout,
        Victim, by_key, choose, named_first, newest_first, oldest_first, pack_by, prepared,
        spread_by,
    },
};
