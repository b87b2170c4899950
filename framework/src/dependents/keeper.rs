//! Brings one object in line with its declaration.
//!
//! Defaults and webhooks make an object differ from what was sent, so the two are never compared. The
//! digests of the last request and of its result are remembered, and nothing is sent while both hold.
//! Every apply has a precondition, so one that commits late cannot overwrite anything newer, and the
//! watch then shows it as drift.

use kube::Resource;
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::{
    declared::Declared,
    refusal::{IF_IMMUTABLE, is_invalid},
    view::{Applied, MADE_FROM},
};
use crate::{
    Children, Error,
    api::object::{Digest, Edit, Entry, Key, Style, digest_of, noun},
    children::{Wording, confirm_owner_alive},
    client::Attempt,
    informer::Source,
    ownership::{CONFLICT_RETRIES, MANAGED_BY},
    tracking::{Intent, LastApplied, Purpose, Reservation, write_pause},
};

const FAILED: &str = "FailedApply";
/// The two pauses of a dependent: after a failure, and after a repair.
const RETRY: &str = "retry";
const REPAIR: &str = "repair";

type Found<K> = Entry<Applied<K>>;

pub(super) struct Keeper<'a, K> {
    objects: &'a Children<(), Applied<K>>,
    declared: &'a Declared,
    key: Key,
    edit: Edit,
    request: Digest,
    /// The name of the keeping controller.
    manager: &'a str,
    /// The value of [`MADE_FROM`], if the object may be replaced.
    declaration: Option<String>,
    last_applied: Option<LastApplied>,
}

impl<'a, K: Resource<DynamicType = ()> + Send + Sync + 'static> Keeper<'a, K> {
    pub fn new(
        objects: &'a Children<(), Applied<K>>,
        declared: &'a Declared,
        mut body: Map<String, Value>,
        manager: &'a str,
    ) -> Self {
        let request = digest_of(body.clone().into());
        let in_hex = || request[..8].iter().map(|it| format!("{it:02x}")).collect();
        let declaration = declared.replaces.then(in_hex);
        if let Some(declaration) = &declaration {
            body["metadata"]["annotations"][MADE_FROM] = json!(declaration);
        }
        let last_applied = objects.tracked(|state| state.last_applied.get(&declared.name).copied());
        Self {
            objects,
            declared,
            key: objects.claimant.key.sibling(declared.name.clone()),
            request,
            edit: Edit {
                body,
                subresource: None,
                style: Style::Apply(manager.into()),
            },
            manager,
            declaration,
            last_applied: last_applied.flatten(),
        }
    }

    pub async fn keep(self) -> Result<(), Error> {
        if !self.cached().is_some_and(|it| self.is_settled(&it)) {
            self.write_unless_paused().await?;
        }
        // It was pruned and is wanted again, but that delete got no answer and may still commit.
        if self
            .objects
            .tracked(|it| it.unconfirmed.is_removal(&self.key.name))
            == Some(true)
            && let Some(object) = self.cached()
        {
            self.objects.cancel_removal(object.meta()).await?;
        }
        Ok(())
    }

    async fn write_unless_paused(&self) -> Result<(), Error> {
        if let Some(error) = self.paused(RETRY) {
            return Err(error);
        }
        // Another controller may undo each repair at once, so repairs that follow each other slow down.
        let is_repair = self
            .last_applied
            .is_some_and(|it| it.request == self.request);
        if is_repair && self.paused(REPAIR).is_some() {
            return Ok(());
        }
        let mut result = self.converge().await;
        if K::kind(&()) == "Secret" {
            // The API server's message may quote the data, and more people can read an event than a Secret.
            result = result.map_err(|error| error.without_quotes());
        }
        let (pause_key, now) = (|name| (self.key.name.clone(), name), Instant::now());
        let retry_at = self.objects.tracked(|state| {
            let pauses = &mut state.write_pauses;
            match &result {
                Ok(()) => pauses.end(&pause_key(RETRY)),
                Err(error) if error.is_conflict() => {}
                Err(error) => {
                    return Some(pauses.start(pause_key(RETRY), error.clone(), now, write_pause));
                }
            }
            if is_repair && result.is_ok() {
                pauses.start(
                    pause_key(REPAIR),
                    Error::conflict("just repaired"),
                    now,
                    write_pause,
                );
            }
            None
        });
        if let Some(Some(retry_at)) = retry_at
            && !result.as_ref().is_err_and(Error::is_terminal)
        {
            self.objects.wake_at(retry_at);
        }
        result
    }

    /// What has caused this pause, if it is in force. The owner is then woken at its end.
    fn paused(&self, name: &'static str) -> Option<Error> {
        let key = (self.key.name.clone(), name);
        let pause = self
            .objects
            .tracked(|it| it.write_pauses.get(&key, Instant::now()));
        let (until, cause) = pause??;
        self.objects.wake_at(until);
        Some(cause)
    }

    async fn converge(&self) -> Result<(), Error> {
        let mut found = self.cached();
        let retry = (self.key.name.clone(), RETRY);
        let has_failed = self.objects.tracked(|it| it.write_pauses.is_recent(&retry)) == Some(true);
        if found.is_none() && (self.last_applied.is_some() || has_failed) {
            // The cache holds neither a stranger nor an object of ours that has lost its label.
            found = self.read_live().await?;
        }
        for _ in 0..CONFLICT_RETRIES {
            let attempt = match found {
                Some(object) if self.is_settled(&object) => return Ok(()),
                Some(object) => self.update(&object).await?,
                None => self.create().await?,
            };
            found = match attempt {
                Attempt::Applied(Some(result)) => return self.accept(&result),
                Attempt::Applied(now) | Attempt::Conflict(now) => now,
            };
        }
        Err(Error::conflict(format!(
            "{} keeps changing",
            self.described()
        )))
    }

    async fn create(&self) -> Result<Attempt<Applied<K>>, Error> {
        let (objects, name) = (self.objects, &self.key.name);
        objects.pass.ensure_caches_valid()?;
        // The garbage collector may have taken it, after a deletion of the owner that we have yet to see.
        if self.last_applied.is_some() {
            self.ensure_owner_alive().await?;
        }
        let cache = &objects.kind.cache;
        let ticket = cache.with(|store, owners| {
            let reservation = Reservation::new(name.clone(), Purpose::Named(name.clone()));
            if let Some(state) = owners.get_mut(&objects.claimant) {
                state.sending_create(reservation, Instant::now());
            }
            store.ticket(&self.key)
        });
        let refusal = match cache
            .objects()
            .create_by_apply(&self.key, self.edit.clone())
            .await
        {
            Ok(created) => {
                cache.reply(
                    &ticket,
                    objects.claimant.uid(),
                    Some(created.clone()),
                    Source::Creation,
                    |owners| {
                        if let Some(state) = owners.get_mut(&objects.claimant) {
                            state.wake_after_create(&self.key);
                        }
                    },
                )?;
                return Ok(Attempt::Applied(Some(created)));
            }
            Err(refusal) => refusal,
        };
        let error = Wording::new::<Applied<K>>(name, None).api_error(refusal.clone());
        if !refusal.may_have_committed() {
            objects.tracked(|state| state.create_rejected(name, &error));
        }
        match refusal.code() {
            Some(409) => {
                // A webhook can answer 409 too, so only a holder of the name makes this a conflict.
                let holder = self.read_live().await?.ok_or(error)?;
                objects.tracked(|state| state.unreserve(name));
                Ok(Attempt::Conflict(Some(holder)))
            }
            _ if is_invalid(&error) => Err(error.for_good("")),
            _ => Err(error),
        }
    }

    async fn update(&self, found: &Found<K>) -> Result<Attempt<Applied<K>>, Error> {
        let object = found.meta();
        let is_ours = object.is_controlled_by(self.objects.claimant.uid());
        let keeper = object.labels().get(MANAGED_BY);
        let is_taken = |by: &str| {
            Error::new(
                "NameTaken",
                format!("{} {by}, and is left alone", self.described()),
            )
        };
        match (object.controller(), keeper.filter(|it| *it != self.manager)) {
            _ if object.is_deleting() => {
                return Err(Error::new(
                    FAILED,
                    format!("waiting for the old {} to go", self.described()),
                ));
            }
            (Some(other), _) if !is_ours => {
                return Err(is_taken(&format!(
                    "belongs to {} {}",
                    other.kind, other.name
                )));
            }
            (Some(_), Some(other)) if !self.declared.adopts => {
                return Err(is_taken(&format!("is kept by {other}")));
            }
            (None, _) if !self.declared.adopts => {
                return Err(is_taken("exists and has no controller"));
            }
            (None, _) => self.ensure_owner_alive().await?,
            (Some(_), _) => {}
        }
        match self
            .objects
            .write(object, Intent::Apply, Some(self.edit.clone()))
            .await
        {
            Err(error) if is_invalid(&error) && is_ours => self.replace(found, &error).await,
            Err(error) if is_invalid(&error) => Err(error.for_good(IF_IMMUTABLE)),
            attempt => attempt,
        }
    }

    /// Deletes an object that cannot be updated, if that is allowed and would help.
    async fn replace(
        &self,
        found: &Found<K>,
        refusal: &Error,
    ) -> Result<Attempt<Applied<K>>, Error> {
        // If it was made from this very declaration, then admission has changed it, and would again.
        let made_from = found.child().and_then(|it| it.made_from.as_ref());
        if self
            .declaration
            .as_ref()
            .is_none_or(|it| Some(it) == made_from)
        {
            return Err(refusal.for_good(IF_IMMUTABLE));
        }
        if !self.is_valid_as_new().await? {
            return Err(refusal
                .for_good("; it is not replaced, because a dry run refused the new object too"));
        }
        if !self.objects.pass.is_current() {
            return Err(Error::conflict("the owner has changed"));
        }
        let survivor =
            (self.objects).delete_while(found.meta(), Intent::Delete("immutable"), |_| false);
        Ok(Attempt::Conflict(survivor.await?.or_else(|| self.cached())))
    }

    async fn is_valid_as_new(&self) -> Result<bool, Error> {
        let body = serde_json::to_vec(&self.edit.body).map_err(Error::other)?;
        let asked = self
            .objects
            .kind
            .cache
            .objects()
            .is_valid_as_new(&self.key, body)
            .await;
        asked.map_err(|error| error.into_error(FAILED, &format!("replace {}", self.described())))
    }

    fn accept(&self, result: &Found<K>) -> Result<(), Error> {
        let is_intact = self.objects.claimant.keeps(result.meta());
        let Some(result) = result.child().filter(|_| is_intact) else {
            let message = format!(
                "admission took the controller reference or the label {} off {}; check the mutating webhooks and policies",
                MANAGED_BY,
                self.described()
            );
            return Err(Error::new("AlteredByAdmission", message));
        };
        let applied = LastApplied {
            request: self.request,
            result: result.digest,
        };
        (self.objects).tracked(|state| state.last_applied.insert(self.key.name.clone(), applied));
        Ok(())
    }

    fn is_settled(&self, object: &Found<K>) -> bool {
        let now = object.child().map(|it| LastApplied {
            request: self.request,
            result: it.digest,
        });
        now.is_some() && now == self.last_applied
    }

    fn cached(&self) -> Option<Found<K>> {
        (self.objects.kind.cache).with(|store, _| store.get(&self.key).cloned())
    }

    async fn read_live(&self) -> Result<Option<Found<K>>, Error> {
        self.objects.read_live(&self.key.name, FAILED).await
    }

    async fn ensure_owner_alive(&self) -> Result<(), Error> {
        let client = self.objects.kind.cache.objects().client();
        confirm_owner_alive(client, &self.objects.claimant, FAILED).await
    }

    /// Such as `service web`.
    fn described(&self) -> String {
        format!("{} {}", noun::<Applied<K>>(), self.key.name)
    }
}
