//! Keeps one informer fresh: lists, watches, and decides what to do when either fails.
//!
//! | What happened | What follows |
//! |---|---|
//! | The watch ran to its time limit | It is opened again |
//! | The watch ended early | It is opened again, and the server's version is compared with ours |
//! | That happens twice running, events were lost, or the watch is refused | A list, with back-off |
//! | The server cannot be reached, or its version is below ours | A new round of the sync gate |
//! | A standby has become the leader | A list, unless the watch reaches the server's version sooner |

use std::{sync::Arc, time::Duration};

use kube::Resource;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::time::{Instant, timeout_at};

use super::{
    error::FirstListError,
    requests::Collection,
    shared::{Handler, Informer},
    store::Source,
    sync::Round,
    wire::{Event, Frame},
};
use crate::{
    DecodeError, View,
    api::object::{Encoded, Entry, Name},
    client::ApiError,
    delay::{doubling, jittered},
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A watch that has been open this long works, even if it has had nothing to say.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// Failures are tolerated without a warning this often. That is about three seconds, in which a
/// CRD or a role that was applied together with the controller can take effect.
const QUIET_RETRIES: u32 = 4;
/// How often a list must fail while others succeed before the round goes on without it.
const LISTS_BEFORE_EXCUSE: u32 = 3;

/// What must be done before a watch can be trusted again, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Repair {
    Nothing,
    CompareVersions,
    List,
}

/// Since when an informer has been without a working watch.
#[derive(Clone, Default)]
pub(crate) struct Staleness(Arc<Mutex<Option<Instant>>>);

impl Staleness {
    /// `None` while the watch works.
    pub fn age(&self) -> Option<Duration> {
        self.0.lock().map(|since| since.elapsed())
    }
}

pub(crate) struct Reflector<V, H> {
    informer: Arc<Informer<V, H>>,
    /// Empty for the whole cluster.
    namespace: Name,
    collection: Collection<V>,
    /// For messages, such as `pods (v1)`.
    resource: String,
    relists: IntCounter,
    staleness: Staleness,
    /// The last round in which this informer has listed.
    round: Option<Round>,
    /// A round that has gone on without this informer.
    excused_from: Option<Round>,
    /// How many lists in a row have failed while other informers had completed theirs.
    lists_failed_alone: u32,
    repair: Repair,
    /// How many watches have ended since the last one that worked.
    failures: u32,
    /// Whether the server has accepted the latest watch.
    watch_accepted: bool,
    /// Set while watches get no answer, so that a lasting fault starts only one round.
    watches_unanswered: bool,
}

impl<V: View, H: Handler<V>> Reflector<V, H> {
    pub fn new(informer: Arc<Informer<V, H>>, namespace: Name, relists: IntCounter) -> Self {
        let collection = Collection::new(informer.objects(), &namespace);
        let plural = V::Resource::plural(&());
        let version = V::Resource::api_version(&());
        Self {
            informer,
            namespace,
            collection,
            resource: format!("{plural} ({version})"),
            relists,
            staleness: Staleness::default(),
            round: None,
            excused_from: None,
            lists_failed_alone: 0,
            repair: Repair::Nothing,
            failures: 0,
            watch_accepted: false,
            watches_unanswered: false,
        }
    }

    pub fn staleness(&self) -> Staleness {
        self.staleness.clone()
    }

    /// Returns only if the first list fails in a way that waiting will not cure.
    pub async fn run(mut self) -> FirstListError {
        if let Err(error) = self.first_list().await {
            return error;
        }
        loop {
            if self.needs_list() && !self.relist().await {
                // Until the next try, a watch may still keep the cache moving.
                self.failures = self.failures.max(1);
                let next_try = self.pause(self.failures - 1);
                let is_time_to_list = tokio::select! {
                    biased;
                    _ = self.watch() => false,
                    () = next_try => true,
                };
                if is_time_to_list {
                    self.failures = self.failures.saturating_add(1);
                    continue;
                }
            } else if let Err(error) = self.watch_until_next_round().await {
                self.note_failure(&error, "cannot watch; listing with back-off instead");
            }
            // The first retry is immediate, so that a watch's routine end costs no time.
            if self.failures > 0 {
                self.pause(self.failures - 1).await;
                // Nothing was listening during the pause, so it could have hidden an outage and a restore.
                self.repair = Repair::List;
                self.informer
                    .update(|store| store.doubt_versions(&self.namespace));
            }
            self.failures = self.failures.saturating_add(1);
        }
    }

    async fn first_list(&mut self) -> Result<(), FirstListError> {
        let mut failures = 0;
        while let Err(error) = self.list().await {
            if failures >= QUIET_RETRIES {
                if let Some(fatal) = FirstListError::of(&self.resource, &error) {
                    return Err(fatal);
                }
                tracing::warn!(resource = self.resource, %error, "cannot list; retrying");
            }
            self.pause(failures).await;
            failures = failures.saturating_add(1);
        }
        Ok(())
    }

    fn pause(&self, earlier_failures: u32) -> impl Future<Output = ()> + use<V, H> {
        let gate = self.informer.gate().clone();
        let longest = jittered(doubling(FIRST_PAUSE, earlier_failures).min(LONGEST_PAUSE));
        async move { gate.pause(longest).await }
    }

    fn needs_list(&self) -> bool {
        self.repair == Repair::List || self.round != Some(self.informer.gate().round())
    }

    /// Returns whether it succeeded.
    async fn relist(&mut self) -> bool {
        self.relists.inc();
        let Err(error) = self.list().await else {
            return true;
        };
        self.note_failure(&error, "cannot list; the cache is falling behind");
        if error.suggests_outage() {
            self.suspect_restore();
        }
        self.stop_holding_up_others();
        false
    }

    /// If this kind cannot be listed although others can, the round completes without it. The
    /// controllers that write through this informer see that it is not listed, and stay paused.
    fn stop_holding_up_others(&mut self) {
        let gate = self.informer.gate();
        let round = gate.round();
        if self.round == Some(round) || self.excused_from == Some(round) || !gate.any_listed() {
            self.lists_failed_alone = 0;
            return;
        }
        self.lists_failed_alone += 1;
        if self.lists_failed_alone == LISTS_BEFORE_EXCUSE {
            self.excused_from = Some(round);
            gate.listed_in(round);
        }
    }

    async fn list(&mut self) -> Result<(), ApiError> {
        let informer = self.informer.clone();
        while self.needs_list() {
            let round = informer.gate().round();
            let may_catch_up =
                self.is_takeover(round) && self.watch_accepted && self.repair != Repair::List;
            // A takeover casts no doubt on the versions, so its list needs no second copy of each object.
            let doubts_versions = self.round != Some(round) && !may_catch_up;
            // If this try fails, nobody can tell what has happened before the next.
            self.repair = Repair::List;
            let known_version = self.watch_version();
            informer.update(|store| store.list_requested(&self.namespace, doubts_versions));
            tokio::select! {
                biased;
                () = informer.gate().round_after(round) => continue,
                Ok(true) = self.catch_up(), if may_catch_up => self.mark_listed_in(round),
                listed = self.collection.list(|object| self.decode(object)) => {
                    self.take_in(listed?, round, known_version);
                }
            }
            self.repair = Repair::Nothing;
        }
        Ok(())
    }

    /// Takes in a list that was requested in `round`, when the watch was at `known_version`.
    fn take_in(
        &mut self,
        (entries, version): (Vec<Entry<V>>, u64),
        round: Round,
        known_version: u64,
    ) {
        let informer = &self.informer;
        let is_first_of_round = self.round != Some(round);
        if self.excused_from == Some(round) {
            // Only the end of a round wakes the owners that have waited for this list.
            informer.gate().start_round();
        } else if version < known_version && (self.is_takeover(round) || !is_first_of_round) {
            informer.storage_went_back();
        } else if is_first_of_round {
            informer.reset(&self.namespace, entries, version);
            self.mark_listed_in(round);
        } else {
            informer.update(|store| store.listed(&self.namespace, entries, version));
        }
    }

    fn mark_listed_in(&mut self, round: Round) {
        self.informer.gate().listed_in(round);
        self.round = Some(round);
        self.lists_failed_alone = 0;
    }

    /// Whether nothing but a takeover has come between this informer's last list and `round`.
    fn is_takeover(&self, round: Round) -> bool {
        self.round
            .is_some_and(|before| self.informer.gate().is_takeover(before, round))
    }

    /// Watches until the store has every change that storage had when this was called. Only an event or a
    /// bookmark shows that, so it can take minutes if no object changes. Returns whether it got there.
    async fn catch_up(&self) -> Result<bool, ApiError> {
        let wanted = self.collection.current_version().await?;
        if wanted < self.watch_version() {
            return Ok(false);
        }
        let mut events = self
            .collection
            .watch(self.watch_version(), watch_seconds())
            .await?;
        while self.watch_version() < wanted {
            let Some(event) = events.next().await? else {
                return Ok(false);
            };
            self.apply(&event)?;
        }
        Ok(true)
    }

    async fn watch_until_next_round(&mut self) -> Result<(), ApiError> {
        let gate = self.informer.gate().clone();
        let round = self.round.unwrap_or_default();
        self.watch_accepted = false;
        tokio::select! {
            biased;
            () = gate.round_after(round) => {
                // The server had accepted this watch, so the list that is now due need not wait.
                if self.watch_accepted {
                    self.failures = 0;
                }
                Ok(())
            }
            ended = self.watch() => ended,
        }
    }

    async fn watch(&mut self) -> Result<(), ApiError> {
        let started = Instant::now();
        let seconds = watch_seconds();
        let opened = self.collection.watch(self.watch_version(), seconds).await;
        let unanswered = opened.as_ref().is_err_and(ApiError::suggests_outage);
        if unanswered && !self.watches_unanswered {
            self.suspect_restore();
        }
        self.watches_unanswered = unanswered;
        self.watch_accepted = opened.is_ok();
        let mut events = opened.inspect_err(|_| self.repair = Repair::List)?;
        if self.repair == Repair::CompareVersions {
            self.compare_versions().await?;
        }

        self.repair = self.repair.max(Repair::CompareVersions);
        let mut next = match timeout_at(started + HEALTHY_AFTER, events.next()).await {
            Ok(next) => next?,
            Err(_) => {
                self.watch_works();
                events.next().await?
            }
        };
        while let Some(event) = next {
            self.apply(&event)
                .inspect_err(|_| self.repair = Repair::List)?;
            self.watch_works();
            next = events.next().await?;
        }
        if started.elapsed().as_secs() < seconds.into() {
            return Err(ApiError::NoAnswer("the server ended it early".into()));
        }
        if self.repair == Repair::CompareVersions {
            self.repair = Repair::Nothing;
        }
        Ok(())
    }

    fn watch_works(&mut self) {
        if !self.needs_list() {
            self.failures = 0;
            *self.staleness.0.lock() = None;
        }
    }

    async fn compare_versions(&mut self) -> Result<(), ApiError> {
        let current = self.collection.current_version().await;
        if current.inspect_err(|_| self.repair = Repair::List)? < self.watch_version() {
            self.informer.storage_went_back();
        }
        Ok(())
    }

    /// A restore takes an outage. Versions cannot always reveal one, because the restored storage
    /// may have passed our version by the time that we are back.
    fn suspect_restore(&self) {
        let gate = self.informer.gate();
        // If this informer has yet to list in the present round, the gate is closed already.
        if self.round == Some(gate.round()) {
            gate.start_round();
        }
    }

    /// A failure means that events are lost, and only a list can make up for them.
    fn apply(&self, frame: &Frame) -> Result<(), ApiError> {
        let informer = &self.informer;
        let (object, source) = match Event::parse(frame)? {
            Event::Added(object) => (object, Source::Creation),
            Event::Modified(object) => (object, Source::Other),
            Event::Deleted(object) => {
                let meta = informer.objects().decode_meta(&object)?;
                informer.update(|store| store.watched_deletion(&meta));
                return Ok(());
            }
            Event::Bookmark(version) => {
                informer.update(|store| store.bookmark(&self.namespace, version));
                return Ok(());
            }
            Event::Error(status) => return Err(status.into()),
        };
        let entry = self.decode(&object)?;
        informer.update(|store| store.watched(entry, source));
        Ok(())
    }

    /// A version that the store holds already is not decoded again.
    fn decode(&self, object: &Encoded<'_>) -> Result<Entry<V>, DecodeError> {
        let informer = &self.informer;
        let meta = informer.objects().decode_meta(object)?;
        if let Some(held) = informer.with(|store, _| store.get_unchanged(&meta).cloned()) {
            return Ok(held);
        }
        let entry = Entry::new(meta, object);
        if let Entry::Undecodable(broken) = &entry {
            let object = &broken.0.key;
            let error = &broken.1;
            tracing::warn!(resource = self.resource, %object, %error, "cannot decode");
        }
        Ok(entry)
    }

    fn watch_version(&self) -> u64 {
        self.informer
            .with(|store, _| store.watch_version(&self.namespace))
    }

    /// A fault is routine until it lasts. Then it gets `warning`.
    fn note_failure(&self, error: &ApiError, warning: &str) {
        self.staleness.0.lock().get_or_insert_with(Instant::now);
        if self.failures >= QUIET_RETRIES {
            tracing::warn!(resource = self.resource, %error, "{warning}");
        } else {
            tracing::info!(resource = self.resource, %error, "a watch or list ended; retrying");
        }
    }
}

/// After how long the server is to end a watch. It varies, so that watches do not all end together.
fn watch_seconds() -> u32 {
    fastrand::u32(200..290)
}
