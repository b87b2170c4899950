//! Adopting or releasing one object: the live check of the owner, and the retry after a conflict.

use kube::{Client, api::GetParams};
use serde_json::json;
use tokio::sync::OnceCell;

use super::{
    concurrency::{REQUESTS_AT_ONCE, concurrently},
    handle::Writer,
    records::Intent,
    send::send_unrecorded,
    write::Write,
};
use crate::{
    Error, Meta, View,
    api::object::{Decoder, Edit, Encoded, Entry, noun},
    client::{ApiError, Attempt, Objects, fetch},
    ownership::{CONFLICT_RETRIES, Claimant, Decision},
};

/// Few, so that scaling does not wait long behind them.
const RENEWALS_PER_PASS: usize = 50;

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

impl<V: View> Writer<V> {
    /// Has each object that the owner controls name it by its present version. The garbage collector looks an owner up by the
    /// version in the reference, and would never collect the object once that has been dropped. A failure holds nothing up.
    pub async fn renew_references(&self) {
        let (owner, version) = (&self.owner, &self.owner.reference().api_version);
        let is_outdated = |object: &&Meta| {
            object.controller().is_some_and(|reference| {
                reference.uid == owner.uid() && reference.api_version != *version
            }) && !object.is_deleting()
        };
        let outdated: Vec<Meta> = self.in_store(|store| {
            store
                .controlled_by(&owner.key)
                .map(Entry::meta)
                .filter(is_outdated)
                .cloned()
                .collect()
        });
        let mut due = outdated.into_iter().filter(|object| {
            self.ensure_not_paused(&object.uid, Intent::Patch.verb())
                .is_ok()
        });
        let batch = Vec::from_iter(due.by_ref().take(RENEWALS_PER_PASS));
        if due.next().is_some() {
            self.pass.continue_later();
        }

        let renew = |object: Meta| async move {
            let mut references = Vec::clone(&object.owners);
            for reference in references
                .iter_mut()
                .filter(|reference| reference.uid == owner.uid())
            {
                reference.api_version.clone_from(version);
            }
            let edit = Edit::metadata("ownerReferences", json!(references));
            match self
                .send(Write::Patch {
                    target: &object,
                    intent: Intent::Patch,
                    edit,
                })
                .await
            {
                Ok(Attempt::Applied(_)) => {}
                Ok(Attempt::Conflict(_)) => self.pass.continue_later(),
                Err(error) => self.pass.warn(&error),
            }
        };
        concurrently(REQUESTS_AT_ONCE, batch, renew).await;
    }
}
