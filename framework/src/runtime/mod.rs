//! The process around the controllers: start order, leader election, probes and shutdown.

#[cfg(feature = "cli")]
mod cli;
mod error;
mod leader;
mod lifecycle;
mod manager;
mod options;
mod probes;
mod scope;

#[cfg(feature = "cli")]
pub use cli::Cli;
pub use error::RunError;
pub use manager::Manager;
pub use options::Options;
pub use probes::Addresses;
