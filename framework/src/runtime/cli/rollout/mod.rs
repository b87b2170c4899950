//! `rollout`: what `kubectl rollout` does for the built-in kinds, for each of a program's kinds that has a `RolloutStatus`.

mod changes;
mod command;
mod history;
mod kinds;
mod output;
mod status;
mod steering;
mod workload;

pub(super) use command::execute;
