//! The kinds of write: what each sends, and how its failure reads.

use super::records::{Intent, NAMESPACE_TERMINATING, Reservation};
use crate::{
    Error, Meta, View,
    api::object::{Edit, Entry, Key, Name, noun},
    client::{ApiError, Attempt, Objects},
    ownership::Claimant,
};

pub(crate) const FAILED_CREATE: &str = "FailedCreate";

/// A write to an existing `target` holds only for that very version. A removal names the `rule` that chose it.
pub(crate) enum Write<'a> {
    Create(&'a NewObject, Vec<u8>),
    /// A server-side apply that fails if the object exists.
    CreateByApply(&'a NewObject, Edit),
    Patch {
        target: &'a Meta,
        intent: Intent,
        edit: Edit,
    },
    Delete {
        target: &'a Meta,
        rule: &'static str,
    },
    Evict {
        target: &'a Meta,
        rule: &'static str,
        /// Is told the server's answer, before the Pod is read to see what came of it.
        answered: &'a (dyn Fn(&Result<(), ApiError>) + Sync),
    },
}

/// What a write is recorded as.
#[derive(Clone, Copy)]
pub(super) enum Aim<'a> {
    New(&'a NewObject),
    Existing(&'a Meta, Intent),
}

impl<'a> Write<'a> {
    pub(super) fn aim(&self) -> Aim<'a> {
        match *self {
            Self::Create(new, _) | Self::CreateByApply(new, _) => Aim::New(new),
            Self::Patch { target, intent, .. } => Aim::Existing(target, intent),
            Self::Delete { target, rule } => Aim::Existing(target, Intent::Delete(rule)),
            Self::Evict { target, rule, .. } => Aim::Existing(target, Intent::Evict(rule)),
        }
    }

    pub(super) async fn transmit<V: View>(
        self,
        objects: &Objects<V>,
    ) -> Result<Attempt<V>, ApiError> {
        match self {
            Self::Create(new, body) => {
                let answer = objects.create(&new.key, body).await;
                new.read_outcome(answer, objects).await
            }
            Self::CreateByApply(new, edit) => {
                let answer = objects.create_by_apply(&new.key, edit).await;
                new.read_outcome(answer, objects).await
            }
            Self::Patch { target, edit, .. } => objects.patch(target, edit).await,
            Self::Delete { target, .. } => objects.delete(target).await,
            Self::Evict {
                target, answered, ..
            } => {
                let answer = objects.evict(target, false).await;
                answered(&answer);
                objects.read_outcome(target, answer).await
            }
        }
    }
}

impl Aim<'_> {
    pub fn key(&self) -> &Key {
        match self {
            Self::New(new) => &new.key,
            Self::Existing(target, _) => &target.key,
        }
    }

    pub fn failure<V: View>(self, error: ApiError) -> Error {
        match self {
            Self::New(new) => new.api_error(error),
            Self::Existing(target, intent) => {
                let action = format!("{} {} {}", intent.verb(), noun::<V>(), target.name());
                error.into_error(intent.reason(), &action)
            }
        }
    }

    /// Fails for an adoption or a release that was accepted and had no effect. Calling that done would have
    /// the next pass send the same patch, without a pause.
    pub fn ensure_effect<V: View>(
        self,
        owner: &Claimant,
        attempt: &Attempt<V>,
    ) -> Result<(), Error> {
        if let Self::Existing(target, intent @ (Intent::Adopt | Intent::Release)) = self
            && let Attempt::Applied(Some(after)) = attempt
            && after.meta().is_controlled_by(owner.uid()) != (intent == Intent::Adopt)
        {
            let verb = intent.verb();
            let noun = noun::<V>();
            let name = target.name();
            let message = format!("cannot {verb} {noun} {name}: admission undid the change");
            return Err(Error::new(intent.reason(), message));
        }
        Ok(())
    }
}

/// An object that is to be created. Its errors show a generated name as its prefix and a star, so that the
/// same failure gives the same condition.
pub(crate) struct NewObject {
    pub(super) key: Key,
    pub reservation: Reservation,
    /// What the name was generated from, unless the author chose the name.
    pub(super) prefix: Option<String>,
    /// Such as `create pod web-*`.
    pub action: String,
}

impl NewObject {
    pub fn new<V: View>(owner: &Claimant, reservation: Reservation, prefix: Option<&str>) -> Self {
        let mut new = Self {
            key: owner.key.sibling(reservation.name().clone()),
            reservation,
            prefix: prefix.map(str::to_owned),
            action: String::new(),
        };
        new.action = format!("create {} {}", noun::<V>(), new.shown_name());
        new
    }

    /// An object of exactly this name.
    pub fn named<V: View>(owner: &Claimant, name: &Name) -> Self {
        Self::new::<V>(owner, Reservation::of_name(name), None)
    }

    /// The reservation's draft under its name. Fails if the owner would not keep such a child.
    pub fn body(&self, owner: &Claimant) -> Result<Vec<u8>, Error> {
        let reservation = &self.reservation;
        let draft = reservation.draft().filter(|draft| {
            owner.admits_labels(draft.labels()) && reservation.serves(reservation.purpose())
        });
        let draft = draft.ok_or_else(|| match (&owner.selector, &owner.cached_labels) {
            (_, None) => self.error("its labels do not match the selector"),
            (None, Some(_)) => self.error("it does not pass the cache's filter"),
            _ => self.error("its labels do not match the selector and the cache's filter"),
        })?;
        Ok(draft.body(&self.key.name, self.prefix.as_deref()))
    }

    pub fn error(&self, cause: &str) -> Error {
        Error::new(FAILED_CREATE, format!("cannot {}: {cause}", self.action))
    }

    pub fn api_error(&self, error: ApiError) -> Error {
        let reason = if error.has_cause(NAMESPACE_TERMINATING) {
            NAMESPACE_TERMINATING
        } else {
            FAILED_CREATE
        };
        let error = error.masking(&self.key.name, &self.shown_name());
        error.into_error(reason, &self.action)
    }

    fn shown_name(&self) -> String {
        match &self.prefix {
            Some(prefix) => format!("{prefix}*"),
            None => self.key.name.to_string(),
        }
    }

    /// A conflict comes with what holds the name, which is often the child of an earlier, unconfirmed create.
    async fn read_outcome<V: View>(
        &self,
        answer: Result<Entry<V>, ApiError>,
        objects: &Objects<V>,
    ) -> Result<Attempt<V>, ApiError> {
        match answer {
            Ok(created) => Ok(Attempt::Applied(Some(created))),
            Err(error) if error.code() == Some(409) => match objects.get(&self.key).await {
                // A webhook can answer 409 too.
                Ok(None) if !error.has_reason("AlreadyExists") => Err(error),
                Ok(holder) => Ok(Attempt::Conflict(holder)),
                Err(unread) => Err(ApiError::NoAnswer(unread.to_string())),
            },
            Err(error) => Err(error),
        }
    }
}

pub(crate) fn changed<V: View>(object: &Meta) -> Error {
    let noun = noun::<V>();
    let name = object.name();
    Error::conflict(format!("{noun} {name} has changed since it was read"))
}
