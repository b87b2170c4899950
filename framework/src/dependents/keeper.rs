//! Brings one object in line with its declaration.
//!
//! Defaults and webhooks make an object differ from what was sent, so the two are never compared. The
//! digests of the last request and of its result are remembered, and nothing is sent while both hold.
//! Every apply has a precondition, so one that commits late cannot overwrite anything newer, and the
//! watch then shows it as drift.

use std::collections::HashMap;

use kube::Resource;
use serde_json::{Map, Value, json};

use super::{
    clashes,
    declared::Declared,
    refusal::{IF_IMMUTABLE, clashing_lists, is_invalid, is_misfit},
    view::{Applied, MADE_FROM},
};
use crate::{
    Error, Meta,
    api::object::{Digest, Edit, Entry, Name, Style, digest_of, noun},
    client::{Attempt, dry_run},
    ownership::{CONFLICT_RETRIES, Claimant, MANAGED_BY},
    writer::{Intent, Memory, NewObject, Write, Writer, write_pause},
};

const FAILED: &str = "FailedApply";
/// The two pauses of a dependent: after a failure, and after a repair.
const RETRY: &str = "retry";
const REPAIR: &str = "repair";

/// The annotation by which a later owner of the same name knows an orphaned object for its own.
const MADE_FOR: &str = "workload-sdk/made-for";

/// It has the object's own name too, so that a copy under another name is a stranger.
fn made_for(owner: &Claimant, name: &str) -> String {
    format!("{}/{}/{name}", owner.reference().kind, owner.key.name)
}

type Found<K> = Entry<Applied<K>>;

/// One apply that succeeded. While both digests hold, another would change nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LastApplied {
    request: Digest,
    result: Digest,
}

/// The last apply of each dependent, by name.
#[derive(Default)]
pub(super) struct Applies(pub HashMap<Name, LastApplied>);

impl Memory for Applies {}

pub(super) struct Keeper<'a, K> {
    writer: &'a Writer<Applied<K>>,
    declared: &'a Declared,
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
        writer: &'a Writer<Applied<K>>,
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
        body["metadata"]["annotations"][MADE_FOR] = json!(made_for(&writer.owner, &declared.name));
        let last_applied = writer.remember(|Applies(last)| last.get(&declared.name).copied());
        Self {
            writer,
            declared,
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
        match self.cached() {
            Some(object) => self.writer.cancel_removal(object.meta()).await,
            None => Ok(()),
        }
    }

    async fn write_unless_paused(&self) -> Result<(), Error> {
        let writer = self.writer;
        let name = &self.declared.name;
        writer.ensure_not_paused(name, RETRY)?;
        // Another controller may undo each repair at once, so repairs that follow each other slow down.
        let is_repair = self
            .last_applied
            .is_some_and(|last| last.request == self.request);
        if is_repair && writer.ensure_not_paused(name, REPAIR).is_err() {
            return Ok(());
        }
        let Err(mut error) = self.converge().await else {
            writer.end_pause(name, RETRY);
            if is_repair {
                writer.pause(name, REPAIR, &Error::conflict("just repaired"), write_pause);
            }
            return Ok(());
        };
        if K::kind(&()) == "Secret" {
            // The API server's message may quote the data, and more people can read an event than a Secret.
            error = error.without_quotes();
        }
        if !error.is_conflict() {
            let until = writer.pause(name, RETRY, &error, write_pause);
            if !error.is_terminal() {
                writer.pass.wake_at(until);
            }
        }
        Err(error)
    }

    async fn converge(&self) -> Result<(), Error> {
        let mut found = self.cached();
        let has_failed = self.writer.was_paused(&self.declared.name, RETRY);
        if found.is_none() && (self.last_applied.is_some() || has_failed) {
            // The cache holds neither a stranger nor an object of ours that has lost its label.
            found = self.writer.read_live(&self.declared.name, FAILED).await?;
        }
        for _ in 0..=CONFLICT_RETRIES {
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
        // The garbage collector may have taken it, after a deletion of the owner that we have yet to see.
        if self.last_applied.is_some() {
            self.writer.confirm_owner_alive(FAILED).await?;
        }
        let new = NewObject::named::<Applied<K>>(&self.writer.owner, &self.declared.name);
        match self
            .writer
            .send(Write::CreateByApply(&new, self.edit.clone()))
            .await
        {
            Err(error) if is_invalid(&error) || is_misfit(&error) => Err(error.for_good("")),
            attempt => attempt,
        }
    }

    async fn update(&self, found: &Found<K>) -> Result<Attempt<Applied<K>>, Error> {
        let object = found.meta();
        let is_ours = object.is_controlled_by(self.writer.owner.uid());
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
            (None, _) if !self.declared.adopts && !self.was_made_for_a_namesake(object).await? => {
                return Err(is_taken("exists and has no controller"));
            }
            (None, _) => self.writer.confirm_owner_alive(FAILED).await?,
            (Some(_), _) => {}
        }
        match self.apply(object).await {
            Err(error) if is_misfit(&error) => Err(error.for_good("")),
            Err(error) if is_invalid(&error) && is_ours => {
                match self.remove_clashes(object, &error).await? {
                    Some(Attempt::Applied(Some(repaired))) => self.apply(repaired.meta()).await,
                    Some(conflict) => Ok(conflict),
                    None => self.replace(found, &error).await,
                }
            }
            Err(error) if is_invalid(&error) => Err(error.for_good(IF_IMMUTABLE)),
            attempt => attempt,
        }
    }

    async fn apply(&self, target: &Meta) -> Result<Attempt<Applied<K>>, Error> {
        let edit = self.edit.clone();
        self.writer
            .send(Write::Patch {
                target,
                intent: Intent::Apply,
                edit,
            })
            .await
    }

    /// `None` if the `refusal` is not about a clash that can be removed.
    async fn remove_clashes(
        &self,
        object: &Meta,
        refusal: &Error,
    ) -> Result<Option<Attempt<Applied<K>>>, Error> {
        let lists = clashing_lists(refusal);
        if lists.is_empty() {
            return Ok(None);
        }
        // The object is about to look as it was last applied, but only another apply makes its items ours again.
        self.writer
            .remember(|Applies(last)| last.remove(&self.declared.name));
        clashes::remove(self.writer, object, &self.edit.body, &lists, self.manager).await
    }

    /// Whether this controller has made the object for an owner of this name, as before a `--cascade=orphan`.
    async fn was_made_for_a_namesake(&self, object: &Meta) -> Result<bool, Error> {
        if object
            .labels()
            .get(MANAGED_BY)
            .is_none_or(|it| it != self.manager)
        {
            return Ok(false);
        }
        let live = self.writer.read_json(object.name()).await;
        let live =
            live.map_err(|error| error.into_error(FAILED, &format!("read {}", self.described())))?;
        let metadata = &live["metadata"];
        Ok(match metadata["annotations"][MADE_FOR].as_str() {
            Some(noted) => noted == made_for(&self.writer.owner, object.name()),
            // Format 2 has no such annotation, so the object may have been made for any owner.
            None if holds_data::<K>() => false,
            None => {
                let mut managers = metadata["managedFields"].as_array().into_iter().flatten();
                managers.any(|it| it["manager"] == self.manager && it["operation"] == "Apply")
            }
        })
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
        if holds_data::<K>() {
            return Err(refusal.for_good("; it is not replaced, because its data would be lost"));
        }
        if !self.is_valid_as_new().await? {
            return Err(refusal
                .for_good("; it is not replaced, because a dry run refused the new object too"));
        }
        self.writer.pass.ensure_current()?;
        let survivor = self
            .writer
            .remove(found.meta(), Intent::Delete("immutable"), |_| false);
        Ok(Attempt::Conflict(survivor.await?.or_else(|| self.cached())))
    }

    async fn is_valid_as_new(&self) -> Result<bool, Error> {
        let body = serde_json::to_vec(&self.edit.body).map_err(Error::other)?;
        match dry_run::<K>(self.writer.client(), &self.writer.owner.key.namespace, body).await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some(422) => Ok(false),
            Err(error) => Err(error.into_error(FAILED, &format!("replace {}", self.described()))),
        }
    }

    fn accept(&self, result: &Found<K>) -> Result<(), Error> {
        let is_intact = self.writer.owner.keeps(result.meta());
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
        self.writer
            .remember(|Applies(last)| last.insert(self.declared.name.clone(), applied));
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
        self.writer.cached(&self.declared.name)
    }

    /// Such as `service web`.
    fn described(&self) -> String {
        format!("{} {}", noun::<Applied<K>>(), self.declared.name)
    }
}

/// Whether deleting an object of this kind loses more than its declaration can bring back.
pub(super) fn holds_data<K: Resource<DynamicType = ()>>() -> bool {
    let kinds = [
        "CustomResourceDefinition",
        "Namespace",
        "PersistentVolume",
        "PersistentVolumeClaim",
    ];
    kinds.contains(&&*K::kind(&()))
}
