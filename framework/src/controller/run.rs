//! Runs a manager's controllers together with the caches that they share.

use futures::future::BoxFuture;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{caches::Caches, environment::Environment, error::StartError};
use crate::manifests::Permission;

/// A [`Controller`](crate::Controller) of any owner type.
pub(crate) trait Runnable: Send {
    fn permissions(&self) -> Vec<Permission>;

    fn has_cluster_scoped_owner(&self) -> bool;

    /// Subscribes to the caches that it needs. The future reconciles until `stop`, and then
    /// finishes the reconciles that are under way.
    fn start(
        self: Box<Self>,
        caches: &mut Caches<'_>,
        stop: CancellationToken,
    ) -> Result<BoxFuture<'static, ()>, StartError>;
}

/// Lists everything, and reconciles until `stop`. Dropping the future aborts all of it.
///
/// `set_ready` is told whenever reconciling starts, and whenever it pauses for new lists.
pub(crate) async fn run(
    controllers: Vec<Box<dyn Runnable>>,
    env: Environment,
    set_ready: impl Fn(bool) + Send,
    stop: CancellationToken,
) -> Result<(), StartError> {
    let mut caches = Caches::new(&env);
    let workers = controllers
        .into_iter()
        .map(|it| it.start(&mut caches, stop.clone()));
    let workers = workers.collect::<Result<Vec<_>, _>>()?;
    let gate = caches.gate().clone();
    tokio::select! {
        biased;
        () = stop.cancelled() => return Ok(()),
        () = env.election.won.notified() => {}
        () = env.election.stands_by.notified() => gate.stand_by(),
    }
    let mut reflectors = caches.start();
    let mut workers: JoinSet<()> = workers.into_iter().collect();
    let watched = Some(env.namespaces.join(",")).filter(|it| !it.is_empty());
    let mut synced = None;
    loop {
        tokio::select! {
            biased;
            // Reconciling on a cache that no longer moves would never end well.
            Some(ended) = reflectors.join_next() => {
                return Err(ended.map_or(StartError::Crashed, StartError::FirstList));
            }
            Some(ended) = workers.join_next() => ended.map_err(|_| StartError::Crashed)?,
            () = stop.cancelled(), if workers.is_empty() => return Ok(()),
            () = env.election.lease_is_unreachable.notified() => gate.start_round(),
            () = env.election.won.notified(), if gate.is_standing_by() => gate.take_over(),
            now = gate.changed_from(synced) => {
                synced = now;
                set_ready(synced.is_some());
                match synced {
                    Some(_) => tracing::info!(namespace = watched, "caches are in; reconciling"),
                    None => tracing::info!("reconciling is paused until every cache is listed again"),
                }
            }
        }
    }
}
