//! What the test and the proxy's thread share.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::request::Request;
use super::rule::Rules;
use super::watch::Watches;

#[derive(Default)]
pub(super) struct State {
    pub rules: Rules,
    watches: Mutex<HashMap<String, Watches>>,
    pub log: Mutex<Vec<Arc<Mutex<Request>>>>,
    /// Cancelled for the length of an outage, then replaced.
    pub link: Mutex<CancellationToken>,
}

impl State {
    pub fn watches(&self, resource: &str) -> Watches {
        self.watches
            .lock()
            .entry(resource.to_owned())
            .or_default()
            .clone()
    }
}
