//! Adopting or releasing one object: the live check of the owner, and the retry after a conflict.

use kube::{Client, api::GetParams};
use tokio::sync::OnceCell;

use super::write::words_for;
use crate::{
    Error, Meta, View,
    api::object::{Decoder, Edit, Encoded, Entry, noun},
    client::{ApiError, Attempt, fetch},
    ownership::{CONFLICT_RETRIES, Claimant, Decision},
    tracking::Intent,
};

/// Fails with a conflict if the API server no longer has this very owner, or is deleting it.
pub(crate) async fn confirm_owner_alive(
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

/// How a claim sends its patches.
pub(super) trait Patcher<V>: Sync {
    fn send_patch(
        &self,
        target: &Meta,
        intent: Intent,
        edit: Edit,
    ) -> impl Future<Output = Result<Attempt<V>, Error>> + Send;

    /// Told how each adoption or release ended whose patch was accepted.
    fn finished(&self, _target: &Meta, _intent: Intent, _outcome: Result<(), &Error>) {}
}

/// The adoptions and releases of one claim.
pub(super) struct Transfers<'a> {
    owner: &'a Claimant,
    client: &'a Client,
    /// The garbage collector deletes a child whose owner is gone, so the owner is read live before
    /// the first adoption.
    owner_check: OnceCell<Result<(), Error>>,
}

impl<'a> Transfers<'a> {
    pub fn new(owner: &'a Claimant, client: &'a Client) -> Self {
        Self {
            owner,
            client,
            owner_check: OnceCell::new(),
        }
    }

    /// Adopts or releases `entry` if it needs that, deciding afresh after each conflict.
    /// Returns the object as it then is.
    pub async fn settle<V: View>(
        &self,
        mut entry: Entry<V>,
        patcher: &impl Patcher<V>,
    ) -> Result<Option<Entry<V>>, Error> {
        let described = format!("{} {}", noun::<V>(), entry.meta().name());
        let decide = |entry: &Entry<V>| self.owner.decide_on(entry.meta(), entry.state());
        for _ in 0..CONFLICT_RETRIES {
            let (decision, target) = (decide(&entry), entry.meta());
            let (intent, edit) = match decision {
                Decision::Adopt => {
                    let check = || confirm_owner_alive(self.client, self.owner, "FailedAdopt");
                    self.owner_check.get_or_init(check).await.clone()?;
                    (Intent::Adopt, self.owner.adopt_edit(target))
                }
                Decision::Release => (Intent::Release, self.owner.release_edit(target)),
                Decision::Keep | Decision::Ignore => return Ok(Some(entry)),
            };
            match patcher.send_patch(target, intent, edit).await? {
                // Calling this done would have the next pass send the same patch, without a pause.
                Attempt::Applied(Some(after)) if decide(&after) == decision => {
                    let (reason, verb) = words_for(intent);
                    let message = format!("cannot {verb} {described}: admission undid the change");
                    let error = Error::new(reason, message);
                    patcher.finished(target, intent, Err(&error));
                    return Err(error);
                }
                Attempt::Applied(after) => {
                    patcher.finished(target, intent, Ok(()));
                    return Ok(after);
                }
                Attempt::Conflict(None) => return Ok(None),
                Attempt::Conflict(Some(live)) => entry = live,
            }
        }
        let message = format!("{described} keeps changing while it is being claimed");
        Err(Error::conflict(message))
    }
}
