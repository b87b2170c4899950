//! Asking an author's ranker for victims, within a time limit.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tracing::Instrument;

use crate::{
    DeletionRanker, View,
    plan::RankRequest,
    ranker::{RankError, Request, Victim, choose},
    writer::Writer,
};

const RANKER_TIMEOUT: Duration = Duration::from_secs(30);

type Ranked<'a, V> = BoxFuture<'a, Result<Vec<Victim<V>>, RankError>>;

/// A [`Ranker`] for an owner of any kind.
pub(super) trait AnyRanker<V>: Send + Sync {
    fn rank<'a>(&'a self, wanted: &'a RankRequest<V>, writer: &'a Writer<V>) -> Ranked<'a, V>;
}

pub(super) struct Ranker<'a, O, V> {
    pub owner: &'a O,
    pub ranker: &'a dyn DeletionRanker<O, V>,
}

impl<O: Sync, V: View> AnyRanker<V> for Ranker<'_, O, V> {
    fn rank<'a>(&'a self, wanted: &'a RankRequest<V>, writer: &'a Writer<V>) -> Ranked<'a, V> {
        async move {
            let started = Instant::now();
            let count = wanted.count;
            let cached = || writer.in_store(|store| store.decoded(None).cloned().collect());
            let request = Request::new(self.owner, &wanted.candidates, count)
                .with_siblings(&wanted.siblings)
                .with_cache(&cached);

            let span = tracing::info_span!("rank", candidates = wanted.candidates.len(), count);
            let ranking = tokio::time::timeout(RANKER_TIMEOUT, choose(self.ranker, &request));
            let ranking = ranking.instrument(span).await;
            let ranking = ranking.unwrap_or(Err(RankError::TimedOut(RANKER_TIMEOUT)));
            let metrics = writer.metrics();
            metrics
                .ranker_failures
                .inc_by(request.failures() + u64::from(ranking.is_err()));
            metrics.ranker_time.observe(started.elapsed().as_secs_f64());
            ranking
        }
        .boxed()
    }
}
