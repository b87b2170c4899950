//! Updates in place, growing claims, canary steps, rollbacks and the `rollout` commands.

mod commands;
mod fixtures;
mod growing_claims;
mod in_place;
mod in_place_faults;
mod rollback;
mod steps;
