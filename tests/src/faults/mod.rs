//! The guarantees of `docs/guarantees.md`, under faults between a controller and the API server.

mod altered;
mod backoff;
mod connection;
mod fairness;
mod isolation;
mod lost_replies;
mod owners;
mod preconditions;
mod stale_cache;
mod stalls;
mod storage;
mod trial;
mod unknown_writes;
mod victims;
mod write_backoff;
