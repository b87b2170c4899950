//! How much one call has under way at a time.

use futures::{StreamExt, stream::FuturesUnordered};

/// As many as the client has slots that all reconciles share.
pub(crate) const REQUESTS_AT_ONCE: usize = 24;
/// When creates begin to be refused, as in a namespace that is being deleted, all those that are
/// in flight are wasted. They are also what a crash can leave behind unrecorded.
pub(crate) const CREATES_AT_ONCE: usize = 10;

/// Runs `work` on each item, `limit` at a time, and returns the results as they come.
pub(crate) async fn concurrently<T, F: Future>(
    limit: usize,
    items: Vec<T>,
    work: impl Fn(T) -> F,
) -> Vec<F::Output> {
    // `buffer_unordered` does the same, but the compiler cannot prove it `Send` for our closures.
    let mut waiting = items.into_iter();
    let mut running = FuturesUnordered::new();
    let mut results = Vec::new();
    loop {
        while running.len() < limit
            && let Some(item) = waiting.next()
        {
            running.push(work(item));
        }
        match running.next().await {
            Some(result) => results.push(result),
            None => return results,
        }
    }
}
