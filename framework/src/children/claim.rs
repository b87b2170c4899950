//! Claiming: adopting and releasing until the cache shows exactly the owner's children.

use std::sync::Arc;

use tracing::Instrument;

use super::{
    concurrency::{REQUESTS_AT_ONCE, concurrently},
    handle::{Children, Pass},
    kind::ChildKind,
    transfer::{Patcher, Transfers},
    write::words_for,
};
use crate::{
    Error, Meta, View,
    api::object::{Edit, Name, is_namespaced, noun},
    client::Attempt,
    tracking::Intent,
};

impl<O: Send + Sync, V: View> Children<O, V> {
    /// The children in `namespace`, or without one in the owner's own. `None` if the controller has no
    /// children of this view.
    pub(crate) async fn claim(
        owner: Arc<O>,
        pass: Arc<dyn Pass>,
        namespace: Option<&str>,
    ) -> Result<Option<Self>, Error> {
        match Self::unlisted(owner, pass, namespace)? {
            Some(children) => Ok(Some(children.claimed().await)),
            None => Ok(None),
        }
    }

    /// Likewise, but it has not looked at the children, and adopts and releases nothing.
    pub(crate) fn unlisted(
        owner: Arc<O>,
        pass: Arc<dyn Pass>,
        namespace: Option<&str>,
    ) -> Result<Option<Self>, Error> {
        let Some((kind, claimant)) = ChildKind::<V>::of(&*pass) else {
            return Ok(None);
        };
        let claimant = kind.claimant_in(claimant, namespace)?;
        Ok(Some(Self::new(kind, owner, claimant, pass)))
    }

    /// The same owner's objects of another view that belong with these children, not yet looked at.
    pub(crate) fn beside<W: View>(&self) -> Result<Option<Children<O, W>>, Error> {
        let home = || ChildKind::<W>::of(&*self.pass)?.0.home.clone();
        let namespace = match &*self.claimant.key.namespace {
            _ if !is_namespaced::<W::Resource>() => None,
            "" => home(),
            namespace => Some(namespace.to_owned()),
        };
        Children::unlisted(self.owner.clone(), self.pass.clone(), namespace.as_deref())
    }

    pub(crate) async fn claimed(mut self) -> Self {
        self.refresh();
        let unsettled = self.listing().unsettled.len();
        let span = tracing::info_span!("claim", kind = noun::<V>(), unsettled);
        self.failures = self.adopt_and_release().instrument(span).await;
        self
    }

    /// Reads live a child that has left the cache, and releases it if it has only left the filter.
    async fn settle_hidden(&self, name: Name, transfers: &Transfers<'_>) -> Result<(), Error> {
        let found = self.read_live(&name, "FailedRelease").await?;
        if let Some(hidden) = found.filter(|it| it.meta().hidden) {
            self.tracked(|state| hidden.child().map(|it| state.recent.record_hiding(it)));
            transfers.settle(hidden, self).await?;
        }
        self.tracked(|state| state.maybe_hidden.remove(&name));
        Ok(())
    }

    /// Returns the failures.
    async fn adopt_and_release(&self) -> Vec<Error> {
        let altered = self
            .tracked(|state| state.altered.all())
            .unwrap_or_default();
        let mut unsettled = self.listing().unsettled.clone();
        let maybe_hidden = self.maybe_hidden();
        if unsettled.is_empty() && altered.is_empty() && maybe_hidden.is_empty() {
            return Vec::new();
        }
        // A child that admission altered misses the selector, but is deleted and not released.
        for child in &altered {
            unsettled.remove(child.name());
        }
        let delete = |child| self.delete_altered(child);
        let mut results = concurrently(REQUESTS_AT_ONCE, altered, delete).await;
        let transfers = Transfers::new(&self.claimant, self.kind.cache.objects().client());
        let transfer = |entry| async { transfers.settle(entry, self).await.map(drop) };
        let unsettled = unsettled.into_values().collect();
        results.extend(concurrently(REQUESTS_AT_ONCE, unsettled, transfer).await);
        let settle = |name| self.settle_hidden(name, &transfers);
        results.extend(concurrently(REQUESTS_AT_ONCE, maybe_hidden, settle).await);
        self.refresh();

        // Sort them, so that the condition does not change from pass to pass.
        let mut failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        failures.sort_by(Error::reporting_order);
        failures.dedup_by(|a, b| a.message() == b.message());
        if let Some(first) = failures.first() {
            self.pass.failed(first);
        }
        failures
    }
}

impl<O: Send + Sync, V: View> Patcher<V> for Children<O, V> {
    async fn send_patch(
        &self,
        target: &Meta,
        intent: Intent,
        edit: Edit,
    ) -> Result<Attempt<V>, Error> {
        let attempt = self.write(target, intent, Some(edit)).await;
        self.report_confirmed();
        attempt
    }

    fn finished(&self, target: &Meta, intent: Intent, outcome: Result<(), &Error>) {
        let (_, verb) = words_for(intent);
        match outcome {
            Ok(()) => self.end_pause(target, verb),
            Err(error) => drop(self.pause(target, verb, error.clone())),
        }
    }
}
