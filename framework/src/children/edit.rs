//! Patching, releasing and deleting one child, at the version that the decision was made on.

use std::collections::BTreeMap;

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};

use super::{claim::Claim, handle::Children};
use crate::{
    Child, Error, View,
    api::object::{Edit, Entry, Style},
    client::Attempt,
    ownership::CONFLICT_RETRIES,
    writer::{Intent, Write, changed},
};

/// A patch of one child, from [`Children::patch`]. Await it to send it.
#[must_use = "nothing is sent until this is awaited"]
#[derive(derive_more::Debug)]
#[debug("Patch({})", child.name())]
pub struct Patch<'a, V> {
    claim: &'a Claim<V>,
    child: &'a Child<V>,
    body: Value,
    edit: Edit,
}

/// The release of one child, from [`Children::release`]. Await it to send it.
#[must_use = "nothing is sent until this is awaited"]
#[derive(derive_more::Debug)]
#[debug("Release({})", child.name())]
pub struct Release<'a, V> {
    claim: &'a Claim<V>,
    child: &'a Child<V>,
    labels: BTreeMap<String, Option<String>>,
}

impl<O, V: View> Children<O, V> {
    /// Applies a JSON merge patch to `child`.
    ///
    /// If anything that the view shows has changed since `child` was read, nothing is written
    /// and the error is a [conflict](Error::is_conflict). After a failure, later reconciles get the
    /// same error for any patch of this child, without a request, until a growing pause has passed.
    pub fn patch<'a>(&'a self, child: &'a Child<V>, patch: Value) -> Patch<'a, V> {
        self.claim.patch(child, patch)
    }

    /// Gives `child` up and leaves it running. A child that was claimed by selector must also be
    /// relabelled out of it, or it would be adopted again.
    ///
    /// A child that has left the set already counts as released. Any other change that the view
    /// shows is a [conflict](Error::is_conflict).
    pub fn release<'a>(&'a self, child: &'a Child<V>) -> Release<'a, V> {
        Release {
            claim: &self.claim,
            child,
            labels: BTreeMap::new(),
        }
    }

    /// Deletes `child`, unless it has left the set since it was read, which counts as success.
    ///
    /// If anything that the view shows has changed, nothing is deleted and the error is a
    /// [conflict](Error::is_conflict). After a failure, later reconciles get the same error
    /// without a request until a growing pause has passed.
    pub async fn delete(&self, child: &Child<V>) -> Result<(), Error> {
        self.claim.delete(child).await
    }
}

impl<V: View> Claim<V> {
    pub fn patch<'a>(&'a self, child: &'a Child<V>, body: Value) -> Patch<'a, V> {
        Patch {
            claim: self,
            child,
            body,
            edit: Edit::default(),
        }
    }

    pub async fn delete(&self, child: &Child<V>) -> Result<(), Error> {
        let intent = Intent::Delete("requested");
        let is_unchanged =
            |live: &Entry<V>| live.child().is_some_and(|live| live.looks_like(child));
        let delete = async {
            match self
                .writer
                .remove(child.identity(), intent, is_unchanged)
                .await?
            {
                Some(live) if self.writer.owner.keeps(live.meta()) => {
                    Err(changed::<V>(live.meta()))
                }
                _ => Ok(()),
            }
        };
        self.write_to(child, intent, delete).await
    }

    /// After a conflict, tries again as long as the view shows no change. It then fails, unless the child
    /// is to be released and has left the set.
    async fn edit(&self, child: &Child<V>, intent: Intent, edit: Edit) -> Result<(), Error> {
        let write = async {
            let mut target = child.identity().clone();
            for _ in 0..=CONFLICT_RETRIES {
                let write = Write::Patch {
                    target: &target,
                    intent,
                    edit: edit.clone(),
                };
                let Attempt::Conflict(live) = self.writer.send(write).await? else {
                    return Ok(());
                };
                let is_ours = |live: &Entry<V>| {
                    live.meta().uid() == child.uid() && self.writer.owner.keeps(live.meta())
                };
                match live.filter(is_ours) {
                    Some(Entry::Decoded(live)) if live.looks_like(child) => {
                        target = live.identity().clone()
                    }
                    None if intent == Intent::Release => return Ok(()),
                    _ => break,
                }
            }
            Err(changed::<V>(child.identity()))
        };
        self.write_to(child, intent, write).await
    }

    async fn write_to(
        &self,
        child: &Child<V>,
        intent: Intent,
        write: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let owner = &self.writer.owner;
        if !owner.keeps(child.identity()) {
            let message = format!("{} is not a child of {}", child.name(), owner.key);
            return Err(Error::new(intent.reason(), message));
        }
        let result = write.await;
        self.refresh_one(child.name());
        result.map_err(|error| self.writer.pass.fail(error))
    }
}

impl<V> Patch<'_, V> {
    /// Patches a subresource, such as `status` or `scale`. Declare the permission for it with
    /// [`Manager::permit`](crate::Manager::permit).
    pub fn subresource(mut self, name: impl Into<String>) -> Self {
        self.edit.subresource = Some(name.into());
        self
    }

    /// Sends a strategic merge patch, which built-in kinds accept and custom resources do not.
    pub fn strategic(mut self) -> Self {
        self.edit.style = Style::Strategic;
        self
    }
}

impl<'a, V: View> IntoFuture for Patch<'a, V> {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let Value::Object(body) = self.body else {
                return Err(Error::invalid(
                    "FailedPatch",
                    "a patch must be a JSON object",
                ));
            };
            let edit = Edit { body, ..self.edit };
            self.claim.edit(self.child, Intent::Patch, edit).await
        }
        .boxed()
    }
}

impl<V> Release<'_, V> {
    /// Sets a label in the same write.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), Some(value.into()));
        self
    }

    /// Removes a label in the same write.
    pub fn unlabel(mut self, key: impl Into<String>) -> Self {
        self.labels.insert(key.into(), None);
        self
    }
}

impl<'a, V: View> IntoFuture for Release<'a, V> {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            claim,
            child,
            labels,
        } = self;
        async move {
            let claimant = &claim.writer.owner;
            let mut after = child.labels().clone();
            for (key, value) in &labels {
                match value {
                    Some(value) => after.insert(key.clone(), value.clone()),
                    None => after.remove(key),
                };
            }
            if claimant
                .selector
                .as_ref()
                .is_some_and(|selector| selector.matches(&after))
            {
                let name = child.name();
                let message = format!("{name} would be adopted again; relabel it in the release");
                return Err(Error::invalid("FailedRelease", message));
            }
            let edit = claimant
                .release_edit(child.identity())
                .with_metadata("labels", json!(labels));
            claim.edit(child, Intent::Release, edit).await
        }
        .boxed()
    }
}
