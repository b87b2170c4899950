//! The process around the controllers: start order, leader election, probes and shutdown.

mod addresses;
#[cfg(feature = "cli")]
mod cli;
mod error;
mod leader;
mod lifecycle;
mod manager;
mod manifests;
mod options;
mod scope;
mod servers;
mod webhook_url;

pub use addresses::Addresses;
#[cfg(feature = "cli")]
pub use cli::Cli;
pub use error::RunError;
pub use manager::Manager;
pub use options::Options;
