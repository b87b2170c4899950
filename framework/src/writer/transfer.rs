//! Adopting or releasing one object: the live check of the owner, and the retry after a conflict.

use kube::{Client, api::GetParams};
use tokio::sync::OnceCell;

use super::{handle::Writer, records::Intent, send::send_unrecorded, write::Write};
use crate::{
    Error, View,
    api::object::{Decoder, Encoded, Entry, noun},
    client::{ApiError, Attempt, Objects, fetch},
    ownership::{CONFLICT_RETRIES, Claimant, Decision},
};

/// Fails with a conflict if the API server no longer has this very owner, or is deleting it.
pub(super) async fn confirm_owner_alive(
    client: &Client,
    owner: &Claimant,
    reason: &'static str,
) -> Result<(), Error> {
    let read = async {
        let collection = kube::core::Request::new(&owner.collection);
        let request = collection.get_metadata(&owner.key.name, &GetParams::default())?;
        let reply = fetch(client, request).await?;
        Ok::<_, ApiError>(Decoder::default().meta(&Encoded::json(&reply)?)?)
    };
    match read.await {
        Ok(live) if live.uid() == owner.uid() && !live.is_deleting() => Ok(()),
        Err(error) if !error.has_reason("NotFound") => {
            Err(error.into_error(reason, "confirm that the owner exists"))
        }
        _ => Err(Error::conflict(format!("{} is deleted", owner.key))),
    }
}

/// The adoptions and releases of one claim.
pub(crate) struct Transfers<'a, V> {
    owner: &'a Claimant,
    objects: &'a Objects<V>,
    /// `None` for a controller with a runtime of its own.
    writer: Option<&'a Writer<V>>,
    /// The garbage collector deletes a child whose owner is gone, so the owner is read live before
    /// the first adoption.
    owner_check: OnceCell<Result<(), Error>>,
}

impl<'a, V: View> Transfers<'a, V> {
    pub fn through(writer: &'a Writer<V>) -> Self {
        Self {
            writer: Some(writer),
            ..Self::unrecorded(&writer.owner, writer.kind.cache.objects())
        }
    }

    pub fn unrecorded(owner: &'a Claimant, objects: &'a Objects<V>) -> Self {
        Self {
            owner,
            objects,
            writer: None,
            owner_check: OnceCell::new(),
        }
    }

    /// Adopts or releases `entry` if it needs that, deciding afresh after each conflict.
    /// Returns the object as it then is.
    pub async fn settle(&self, mut entry: Entry<V>) -> Result<Option<Entry<V>>, Error> {
        let owner = self.owner;
        for _ in 0..=CONFLICT_RETRIES {
            let target = entry.meta();
            let (intent, edit) = match owner.decide_on(target, entry.state()) {
                Decision::Adopt => {
                    let check = || confirm_owner_alive(self.objects.client(), owner, "FailedAdopt");
                    self.owner_check.get_or_init(check).await.clone()?;
                    (Intent::Adopt, owner.adopt_edit(target))
                }
                Decision::Release => (Intent::Release, owner.release_edit(target)),
                Decision::Keep | Decision::Ignore => return Ok(Some(entry)),
            };
            let write = Write::Patch {
                target,
                intent,
                edit,
            };
            let attempt = match self.writer {
                Some(writer) => writer.send(write).await?,
                None => send_unrecorded(self.objects, owner, write).await?,
            };
            match attempt {
                Attempt::Conflict(Some(live)) => entry = live,
                Attempt::Applied(after) | Attempt::Conflict(after) => return Ok(after),
            }
        }
        let noun = noun::<V>();
        let name = entry.meta().name();
        Err(Error::conflict(format!(
            "{noun} {name} keeps changing while it is being claimed"
        )))
    }
}
