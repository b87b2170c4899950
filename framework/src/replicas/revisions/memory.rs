//! What a rollout has found out, so that it need not ask in every pass. A restart loses it and no harm
//! is done: whatever must outlast the process is stored with the revisions.

use std::{
    any::TypeId,
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::AtomicBool},
};

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    api::object::{Digest, Meta, Uid},
    informer::Round,
    replicas::stopwatch::Stopwatch,
    writer::Memory,
};

#[derive(Default)]
pub(crate) struct RolloutMemory {
    /// The view and the template that this pass has rolled out.
    pub of_this_pass: Option<(TypeId, Digest)>,
    /// The key of the inputs' digests.
    pub key: Option<Vec<u8>>,
    /// The round in which it was read since the spec last changed, and when it is to be read again.
    pub key_reading: Option<(Round, Instant)>,
    /// The revision whose child has passed a dry run since the spec last changed.
    pub admitted: Option<String>,
    /// For a template and the revisions that it was compared with, the ID of the one that means the same.
    pub respelling: Option<(Digest, Option<String>)>,
    /// A revision's ID, and the children of no stored revision that are not what it would make.
    pub unlike: (String, HashSet<Uid>),
    /// The revision, at the version that the latest shares were sent to, unless the server refused them.
    pub target_of_shares: Option<Meta>,
    /// For outdated children whose view does not say since when they are unready.
    pub first_seen_unready: HashMap<Uid, Timestamp>,
    /// The course that the last pass was on, and whether its status has found that the deadline is missed.
    pub deadline: Option<(Attempt, Arc<AtomicBool>)>,
    pub stopwatch: Option<(Attempt, Stopwatch)>,
}

impl Memory for RolloutMemory {
    fn begin_pass(&mut self, spec_changed: bool, _: Instant) {
        self.of_this_pass = None;
        self.admitted.take_if(|_| spec_changed);
        self.key_reading.take_if(|_| spec_changed);
    }
}

/// One try of one revision: its ID, its number, and the time of the last request.
pub(crate) type Attempt = (String, i64, String);
