//! Bad releases and everyday troubles, several at a time, given to each of our kinds and to its
//! built-in twin. No outcome is predicted. Whenever both sides have come to rest, ours must have at
//! least as many working Pods, and both statuses must mean the same.

mod counts;
mod edits;
mod history;
mod mirror;
mod referee;
mod sides;
mod snapshot;
mod tally;
mod troubles;
mod victims;

use anyhow::{Result, ensure};
use futures::StreamExt;
use workload_sdk::Manager;

use self::{history::History, tally::Tally};
use crate::generated::outcomes;

const QUICK_CASES: u64 = 3;
const AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl Kind {
    /// The example's controller for this kind alone, which starts sooner than all three.
    fn manager(self) -> Manager {
        let manager = Manager::new("workloads");
        match self {
            Self::Deployment => manager.controller(workloads::deployment::controller()),
            Self::StatefulSet => manager.controller(workloads::stateful_set::controller()),
            Self::DaemonSet => manager.controller(workloads::daemon_set::controller()),
        }
    }
}

async fn compare(kind: Kind, soak: &str) -> Result<()> {
    let tally = Tally::default();
    let case = async |seed| History::play(kind, seed, &tally).await;
    let outcomes: Vec<_> = outcomes(soak, QUICK_CASES, AT_ONCE, &case)?
        .inspect(|outcome| {
            if let Err(error) = outcome {
                println!("a history failed, and the run goes on: {error:#}\n");
            }
        })
        .collect()
        .await;
    let histories = outcomes.len();
    println!("{kind:?}, {histories} histories: {tally}");

    let errors = outcomes.into_iter().filter_map(Result::err);
    let failures: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
    ensure!(
        failures.is_empty(),
        "{} of {histories} histories failed:\n\n{}",
        failures.len(),
        failures.join("\n\n")
    );
    tally.ensure_not_tame(kind, histories)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn deployment_keeps_as_many_working_pods_as_the_built_in() -> Result<()> {
    compare(Kind::Deployment, "troubled-deployment").await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn stateful_set_keeps_as_many_working_pods_as_the_built_in() -> Result<()> {
    compare(Kind::StatefulSet, "troubled-stateful-set").await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn daemon_set_keeps_as_many_working_pods_as_the_built_in() -> Result<()> {
    compare(Kind::DaemonSet, "troubled-daemon-set").await
}
