//! Runs a controller's reconciles, and contains whatever goes wrong in one.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture};
use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

use super::{
    action::Action,
    child_views::ChildView,
    context::Context,
    next_run::{Reasons, Wrote, next_run, rest_after_pass},
    owner::{Owner, OwnerView},
    reconcile::Reconcile,
    related::Task,
    shared::{OwnerRecord, Shared},
    stalled::UNDECODABLE,
};
use crate::{
    BoxError, Child, Error,
    api::{
        error::{Retry, describe},
        object::Key,
    },
    client::{collect_warnings, with_own_share},
    clock,
    ownership::Claimant,
    queue::{Cause, Priority},
    writer::Pauses,
};

pub(super) type Reconciler<O> =
    Box<dyn Fn(Arc<O>, Context<O>) -> BoxFuture<'static, Result<Action, BoxError>> + Send + Sync>;

pub(super) struct Workers<O> {
    pub controller: Arc<Shared<O>>,
    pub reconciler: Reconciler<O>,
    /// How many owners may be reconciled at once.
    pub limit: usize,
    pub timeout: Duration,
}

impl<O: Owner> Workers<O> {
    pub async fn run(self, wake_ups: impl Stream<Item = Key>, tasks: Vec<Task<O>>) {
        let this = Arc::new(self);
        let mut wake_ups = std::pin::pin!(wake_ups.fuse());
        let controller = &this.controller;
        let limit = this.limit.try_into().unwrap_or(i64::MAX);
        controller.metrics.max_workers.set(limit);
        let _tasks: JoinSet<()> = tasks
            .into_iter()
            .map(|task| task(controller.clone()))
            .collect();
        let mut running = JoinSet::new();
        let mut synced = None;
        loop {
            tokio::select! {
                biased;
                () = controller.stop.cancelled() => break,
                Some(_) = running.join_next() => {}
                now = controller.gate.changed_from(synced) => {
                    synced = now;
                    if synced.is_some() {
                        controller.wake_all("the caches have been listed");
                    }
                }
                (key, cause) = controller.queue.next(), if synced.is_some() && running.len() < this.limit => {
                    running.spawn(clock::scope(controller.clock.clone(), this.clone().work(key, cause)));
                }
                Some(key) = wake_ups.next(), if synced.is_some() => {
                    // Only known names are queued, so no stream can make the queue grow.
                    if controller.cached_owner(&key).is_some() {
                        controller.queue.wake(&key, Priority::Owner, Cause::Other("a `wakes_on` stream named it"));
                    }
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
        while running.join_next().await.is_some() {}
    }

    async fn work(self: Arc<Self>, key: Key, cause: Option<Cause>) {
        let controller = &self.controller;
        // Every owner is woken when the next round completes.
        let Some(round) = controller.synced_round(&key.namespace) else {
            return controller.queue.done(&key, None, None);
        };
        let owner = controller.cached_owner(&key);
        if self.update_record(&key, owner.as_ref()) {
            controller.hand_over(&key).await;
        }
        let Some(owner) = owner else {
            return controller.queue.done(&key, None, None);
        };
        let retry_at = controller
            .records
            .lock()
            .get(&key)
            .and_then(|it| it.retry_at);
        if let Some(left) = retry_at
            .map(|at| at.saturating_duration_since(Instant::now()))
            .filter(|left| !left.is_zero())
        {
            return controller.queue.done(
                &key,
                Some((left, Cause::Other("a Retry-After has ended"))),
                None,
            );
        }
        let span = tracing::info_span!(
            "reconcile",
            controller = controller.name,
            object = %key,
            otel.status_code = tracing::field::Empty
        );
        span.in_scope(|| {
            tracing::debug!(cause = cause.map(tracing::field::display), "reconciling")
        });
        let reconcile = Arc::new(Reconcile::new(controller.clone(), owner.clone(), round));
        let ((reasons, wrote), retry_at) = with_own_share(self.run_pass(&reconcile))
            .instrument(span)
            .await;
        controller
            .metrics
            .queue_retries
            .inc_by(reasons.failed.into());
        let views = controller.child_views.iter();
        let children = views.map(|view| view.kind.count(owner.identity())).sum();
        let mut delay = None;
        let mut rest = None;
        if let Some(record) = controller.records.lock().get_mut(&key) {
            record.retry_at = retry_at;
            delay = next_run(&reasons, &mut record.failures);
            rest = rest_after_pass(children, wrote, &mut record.status_writes, Instant::now());
        }
        controller.queue.done(&key, delay, rest);
    }

    /// A new owner under an old name starts afresh, and one that has gone leaves nothing behind. Returns
    /// whether one has gone with none of its writes unconfirmed.
    fn update_record(&self, key: &Key, owner: Option<&Child<OwnerView<O>>>) -> bool {
        let mut records = self.controller.records.lock();
        let is_gone = |record: &OwnerRecord| owner.is_none_or(|it| it.uid() != &*record.uid);
        let gone = records
            .get(key)
            .is_some_and(is_gone)
            .then(|| records.remove(key));
        if let Some(owner) = owner {
            let record = records.entry(key.clone()).or_insert_with(|| OwnerRecord {
                uid: owner.identity().uid.clone(),
                generation: owner.generation,
                failures: 0,
                status_writes: Default::default(),
                write_pauses: Pauses::default(),
                retry_at: None,
                conflicts_since: None,
                responsibility: Default::default(),
                still_named: None,
            });
            if std::mem::replace(&mut record.generation, owner.generation) != owner.generation {
                record.write_pauses.end_all();
                record.conflicts_since = None;
            }
            record.write_pauses.begin_pass(Instant::now());
        }
        drop(records);
        let Some(gone) = gone.flatten() else {
            return false;
        };
        let mut is_quiet = true;
        for view in &self.controller.child_views {
            is_quiet &= !view.kind.has_unconfirmed_writes(key, &gone.uid);
            view.kind.forget(key, &gone.uid);
        }
        self.controller
            .readers
            .values()
            .for_each(|it| it.forget(key));
        is_quiet
    }

    async fn run_pass(&self, reconcile: &Arc<Reconcile<O>>) -> (Reasons, Wrote) {
        let found = reconcile.owner();
        let work = async {
            let result = self.reconcile_within_limits(reconcile).await;
            if reconcile.pass.has_kinds() {
                reconcile
                    .report_result(result.as_ref().err().map(|it| &**it))
                    .await;
            }
            result
        };
        let (result, server_warnings) = collect_warnings(work).await;
        let owner = reconcile.owner();
        let journal = reconcile.pass.take_journal();
        reconcile.record(|record| {
            let is_stuck = journal.has_conflict && !journal.has_writes();
            record.conflicts_since =
                is_stuck.then(|| record.conflicts_since.unwrap_or_else(Instant::now));
        });
        let readers = self.controller.readers.values();
        readers.for_each(|it| it.end_pass(&owner.identity().key));
        let views = self.controller.child_views.iter();
        let next_read = views
            .filter_map(|view| view.kind.end_pass(owner.identity()))
            .min();
        let reasons = Reasons {
            failed: self.count_and_log(&result) || journal.retry,
            requeue: result.ok().and_then(|action| action.0),
            timer: journal.wake_after,
            live_read: next_read.map(|due| due.saturating_duration_since(Instant::now())),
        };
        let wrote = match owner.identity().is_same_version(found.identity()) {
            _ if journal.has_writes() => Wrote::Children,
            true => Wrote::Nothing,
            false => Wrote::OnlyStatus,
        };
        for note in journal.notes() {
            // A warning may quote the object, so the log gets the error's safe form instead.
            if !note.warning {
                tracing::info!("{}", note.text);
            }
            reconcile.publish(note.warning, note.reason, note.text);
        }
        for warning in server_warnings {
            reconcile.publish(true, "ServerWarning", warning);
        }
        (reasons, wrote)
    }

    /// Turns a panic or a time-out into an error of this owner alone.
    async fn reconcile_within_limits(
        &self,
        reconcile: &Arc<Reconcile<O>>,
    ) -> Result<Action, BoxError> {
        let metrics = &self.controller.metrics;
        let started = Instant::now();
        let ends_pass = reconcile.pass.ended.drop_guard_ref();
        metrics.active_workers.inc();
        let work = AssertUnwindSafe(self.reconcile(reconcile)).catch_unwind();
        let outcome = tokio::time::timeout(self.timeout, work).await;
        drop(ends_pass);
        metrics.active_workers.dec();
        metrics
            .reconcile_time
            .observe(started.elapsed().as_secs_f64());

        let error = match outcome {
            Ok(Ok(result)) => return result,
            Ok(Err(_)) => {
                metrics.panics.inc();
                let message = "the reconciler panicked; see the controller's log";
                Error::new("ReconcilePanic", message)
            }
            Err(_) => {
                metrics.timeouts.inc();
                let message = format!(
                    "the reconcile took over {:?} (--reconcile-timeout)",
                    self.timeout
                );
                Error::new("ReconcileTimeout", message)
            }
        };
        reconcile.pass.warn(&error);
        Err(error.into())
    }

    async fn reconcile(&self, reconcile: &Arc<Reconcile<O>>) -> Result<Action, BoxError> {
        let controller = &self.controller;
        let found = reconcile.owner();
        if let Some(wait) = reconcile.take_responsibility().await? {
            return Ok(Action::requeue(wait));
        }
        for view in &controller.child_views {
            view.kind.read_unconfirmed(found.identity()).await;
        }
        let claimants = self.begin_pass(&found);
        reconcile.report_stall(claimants.as_ref().err()).await;
        let kinds = controller.child_views.iter().map(|view| view.kind.clone());
        reconcile.pass.set_kinds(kinds.zip(claimants?).collect());
        reconcile.catch_up().await?;
        if controller.finalizer.is_some() {
            reconcile.set_finalizer(true).await?;
        }

        // Those writes may have raced with others, so the owner must be the same but for them.
        let now = reconcile.owner();
        let lacks = |finalizer| !now.is_deleting() && !now.finalizers.contains(finalizer);
        if now.generation != found.generation
            || now.is_deleting() != found.is_deleting()
            || controller.finalizer.as_ref().is_some_and(lacks)
        {
            return Err(Error::conflict("the owner has changed").into());
        }
        let owner = self.decoded(&now).or_else(|_| self.decoded(&found))?;
        let context = Context::new(reconcile.clone(), owner.clone());
        (self.reconciler)(owner, context).await
    }

    /// Returns the owner as a claimant of each of the controller's child views.
    fn begin_pass(&self, owner: &Child<OwnerView<O>>) -> Result<Vec<Claimant>, Error> {
        let object = self.decoded(owner)?;
        let begin = |view: &ChildView<O>| {
            let claimant = view.claimant(&object)?;
            let queue = self.controller.queue.clone();
            view.kind.begin_pass(&claimant, owner.generation, queue);
            Ok(claimant)
        };
        self.controller.child_views.iter().map(begin).collect()
    }

    fn decoded(&self, owner: &OwnerView<O>) -> Result<Arc<O>, Error> {
        self.controller.decode(owner).map_err(|error| {
            let message = format!("the controller cannot read this object: {error}");
            Error::invalid(UNDECODABLE, message)
        })
    }

    /// Returns whether the result calls for a retry.
    fn count_and_log(&self, result: &Result<Action, BoxError>) -> bool {
        let metrics = &self.controller.metrics;
        let (error, retry) = match result {
            Ok(Action(None)) => {
                metrics.reconcile_success.inc();
                return false;
            }
            Ok(Action(Some(_))) => {
                metrics.reconcile_requeue_after.inc();
                return false;
            }
            Err(error) => (describe(&**error), Retry::of(&**error)),
        };
        if retry == Some(Retry::OnFreshData) {
            metrics.reconcile_requeue.inc();
            tracing::debug!(error, "reconciling again");
            return true;
        }
        let terminal = retry == Some(Retry::Never);
        metrics.reconcile_error.inc();
        metrics.errors.inc();
        metrics.terminal_errors.inc_by(terminal.into());
        tracing::Span::current().record("otel.status_code", "ERROR");
        tracing::error!(error, terminal, "reconcile failed");
        !terminal
    }
}
