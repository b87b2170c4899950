//! Requests to the API server: connections, credentials, the rate limit, the leadership fence, and
//! what an answer proves.

mod address;
mod admission;
mod answer;
mod call;
mod cause;
mod clients;
mod cluster;
mod connection;
mod credentials;
mod dry_run;
mod fence;
pub(crate) mod format;
mod lane;
pub(crate) mod lease;
mod limiter;
mod named;
mod objects;
mod out_of_time;
mod pacing;
mod pool;
mod secrets;
mod tls;
mod transport;
mod warnings;

pub(crate) use admission::with_own_share;
pub(crate) use answer::{ApiError, fetch, open};
pub(crate) use clients::{Clients, ConnectError, Settings};
pub use connection::Connection;
pub(crate) use connection::{Endpoint, ExtraLayer};
pub(crate) use dry_run::dry_run;
pub(crate) use fence::Fence;
pub(crate) use lane::Streamed;
pub(crate) use named::Named;
pub(crate) use objects::{Attempt, Objects};
pub(crate) use warnings::collect_warnings;
