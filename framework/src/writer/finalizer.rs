//! Taking off the finalizer that has kept a child until its result was counted.

use super::{
    handle::Writer,
    kind::ChildKind,
    records::Intent,
    write::{Write, changed},
};
use crate::{
    api::{
        error::Error,
        object::{Edit, Entry, Meta, View},
    },
    client::Attempt,
    ownership::CONFLICT_RETRIES,
};

fn removal<'a>(target: &'a Meta, finalizer: &str) -> Write<'a> {
    Write::Patch {
        target,
        intent: Intent::Patch,
        edit: Edit::default().without_finalizer(target, finalizer),
    }
}

impl<V: View> Writer<V> {
    /// After a success, the cache no longer shows the finalizer either.
    pub async fn remove_finalizer(&self, child: &Meta, finalizer: &str) -> Result<(), Error> {
        for _ in 0..=CONFLICT_RETRIES {
            let is_held = |cached: &Entry<V>| {
                cached.meta().uid == child.uid && cached.meta().has_finalizer(finalizer)
            };
            let Some(cached) = self.cached(child.name()).filter(is_held) else {
                return Ok(());
            };
            let attempt = self.send(removal(cached.meta(), finalizer)).await?;
            // A write that lets a deleted object go is answered with its old version, which the store has already.
            if matches!(attempt, Attempt::Applied(_))
                && self
                    .cached(child.name())
                    .is_some_and(|cached| is_held(&cached))
            {
                self.read_live(child.name(), Intent::Patch.reason()).await?;
            }
        }
        Err(changed::<V>(child))
    }
}

impl<V: View> ChildKind<V> {
    /// For a child that has no owner any more, and so no records.
    pub async fn remove_finalizer(&self, child: &Meta, finalizer: &str) -> Result<(), Error> {
        let ticket = self.cache.with(|store, _| store.ticket(&child.key));
        let write = removal(child, finalizer);
        let aim = write.aim();
        let attempt = write
            .transmit(self.cache.objects())
            .await
            .map_err(|error| aim.failure::<V>(error))?;
        self.cache.take_in(&ticket, "", attempt.found().cloned())?;
        match attempt {
            Attempt::Conflict(Some(_)) => Err(changed::<V>(child)),
            _ => Ok(()),
        }
    }
}
