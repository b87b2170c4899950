//! The adopt/orphan helper for controllers that bring their own cache and loop.

use kube::{Client, Resource, ResourceExt};
use serde::Serialize;

use crate::{
    Child, Error, View,
    api::object::Entry,
    client::{Attempt, Objects},
    ownership::{Claimant, Claimed, Decision},
    writer::{Intent, Transfers, Write, changed, send_unrecorded},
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
        let transfers = Transfers::unrecorded(self, &api);
        let mut claimed = Claimed {
            children: Vec::new(),
            failures: Vec::new(),
        };
        for object in objects {
            let transfer = async {
                let entry = Entry::Decoded(object.map_err(Error::other)?);
                transfers.settle(entry).await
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
        let target = child.identity();
        let write = Write::Patch {
            target,
            intent: Intent::Release,
            edit: self.release_edit(target),
        };
        self.send_unless_changed(client, child, write).await
    }

    /// Deletes `child` if it is the owner's and is still at the version that was read.
    ///
    /// Fails with a [conflict](Error::is_conflict) if it has changed: count and rank again.
    pub async fn delete<V: View>(&self, client: &Client, child: &Child<V>) -> Result<(), Error> {
        if self.decide(child) != Decision::Keep {
            let message = format!("{} is not a child of {}", child.name(), self.key);
            return Err(Error::new("FailedDelete", message));
        }
        let write = Write::Delete {
            target: child.identity(),
            rule: "requested",
        };
        self.send_unless_changed(client, child, write).await
    }

    async fn send_unless_changed<V: View>(
        &self,
        client: &Client,
        child: &Child<V>,
        write: Write<'_>,
    ) -> Result<(), Error> {
        match send_unrecorded(&Objects::<V>::new(client.clone()), self, write).await? {
            Attempt::Conflict(Some(live)) if live.meta().uid() == child.uid() => {
                Err(changed::<V>(live.meta()))
            }
            _ => Ok(()),
        }
    }
}
