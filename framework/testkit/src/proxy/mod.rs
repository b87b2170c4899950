//! A fault proxy between a controller and the real API server.
//!
//! Resources are named as in RBAC, without their group: `"pods"`, `"pods/status"`.
//!
//! ```no_run
//! use workload_sdk_testkit::proxy::Verb;
//!
//! # async fn test(cluster: &workload_sdk_testkit::Cluster) -> workload_sdk_testkit::Result<()> {
//! let proxy = cluster.proxy().await?;
//! // Start the controller on `proxy.config()`. Then hide a create from it in both ways:
//! proxy.hold_watches("pods");
//! let lost_reply = proxy.on(Verb::Create, "pods").once().forward_then_answer(504);
//! // Scale up through `cluster.client()`, which the faults do not touch.
//! lost_reply.fired().await?;
//! proxy.release_watches("pods");
//! # Ok(()) }
//! ```

mod handle;
mod reply;
mod request;
mod rule;
mod server;
mod state;
mod watch;

pub use handle::Proxy;
pub use reply::Reply;
pub use request::{Request, Verb};
pub use rule::{Rule, RuleBuilder};
