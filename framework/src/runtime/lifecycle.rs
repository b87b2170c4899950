//! The order in which a manager starts and stops.
//!
//! Start: ports, credentials, the certificate, the Lease, and only then the lists that reconciles rest on, so that a
//! new leader sees all that the last one wrote. Stop: reconciles, events, the fence, and the Lease once no write
//! can commit. The webhooks are served throughout. Every task is owned by a guard here, so dropping the future aborts them all.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{OptionFuture, join},
};
use http::{Request, Response};
use kube::{Client, Config, client::Body};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tower::Service;

use super::{
    Manager, Options, RunError, error::Failure, leader::Elector, manager::LeaderTask,
    servers::Servers,
};
use crate::{
    BoxError,
    client::{Clients, Endpoint, Fence, Settings},
    controller::{self, Environment, Installation},
    migration::{ensure_no_stored_version_is_dropped, forget_dropped_versions, migrate},
    serving::Keeper,
    telemetry::{Events, Metrics},
};

/// The end of the shutdown time is kept for this, so that a stuck reconcile costs neither.
const TIME_FOR_EVENTS: Duration = Duration::from_secs(2);
const TIME_FOR_RELEASE: Duration = Duration::from_secs(1);

type Tasks = JoinSet<Result<(), Failure>>;

/// Closes the fence however the manager ends, since an author's code may have kept a client.
struct FenceGuard(Arc<Fence>);

impl Drop for FenceGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Manager {
    /// Runs until `shutdown` completes, then finishes the reconciles under way, sends the queued
    /// events and gives up the Lease, all within [`Options::shutdown_timeout`].
    ///
    /// Dropping the future stops everything at once and leaves the Lease to expire. No logs or
    /// signal handlers are set up: see [`Telemetry`](crate::Telemetry).
    pub async fn run(
        self,
        config: Config,
        options: Options,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), RunError> {
        Ok(run(self, Endpoint::Cluster(config.into()), options, shutdown).await?)
    }

    /// Like [`run`](Self::run), with `service` in the API server's place.
    ///
    /// Its requests have a path and query but no host or credentials, and the default namespace
    /// is `default`. It must not send a write again by itself, because the first may have committed.
    pub async fn run_on<S, B>(
        self,
        service: S,
        options: Options,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), RunError>
    where
        S: Service<Request<Body>, Response = Response<B>> + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Into<BoxError>,
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let endpoint = Endpoint::Service(Client::new(service, "default"));
        Ok(run(self, endpoint, options, shutdown).await?)
    }
}

async fn run(
    mut manager: Manager,
    endpoint: Endpoint,
    options: Options,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Failure> {
    let mut shutdown = pin!(shutdown);
    options.check(&manager.name).map_err(Failure::Option)?;
    let scope = &options.scope;
    if manager.has_cluster_scoped_owner() && scope.home.is_some() && scope.owner_selector.is_none()
    {
        let message = "with --namespace, each installation has a Lease of its own, but all would reconcile the same \
                       cluster-scoped owners; use --watch-namespaces, or add --owner-selector";
        return Err(Failure::Option(message.into()));
    }
    let metrics = Metrics::new(&manager.registry)?.per_object(options.per_object_metrics);
    let servers = Servers::start(&manager.webhooks, &options, &metrics).await?;
    manager.bound.send_replace(Some(servers.bound()));
    // A service in the API server's place need not know CRDs.
    let has_crds = matches!(endpoint, Endpoint::Cluster(_)) && manager.reads_its_crds(&options);

    let fence = Arc::new(Fence::new(
        options.leader_elect,
        options.write_timeout(),
        options.extra_write_time(),
    ));
    let _guard = FenceGuard(fence.clone());
    let settings = Settings {
        name: manager.name.clone(),
        qps: options.qps,
        burst: options.burst,
        request_timeout: options.request_timeout,
        // One stalled request must leave time for another before the deadline.
        lease_timeout: options.renew_deadline / 2,
        fence: fence.clone(),
        metrics: metrics.clone(),
        layers: std::mem::take(&mut manager.layers),
    };
    let clients = tokio::select! {
        biased;
        () = &mut shutdown => return Ok(()),
        clients = Clients::new(endpoint, settings) => clients?,
    };

    if has_crds {
        let migrated = tokio::select! {
        biased;
        () = &mut shutdown => return Ok(()),
        checked = ensure_no_stored_version_is_dropped(&clients.lease, &manager.name, &manager.kinds) => checked?, };
        for kind in migrated.into_iter().filter(|_| scope.watched().is_empty()) {
            manager = manager.leader_task("managed fields", |client| {
                forget_dropped_versions(client, kind).map(Ok)
            });
        }
        for kind in manager.kinds_to_migrate(&options)? {
            let metrics = metrics.clone();
            manager =
                manager.leader_task("migration", |client| migrate(client, kind, metrics).map(Ok));
        }
    }

    // The schemas are large, and are not read again.
    manager.crds.clear();

    let keeper = servers.connect(&manager, &options, &clients, &metrics)?;
    let keeping = keeper
        .as_ref()
        .map(Keeper::begin)
        .transpose()
        .map_err(Failure::Certificate)?;
    let (stopping, failed) = (CancellationToken::new(), CancellationToken::new());
    let signalled = async {
        shutdown.await;
        stopping.cancel();
        timeout(options.shutdown_timeout, servers.drain()).await
    };
    let working = async {
        let running = Running {
            options: &options,
            metrics,
            fence,
            clients,
            has_caches: servers.has_caches.clone(),
        };
        let outcome = running.elect_and_work(manager, stopping.cancelled()).await;
        if !stopping.is_cancelled() {
            failed.cancel();
        }
        outcome
    };
    let keeping = async {
        OptionFuture::from(keeping).await;
        std::future::pending().await
    };
    let (_, outcome) = tokio::select! {
        biased;
        ended = join(failed.run_until_cancelled(signalled), working) => ended,
        never = keeping => never,
    };
    if let Some(keeper) = &keeper {
        let _ = timeout(options.shutdown_timeout, keeper.end()).await;
    }
    outcome
}

/// A manager that has its servers and its connection.
struct Running<'a> {
    options: &'a Options,
    metrics: Metrics,
    fence: Arc<Fence>,
    clients: Clients,
    has_caches: Arc<AtomicBool>,
}

impl Running<'_> {
    async fn elect_and_work(
        self,
        manager: Manager,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        let Self {
            options,
            metrics,
            fence,
            clients,
            has_caches,
        } = self;
        let (scope, mut shutdown) = (&options.scope, pin!(shutdown));
        // A standby sets its controllers up too, so that their series are at zero before it takes over.
        let events = Events::new(metrics.dropped_events());
        let election = Arc::new(controller::Election::default());
        let stop = CancellationToken::new();
        let installation = options.leader_elect.then(|| {
            let namespace = scope.lease_namespace(clients.lease.default_namespace());
            Arc::new(Installation::new(
                format!("{namespace}/{}", scope.lease_name(&manager.name)),
                clients.work.clone(),
                options.retry_period,
                options.lease_duration,
            ))
        });
        let env = Environment {
            installation,
            manager_name: manager.name.clone(),
            client: clients.work.clone(),
            metrics: metrics.clone(),
            events: events.clone(),
            namespaces: scope.watched().to_vec(),
            owner_selector: scope.owner_selector.clone(),
            workers: options.workers,
            reconcile_timeout: options.reconcile_timeout,
            clock: manager.clock,
            election: election.clone(),
        };
        let readiness = has_caches.clone();
        let ready = move |ready| readiness.store(ready, Relaxed);
        let controllers = controller::run(manager.controllers, env, ready, stop.clone());
        let mut work = Tasks::new();
        work.spawn(async { Ok(controllers.await?) });

        let release = CancellationToken::new();
        let mut lease = Tasks::new();
        if options.leader_elect {
            let name = &manager.name;
            let mut elector = Elector::new(clients.lease, name, options, fence.clone(), &metrics);
            let stand_by = || {
                // Else a rolling update would wait for ever on the new replica.
                has_caches.store(true, Relaxed);
                election.stands_by.notify_one();
            };
            tokio::select! {
                biased;
                () = &mut shutdown => return Ok(()),
                failure = first_failure(&mut work) => return Err(failure),
                won = elector.acquire(stand_by, || election.lease_is_unreachable.notify_one()) => won?,
            }
            has_caches.store(false, Relaxed);
            lease.spawn(keep_lease(elector, release.clone()));
        }
        election.won.notify_one();

        let flush = CancellationToken::new();
        let delivery = AbortOnDropHandle::new(tokio::spawn({
            let flush = flush.clone();
            async move { events.deliver(clients.events, flush).await }
        }));
        for (name, task) in manager.leader_tasks {
            work.spawn(lead(name, task, clients.work.clone(), stop.clone()));
        }

        let outcome = tokio::select! {
            biased;
            () = shutdown => Ok(()),
            failure = first_failure(&mut work) => Err(failure),
            lost = first_failure(&mut lease) => return Err(lost),
        };

        tracing::info!("shutting down");
        let deadline = Instant::now() + options.shutdown_timeout;
        let handover = if options.leader_elect {
            (options.write_timeout() + TIME_FOR_RELEASE).min(options.shutdown_timeout / 2)
        } else {
            Duration::ZERO
        };
        let events_by = deadline - handover;
        let work_by = events_by - TIME_FOR_EVENTS.min(options.shutdown_timeout / 4);
        let drain = async {
            stop.cancel();
            let finished = async { while work.join_next().await.is_some() {} };
            if timeout_at(work_by, finished).await.is_err() {
                tracing::warn!(
                    "cancelling the reconciles that did not finish within --shutdown-timeout"
                );
                work.abort_all();
            }
            flush.cancel();
            if timeout_at(events_by, delivery).await.is_err() {
                tracing::warn!("dropping the events that were not sent within --shutdown-timeout");
            }
        };
        tokio::select! {
            biased;
            () = drain => {}
            lost = first_failure(&mut lease) => return outcome.and(Err(lost)),
        }

        let quiet = fence.close();
        if options.leader_elect {
            let handed_over = async {
                sleep_until(quiet).await;
                release.cancel();
                lease.join_next().await
            };
            if quiet >= deadline || timeout_at(deadline, handed_over).await.is_err() {
                tracing::warn!(
                    "cannot give up the lease safely within --shutdown-timeout; leaving it to expire"
                );
            }
        }
        outcome
    }
}

/// A task of its own, so that nothing else that the manager polls can delay a renewal.
async fn keep_lease(mut elector: Elector, release: CancellationToken) -> Result<(), Failure> {
    if let Some(lost) = release.run_until_cancelled(elector.hold()).await {
        return Err(lost.into());
    }
    elector.release().await;
    Ok(())
}

async fn lead(
    name: String,
    task: LeaderTask,
    client: Client,
    stop: CancellationToken,
) -> Result<(), Failure> {
    // Spawned once more, so that a panic comes back here and can be given the task's name.
    let running = AbortOnDropHandle::new(tokio::spawn(async { task(client).await }));
    let error = match stop.run_until_cancelled(running).await {
        None | Some(Ok(Ok(()))) => return Ok(()),
        Some(Ok(Err(error))) => error,
        Some(Err(panic)) => panic.into(),
    };
    Err(Failure::Task { name, error })
}

/// Never completes if every task succeeds.
async fn first_failure(tasks: &mut Tasks) -> Failure {
    while let Some(ended) = tasks.join_next().await {
        if let Err(failure) = ended.unwrap_or_else(|panic| Err(panic.into())) {
            return failure;
        }
    }
    std::future::pending().await
}
