//! Deleting the Pods of a pool that have failed or succeeded, but for the latest few.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::call::Call;
use crate::{
    Error, View,
    api::object::Uid,
    api::object::is_pod,
    plan::MAX_PER_CALL,
    writer::{Intent, Memory, REQUESTS_AT_ONCE, concurrently},
};

/// A reconciler gets this long to record a Pod's result, however many have finished with it.
const KEPT_AT_LEAST: Duration = Duration::from_secs(60);

/// When each Pod was first found to be beyond the limit.
#[derive(Default)]
struct Due(HashMap<Uid, Instant>);

impl Memory for Due {}

/// A finished child of any other kind may hold data, and is left to the author.
pub(super) async fn delete_finished_pods<V: View>(call: &Call<'_, V>) -> Result<(), Error> {
    let writer = &call.claim.writer;
    if !is_pod::<V>() || call.naming.is_some() || writer.owner.deleting {
        return Ok(());
    }
    let mut finished = call
        .claim
        .entries(|pod| call.is_dead(pod) && call.covers(pod) && !pod.meta().is_deleting());
    finished.sort_by_key(|pod| Reverse(pod.meta().created()));
    let mut surplus = finished.split_off(call.keep_finished.min(finished.len()));
    if surplus.is_empty() {
        return Ok(());
    }
    let now = Instant::now();
    writer.remember(|Due(due)| {
        // Another group of the same owner may have Pods in here, so those that are gone leave by their age.
        due.retain(|_, at| now < *at + KEPT_AT_LEAST * 10);
        surplus.retain(|pod| {
            let at = *due
                .entry(pod.meta().uid.clone())
                .or_insert(now + KEPT_AT_LEAST);
            if now < at {
                writer.pass.wake_at(at);
            }
            at <= now
        });
    });
    surplus.truncate(MAX_PER_CALL);
    let results = concurrently(REQUESTS_AT_ONCE, surplus, |pod| async move {
        writer.pass.ensure_current()?;
        writer
            .remove(pod.meta(), Intent::Delete("finished"), |_| false)
            .await
    });
    writer
        .pass
        .fail_with_first(results.await.into_iter().filter_map(Result::err))
}
