//! Creating one child under a reserved name, and checking what the API server has made of it.

use super::{
    handle::Writer,
    write::{NewObject, Write},
};
use crate::{Error, View, api::object::Entry, client::Attempt};

/// What admission must leave as it is in a new child, besides what makes it one of the set.
pub(crate) struct Expected<'a, V> {
    /// The label of its revision, and that label's value.
    pub revision: Option<&'a (String, String)>,
    /// Whether it must have the finalizer of a child whose result is counted.
    pub awaits_result: bool,
    /// Whether it shows the key that it was created for.
    pub has_its_key: &'a (dyn Fn(&Entry<V>) -> bool + Sync),
}

impl<V: View> Writer<V> {
    /// Sends the reservation's draft. Its name stays reserved until something is seen to hold it.
    pub async fn create_child(
        &self,
        new: &NewObject,
        expected: Expected<'_, V>,
    ) -> Result<Entry<V>, Error> {
        let holder = match self
            .send(Write::Create(new, new.body(&self.owner)?))
            .await?
        {
            Attempt::Applied(Some(child)) => {
                return self
                    .ensure_unaltered(&child, new, expected)
                    .await
                    .map(|()| child);
            }
            Attempt::Applied(holder) | Attempt::Conflict(holder) => holder,
        };
        match holder.filter(|holder| !holder.meta().is_deleting()) {
            Some(ours) if self.owner.keeps(ours.meta()) => Ok(ours),
            Some(_) if new.prefix.is_none() => {
                Err(new.error("the name is taken by an object that is not this owner's child"))
            }
            _ => Err(Error::conflict(format!(
                "cannot {} yet: the name was taken",
                new.action
            ))),
        }
    }

    /// A child that admission has put outside the set, or made outdated, would be replaced without end.
    async fn ensure_unaltered(
        &self,
        child: &Entry<V>,
        new: &NewObject,
        expected: Expected<'_, V>,
    ) -> Result<(), Error> {
        let meta = child.meta();
        let is_in_set = self.owner.keeps(meta) && new.reservation.purpose().is_met_by(meta);
        let lacks = |(label, id): &(String, String)| meta.labels().get(label) != Some(id);
        let altered = if !meta.is_controlled_by(self.owner.uid()) {
            "its controller reference"
        } else if meta.hidden {
            self.delete_altered(meta).await?;
            return Err(
                new.error("as the API server stores it, it does not pass the cache's filter")
            );
        } else if !is_in_set {
            self.delete_altered(meta).await?;
            "a label that the selector reads"
        } else if !(expected.has_its_key)(child) {
            self.delete_altered(meta).await?;
            "the key that it was created for, or the child never showed it"
        } else if expected.awaits_result && !self.owner.awaits_result_of(meta) {
            self.delete_altered(meta).await?;
            "the finalizer that keeps its result"
        } else if expected.revision.is_some_and(lacks) {
            "the label of its revision"
        } else {
            return Ok(());
        };
        let action = &new.action;
        let message = format!(
            "cannot {action}: admission changed {altered}; check the mutating webhooks and policies"
        );
        Err(Error::new("AlteredByAdmission", message))
    }
}
