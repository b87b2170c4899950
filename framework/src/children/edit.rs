//! Patching and releasing one child, at the version that the decision was made on.

use std::collections::BTreeMap;

use futures::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};

use super::{handle::Children, write::words_for};
use crate::{
    Child, Error, View,
    api::object::{Edit, Entry, Style},
    client::Attempt,
    ownership::CONFLICT_RETRIES,
    tracking::Intent,
};

/// A patch of one child, from [`Children::patch`]. Await it to send it.
#[must_use = "nothing is sent until this is awaited"]
pub struct Patch<'a, O, V> {
    children: &'a Children<O, V>,
    child: &'a Child<V>,
    body: Value,
    edit: Edit,
}

/// The release of one child, from [`Children::release`]. Await it to send it.
#[must_use = "nothing is sent until this is awaited"]
pub struct Release<'a, O, V> {
    children: &'a Children<O, V>,
    child: &'a Child<V>,
    labels: BTreeMap<String, Option<String>>,
}

impl<O, V: View> Children<O, V> {
    /// Applies a JSON merge patch to `child`.
    ///
    /// If anything that the view shows has changed since `child` was read, nothing is written
    /// and the error is a [conflict](Error::is_conflict). After a failure, later reconciles get the
    /// same error for any patch of this child, without a request, until a growing pause has passed.
    pub fn patch<'a>(&'a self, child: &'a Child<V>, patch: Value) -> Patch<'a, O, V> {
        Patch {
            children: self,
            child,
            body: patch,
            edit: Edit::default(),
        }
    }

    /// Gives `child` up and leaves it running. A child that was claimed by selector must also be
    /// relabelled out of it, or it would be adopted again.
    ///
    /// A child that has left the set already counts as released. Any other change that the view
    /// shows is a [conflict](Error::is_conflict).
    pub fn release<'a>(&'a self, child: &'a Child<V>) -> Release<'a, O, V> {
        Release {
            children: self,
            child,
            labels: BTreeMap::new(),
        }
    }

    async fn edit(
        &self,
        child: &Child<V>,
        intent: Intent,
        edit: Edit,
    ) -> Result<Attempt<V>, Error> {
        let (reason, verb) = words_for(intent);
        self.ensure_ours(child, reason)?;
        let attempt = self.edit_while_unchanged(child, intent, edit).await;
        if attempt.is_ok() {
            self.end_pause(child.identity(), verb);
        }
        self.refresh_one(child.name());
        attempt.map_err(|error| self.fail(error))
    }

    /// After a conflict, tries again as long as the view shows no change.
    async fn edit_while_unchanged(
        &self,
        child: &Child<V>,
        intent: Intent,
        edit: Edit,
    ) -> Result<Attempt<V>, Error> {
        let mut attempt = self
            .write(child.identity(), intent, Some(edit.clone()))
            .await?;
        for _ in 0..CONFLICT_RETRIES {
            match &attempt {
                Attempt::Conflict(Some(Entry::Decoded(live))) if live.looks_like(child) => {
                    attempt = self
                        .write(live.identity(), intent, Some(edit.clone()))
                        .await?;
                }
                _ => break,
            }
        }
        Ok(attempt)
    }
}

impl<O, V> std::fmt::Debug for Patch<'_, O, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Patch")
            .field("child", &self.child.name())
            .finish_non_exhaustive()
    }
}

impl<O, V> Patch<'_, O, V> {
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

impl<'a, O: Send + Sync, V: View> IntoFuture for Patch<'a, O, V> {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            children,
            child,
            body,
            edit,
        } = self;
        async move {
            let Value::Object(body) = body else {
                return Err(Error::invalid(
                    "FailedPatch",
                    "a patch must be a JSON object",
                ));
            };
            match children
                .edit(child, Intent::Patch, Edit { body, ..edit })
                .await?
            {
                Attempt::Applied(_) => Ok(()),
                Attempt::Conflict(_) => Err(children.has_changed(child)),
            }
        }
        .boxed()
    }
}

impl<O, V> std::fmt::Debug for Release<'_, O, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Release")
            .field("child", &self.child.name())
            .finish_non_exhaustive()
    }
}

impl<O, V> Release<'_, O, V> {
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

impl<'a, O: Send + Sync, V: View> IntoFuture for Release<'a, O, V> {
    type Output = Result<(), Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            children,
            child,
            labels,
        } = self;
        async move {
            let claimant = &children.claimant;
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
            match children.edit(child, Intent::Release, edit).await? {
                Attempt::Conflict(Some(live))
                    if live.meta().uid() == child.uid() && claimant.keeps(live.meta()) =>
                {
                    return Err(children.has_changed(child));
                }
                _ => {}
            }
            Ok(())
        }
        .boxed()
    }
}
