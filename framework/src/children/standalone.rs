//! The adopt/orphan helper for controllers that bring their own cache and loop.

use kube::{Client, Resource, ResourceExt};
use serde::Serialize;

use super::{
    transfer::{Patcher, Transfers},
    write::{words_for, write_error},
};
use crate::{
    Child, Error, Meta, View,
    api::object::{Edit, Entry, noun},
    client::{ApiError, Attempt, Objects},
    ownership::{Claimant, Claimed, Decision},
    tracking::Intent,
};

impl Claimant {
    /// Adopts and releases among `objects`, and returns those that are the owner's children.
    ///
    /// Each patch holds only for the version that it was decided on, and the owner is read live
    /// before the first adoption.
    pub async fn claim<'a, K>(
        &self,
        client: &Client,
        objects: impl IntoIterator<Item = &'a K>,
    ) -> Claimed<K>
    where
        K: View<Resource = K> + Resource + Serialize,
    {
        let concerns_us = |object: &&K| {
            object
                .owner_references()
                .iter()
                .any(|owner| owner.uid == self.uid())
                || self
                    .selector
                    .as_ref()
                    .is_some_and(|it| it.matches(object.labels()))
        };
        let objects: Vec<_> = objects
            .into_iter()
            .filter(concerns_us)
            .map(Child::<K>::from_resource)
            .collect();
        let api = Objects::<K>::new(client.clone());
        let transfers = Transfers::new(self, client);
        let mut claimed = Claimed {
            children: Vec::new(),
            failures: Vec::new(),
        };
        for object in objects {
            let transfer = async {
                let entry = Entry::Decoded(object.map_err(Error::other)?);
                transfers.settle(entry, &api).await
            };
            match transfer
                .await
                .map(|now| now.filter(|now| self.keeps(now.meta())))
            {
                Ok(Some(Entry::Decoded(child))) => claimed.children.push(child),
                Ok(Some(Entry::Undecodable(it))) => {
                    claimed.failures.push(Error::other(it.1.clone()))
                }
                Ok(None) => {}
                Err(error) => claimed.failures.push(error),
            }
        }
        claimed
    }

    /// Removes the owner's reference from `child` and leaves it running. A child that still
    /// matches the selector is adopted again by the next [`claim`](Self::claim).
    ///
    /// Fails with a [conflict](Error::is_conflict) if the child has changed since it was read.
    pub async fn orphan<V: View>(&self, client: &Client, child: &Child<V>) -> Result<(), Error> {
        if !child.identity().is_controlled_by(self.uid()) {
            return Ok(());
        }
        let api = Objects::<V>::new(client.clone());
        let attempt = api
            .patch(child.identity(), self.release_edit(child.identity()))
            .await;
        conclude(attempt, Intent::Release, child)
    }

    /// Deletes `child` if it is the owner's and is still at the version that was read.
    ///
    /// Fails with a [conflict](Error::is_conflict) if it has changed: count and rank again.
    pub async fn delete<V: View>(&self, client: &Client, child: &Child<V>) -> Result<(), Error> {
        if self.decide(child) != Decision::Keep {
            let message = format!("{} is not a child of {}", child.name(), self.key);
            return Err(Error::new("FailedDelete", message));
        }
        let attempt = Objects::<V>::new(client.clone())
            .delete(child.identity())
            .await;
        conclude(attempt, Intent::Delete("requested"), child)
    }
}

impl<V: View> Patcher<V> for Objects<V> {
    async fn send_patch(
        &self,
        target: &Meta,
        intent: Intent,
        edit: Edit,
    ) -> Result<Attempt<V>, Error> {
        let attempt = self.patch(target, edit).await;
        attempt.map_err(|error| write_error::<V>(error, intent, target))
    }
}

fn conclude<V: View>(
    attempt: Result<Attempt<V>, ApiError>,
    intent: Intent,
    child: &Child<V>,
) -> Result<(), Error> {
    match attempt.map_err(|error| write_error::<V>(error, intent, child.identity()))? {
        Attempt::Conflict(Some(now)) if now.meta().uid() == child.uid() => {
            let ((_, verb), noun, name) = (words_for(intent), noun::<V>(), child.name());
            Err(Error::conflict(format!(
                "cannot {verb} {noun} {name}: it has changed"
            )))
        }
        _ => Ok(()),
    }
}
