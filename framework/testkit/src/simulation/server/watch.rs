//! Watches: a position in the store's changes, and the events that follow it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use serde_json::json;

use super::{
    filter::Filter,
    kinds::Kind,
    object::Object,
    rejection::{Rejection, Result},
    request::Request,
    store::{Change, Store},
};

#[derive(Debug)]
pub struct Watch {
    pub kind: Arc<Kind>,
    pub collection: String,
    pub timeout: Option<Duration>,
    filter: Filter,
    /// Every change up to this version has been sent. It is ahead of the store if the client asked
    /// for a version from before a restore, and the watch is then silent until the store gets there.
    position: u64,
    /// A watch that names no version starts with the objects that exist.
    initial: VecDeque<Object>,
    bookmarks: bool,
    metadata_only: bool,
    expired: bool,
}

impl Watch {
    pub(super) fn open(store: &Store, request: &Request) -> Result<Self> {
        let filter = Filter::of(request)?;
        let from = request.number("resourceVersion")?.filter(|it| *it > 0);
        let existing = store.of_kind(&request.kind);
        let initial = existing.filter(|it| from.is_none() && filter.selects(it));
        let timeout = request.number("timeoutSeconds")?.filter(|it| *it > 0);
        Ok(Self {
            kind: request.kind.clone(),
            collection: request.collection(),
            timeout: timeout.map(|seconds: u32| Duration::from_secs(seconds.into())),
            position: from.unwrap_or(store.version()),
            initial: initial.cloned().collect(),
            filter,
            bookmarks: request.parameter("allowWatchBookmarks") == Some("true"),
            metadata_only: request.metadata_only,
            expired: from.is_some_and(|from| from < store.compacted()),
        })
    }

    /// The version up to which the client knows of every change.
    pub fn position(&self) -> u64 {
        if self.initial.is_empty() {
            self.position
        } else {
            0
        }
    }

    /// Whether its only event is the [`expiry`](Self::expiry).
    pub fn is_expired(&self) -> bool {
        self.expired
    }

    pub fn expiry(&self, store: &Store) -> String {
        let status = Rejection::expired(self.position, store.compacted()).to_json();
        line("ERROR", &status.to_string())
    }

    pub fn has_events(&self, store: &Store) -> bool {
        !self.initial.is_empty() || self.next_change(store).is_some()
    }

    /// The next line of the stream, if there is one yet.
    pub fn next_event(&mut self, store: &Store) -> Option<String> {
        if let Some(object) = self.initial.pop_front() {
            return Some(line("ADDED", &object.encode(self.metadata_only)));
        }
        let (event, change) = self.next_change(store)?;
        self.position = change.after.version();
        let object = match &change.before {
            // An object that leaves the selector is shown as it last matched, at the new version.
            Some(before) if event == "DELETED" && !change.after.is_gone() => {
                &Object::new(&self.kind, before.draft(), self.position, store.now, true)
            }
            _ => &change.after,
        };
        Some(line(event, &object.encode(self.metadata_only)))
    }

    pub fn bookmark(&mut self, store: &Store) -> Option<String> {
        if !self.bookmarks || self.position > store.version() || self.has_events(store) {
            return None;
        }
        self.position = store.version();
        let object = json!({
            "apiVersion": self.kind.api_version,
            "kind": self.kind.name,
            "metadata": { "resourceVersion": self.position.to_string() },
        });
        Some(line("BOOKMARK", &object.to_string()))
    }

    fn next_change<'a>(&self, store: &'a Store) -> Option<(&'static str, &'a Change)> {
        let changes = store.changes_after(self.position).iter();
        let mut changes = changes.filter(|it| it.after.key().kind == self.filter.kind());
        changes.find_map(|change| {
            let was = change
                .before
                .as_ref()
                .is_some_and(|it| self.filter.selects(it));
            let is = !change.after.is_gone() && self.filter.selects(&change.after);
            match (was, is) {
                (false, true) => Some(("ADDED", change)),
                (true, true) => Some(("MODIFIED", change)),
                (true, false) => Some(("DELETED", change)),
                (false, false) => None,
            }
        })
    }
}

fn line(event: &str, object: &str) -> String {
    format!("{{\"type\":\"{event}\",\"object\":{object}}}\n")
}
