//! Asking an author's ranker for victims, within a time limit.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;
use tracing::Instrument;

use crate::{
    DeletionRanker, View,
    plan::RankRequest,
    ranker::{Lookups, RankError, Request, Victim, choose},
    writer::{Memory, Writer},
};

const RANKER_TIMEOUT: Duration = Duration::from_secs(30);
/// No victim is chosen by a lookup that is older than this, and one more try of the ranking.
const LOOKUPS_LAST: Duration = Duration::from_secs(300);

type Ranked<'a, V> = BoxFuture<'a, Result<Vec<Victim<V>>, RankError>>;

/// A [`Ranker`] for an owner of any kind.
pub(super) trait AnyRanker<V>: Send + Sync {
    fn rank<'a>(&'a self, wanted: &'a RankRequest<V>, writer: &'a Writer<V>) -> Ranked<'a, V>;
}

pub(super) struct Ranker<'a, O, V> {
    pub owner: &'a O,
    pub ranker: &'a dyn DeletionRanker<O, V>,
}

/// For a ranking that ran out of time: when its first try began, and what it has looked up since. The next
/// goes on where it stopped.
#[derive(Default)]
struct Unfinished(Option<(Instant, Lookups)>);

impl Memory for Unfinished {}

impl<O: Sync, V: View> AnyRanker<V> for Ranker<'_, O, V> {
    fn rank<'a>(&'a self, wanted: &'a RankRequest<V>, writer: &'a Writer<V>) -> Ranked<'a, V> {
        async move {
            let (started, count) = (Instant::now(), wanted.count);
            let unfinished = writer.remember(|Unfinished(last)| last.take()).flatten();
            let recent = unfinished.filter(|(first_try, _)| first_try.elapsed() < LOOKUPS_LAST);
            let (first_try, lookups) = recent.unwrap_or_else(|| (started, Lookups::new()));
            let cached = || writer.in_store(|store| store.decoded(None).cloned().collect());
            let request = Request::new(self.owner, &wanted.candidates, count)
                .with_siblings(&wanted.siblings)
                .with_cache(&cached)
                .with_lookups(lookups);

            let span = tracing::info_span!("rank", candidates = wanted.candidates.len(), count);
            let ranking = tokio::time::timeout(RANKER_TIMEOUT, choose(self.ranker, &request));
            let ranking = ranking.instrument(span).await;
            let ranking = ranking.unwrap_or(Err(RankError::TimedOut(RANKER_TIMEOUT)));
            if matches!(ranking, Err(RankError::TimedOut(_))) {
                let unfinished = (first_try, request.lookups());
                writer.remember(|Unfinished(last)| *last = Some(unfinished));
            }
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
