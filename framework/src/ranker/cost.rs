//! A rule that looks up each candidate's cost at the moment of scale-down.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream};
use tokio::time::{Instant, timeout};

use super::{Chain, Request, column::Column};
use crate::{BoxError, Child, View};

type Lookup<O, V, K> =
    dyn Fn(&O, Child<V>) -> BoxFuture<'static, Result<K, BoxError>> + Send + Sync;

/// What becomes of a candidate whose [`Cost`] lookup fails or takes too long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// The ranking fails, so nothing is deleted unless there is a fallback ranker.
    #[default]
    Fail,
    /// It goes before every candidate whose cost is known.
    DeleteFirst,
    /// It goes after every candidate whose cost is known.
    DeleteLast,
}

/// Builds a rule under which the lowest cost goes first, where finding a cost takes I/O.
///
/// ```
/// use std::time::Duration;
/// use workload_sdk::{PodView, ranking::{self, Chain, Cost, OnFailure}};
/// # struct Pool;
/// # async fn sessions_at(_: Option<std::net::IpAddr>) -> std::io::Result<u32> { Ok(0) }
///
/// let idlest = Cost::<Pool, PodView, _>::new("sessions", |_pool, pod| sessions_at(pod.ip()))
///     .timeout(Duration::from_secs(1))
///     .on_failure(OnFailure::DeleteLast);
/// let ranker: Chain<Pool, PodView> = ranking::stock_with(idlest.into_rule());
/// ```
#[must_use]
#[derive(derive_more::Debug)]
#[debug("Cost({name})")]
pub struct Cost<O, V, K> {
    name: &'static str,
    lookup: Box<Lookup<O, V, K>>,
    concurrency: usize,
    timeout: Duration,
    total_timeout: Duration,
    on_failure: OnFailure,
}

/// The order of the variants is the order of deletion.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Found<K> {
    First,
    Cost(K),
    Last,
}

#[derive(Debug, thiserror::Error)]
#[error("no cost for {child}: {source}")]
struct NoCost {
    child: String,
    source: BoxError,
}

impl<O: Sync + 'static, V: View, K: Ord + Send + 'static> Cost<O, V, K> {
    /// A rule called `name` that calls `lookup` with the owner and each candidate.
    pub fn new<F, E>(
        name: &'static str,
        lookup: impl Fn(&O, Child<V>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<K, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        Self {
            name,
            lookup: Box::new(move |owner, child| {
                let cost = lookup(owner, child);
                Box::pin(async move { cost.await.map_err(Into::into) })
            }),
            concurrency: 16,
            timeout: Duration::from_secs(2),
            total_timeout: Duration::from_secs(20),
            on_failure: OnFailure::default(),
        }
    }

    /// How many lookups run at once: 16 by default, and at least 1.
    pub fn concurrency(mut self, lookups: usize) -> Self {
        self.concurrency = lookups.max(1);
        self
    }

    /// How long one lookup may take: 2 s by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    /// How long all the lookups may take: 20 s by default. Those not done by then have failed.
    pub fn total_timeout(mut self, limit: Duration) -> Self {
        self.total_timeout = limit;
        self
    }

    /// What a failed lookup means: [`OnFailure::Fail`] by default.
    pub fn on_failure(mut self, policy: OnFailure) -> Self {
        self.on_failure = policy;
        self
    }

    /// The rule.
    pub fn into_rule(self) -> Chain<O, V> {
        let cost = Arc::new(self);
        Chain::of_async(cost.name, move |request| {
            let cost = cost.clone();
            Box::pin(async move { Ok(vec![cost.column(request).await?]) })
        })
    }

    async fn column(&self, request: &Request<'_, O, V>) -> Result<Column, NoCost> {
        let candidates = request.candidates();
        let started = Instant::now();
        let mut lookups = stream::iter(0..candidates.len())
            .map(|index| async move {
                let cost = self.look_up(request.owner(), &candidates[index], started);
                (index, cost.await)
            })
            .buffer_unordered(self.concurrency);
        let mut costs = Vec::with_capacity(candidates.len());
        let mut failures = Vec::new();
        while let Some((index, cost)) = lookups.next().await {
            let found = match (cost, self.on_failure) {
                (Ok(cost), _) => Found::Cost(cost),
                (Err(error), OnFailure::Fail) => return Err(error),
                (Err(error), OnFailure::DeleteFirst) => {
                    failures.push(error);
                    Found::First
                }
                (Err(error), OnFailure::DeleteLast) => {
                    failures.push(error);
                    Found::Last
                }
            };
            costs.push((index, found));
        }
        if let Some(error) = failures.first() {
            let rule = self.name;
            let failed = failures.len();
            let policy = self.on_failure;
            tracing::warn!(rule, failed, ?policy, %error, "ranking with some costs unknown");
            request.count_failure();
        }
        costs.sort_unstable_by_key(|(index, _)| *index);
        Ok(Column::ranks(costs.into_iter().map(|(_, found)| found)))
    }

    async fn look_up(&self, owner: &O, child: &Child<V>, started: Instant) -> Result<K, NoCost> {
        let left = self.total_timeout.saturating_sub(started.elapsed());
        let out_of_time = || format!("the {:?} for all lookups ran out", self.total_timeout);
        let cost = if left.is_zero() {
            Err(out_of_time().into())
        } else {
            match timeout(self.timeout.min(left), (self.lookup)(owner, child.clone())).await {
                Ok(cost) => cost,
                Err(_) if left < self.timeout => Err(out_of_time().into()),
                Err(_) => Err(format!("no answer within {:?}", self.timeout).into()),
            }
        };
        cost.map_err(|source| NoCost {
            child: child.name().to_owned(),
            source,
        })
    }
}
