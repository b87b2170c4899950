//! Creating one child under a reserved name.

use kube::Resource;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    handle::{Children, reconcile_ended},
    naming::Naming,
};
use crate::{
    Child, Error, Meta, View,
    api::object::{Entry, Name, noun},
    client::ApiError,
    informer::Source,
    ownership::{Draft, generate_name},
    tracking::{NAMESPACE_TERMINATING, Purpose, Reservation},
};

pub(super) const FAILED_CREATE: &str = "FailedCreate";

/// What admission must leave as it is in a new child, besides what makes it one of the set.
pub(super) struct Expected<'a, V> {
    /// The label of its revision, and that label's value.
    pub revision: Option<&'a (String, String)>,
    /// How it shows the key that it was created for.
    pub naming: Option<&'a Naming<V>>,
}

impl<O, V: View> Children<O, V>
where
    V::Resource: Serialize,
{
    /// Creates one child, under the owner's control and in the namespace of the claim. An object that names
    /// another namespace is moved, with a warning. After [`claim_in`](crate::Context::claim_in), it is
    /// refused.
    ///
    /// Without `metadata.name`, the name is generated from `metadata.generateName` or the owner's
    /// name. With it, the call is idempotent: a child of that name is returned as it is. After a
    /// failure, further calls fail without a request until a growing pause has passed.
    ///
    /// A generated name whose create got no answer is used for the next call. If that create did
    /// commit, the next call returns its child in place of making another.
    pub async fn create(&self, object: &V::Resource) -> Result<Child<V>, Error> {
        if self.claimant.deleting {
            return Err(Error::invalid(FAILED_CREATE, "the owner is being deleted"));
        }
        self.check_namespace(object, false)?;
        let (purpose, prefix) = match object.meta().name.as_deref() {
            Some(name) => match self.get(name).filter(|child| !child.is_deleting()) {
                Some(child) => return Ok(child),
                None => (Purpose::Named(name.into()), None),
            },
            None => {
                self.ensure_nothing_to_adopt().await?;
                let given = object.meta().generate_name.clone();
                (Purpose::Direct, given.or_else(|| Some(self.name_prefix())))
            }
        };
        let active = self.count();
        self.creates_allowed(&purpose, active, &*self.classify)?;
        self.ensure_owner_alive().await?;

        let draft = Draft::new(object, &self.claimant)?;
        let reservation = self.take_name(&purpose, prefix.as_deref());
        let reservation = reservation.for_purpose(purpose.clone()).with_draft(draft);
        let expected = Expected {
            revision: None,
            naming: None,
        };
        let created = self
            .send_create(reservation.clone(), prefix.as_deref(), expected)
            .await;
        self.refresh_one(reservation.name());
        let entry = created.inspect_err(|error| {
            self.create_failed(&purpose, active, error);
            if !error.is_conflict() {
                self.edit_listing(|listing| listing.reserved.insert(0, reservation));
            }
        })?;
        self.creates_succeeded(&purpose);
        match entry {
            Entry::Decoded(child) => Ok(child),
            Entry::Undecodable(broken) => Err(Error::other(broken.1.clone())),
        }
    }
}

impl<O, V: View> Children<O, V> {
    pub(super) fn name_prefix(&self) -> String {
        format!("{}-", self.claimant.key.name)
    }

    /// Looks at the namespace that a new child names, if any. `refuse` rules out the warning.
    pub(super) fn check_namespace(&self, child: &impl Resource, refuse: bool) -> Result<(), Error> {
        let (named, ours) = (
            child.meta().namespace.as_deref(),
            &*self.claimant.key.namespace,
        );
        let Some(other) = named.filter(|it| !it.is_empty() && *it != ours) else {
            return Ok(());
        };
        let cause = format!(
            "a new {} names the namespace {other:?}, and not {ours:?}",
            noun::<V>()
        );
        if refuse || self.claimant.refuses_other_namespace {
            return Err(Error::invalid("InvalidNamespace", cause));
        }
        let warning = Error::new(
            "NamespaceOverwritten",
            format!("{cause}, where it is created"),
        );
        tracing::warn!("{warning}");
        self.pass.warn(&warning);
        Ok(())
    }

    /// A name that was reserved when the children were counted, or else a new one.
    fn take_name(&self, purpose: &Purpose, prefix: Option<&str>) -> Reservation {
        let reserved = self.edit_listing(|listing| {
            let at = listing.reserved.iter().position(|it| it.serves(purpose))?;
            Some(listing.reserved.remove(at))
        });
        reserved.unwrap_or_else(|| {
            let name = match purpose {
                Purpose::Named(name) => name.clone(),
                _ => generate_name(prefix.unwrap_or_default()),
            };
            Reservation::new(name, purpose.clone())
        })
    }

    /// Sends the reservation's draft. Its name stays reserved until something is seen to hold it.
    ///
    /// `prefix` is what the name was generated from, unless the author chose the name.
    pub(super) async fn send_create(
        &self,
        reservation: Reservation,
        prefix: Option<&str>,
        expected: Expected<'_, V>,
    ) -> Result<Entry<V>, Error> {
        self.pass.ensure_caches_valid()?;
        let (purpose, name) = (reservation.purpose().clone(), reservation.name().clone());
        let wording = Wording::new::<V>(&name, prefix);
        let draft = reservation.draft().filter(|draft| {
            self.claimant.admits_labels(draft.labels()) && reservation.serves(&purpose)
        });
        let draft = draft.ok_or_else(|| match self.claimant.cached_labels {
            None => wording.error("its labels do not match the selector"),
            Some(_) => wording.error("its labels do not match the selector and the cache's filter"),
        })?;
        let body = draft.body(&name, prefix).map_err(Error::other)?;

        let (cache, owner) = (&self.kind.cache, &self.claimant);
        let key = self.claimant.key.sibling(name.clone());
        let (holder, ticket) = cache.with(|store, owners| {
            // This is checked under the lock, so that the next pass either sees the reserved name
            // or has already caused this create to be refused.
            if prefix.is_some() && self.pass.ended().is_cancelled() {
                return Err(reconcile_ended());
            }
            let holder = store.get(&key).cloned();
            if let (None, Some(state)) = (&holder, owners.get_mut(owner)) {
                state.sending_create(reservation, Instant::now());
            }
            Ok((holder, store.ticket(&key)))
        })?;
        if holder.is_some() {
            return self.name_was_taken(holder, &wording);
        }

        match cache.objects().create(&key, body).await {
            Ok(entry) => {
                // The store tells the owner of a new child by itself, but not if a list has skipped
                // the child's whole life, or admission has taken our reference off it.
                let accepted = cache.reply(
                    &ticket,
                    owner.uid(),
                    Some(entry.clone()),
                    Source::Creation,
                    |owners| {
                        if let Some(state) = owners.get_mut(owner) {
                            state.child_appeared(entry.meta(), Source::Creation, Instant::now());
                            state.wake_after_create(&key);
                        }
                    },
                );
                accepted.inspect_err(|_| self.list_again_unless_known(entry.meta()))?;
                self.ensure_unaltered(entry, &purpose, expected, &wording)
                    .await
            }
            Err(error) if error.has_reason("AlreadyExists") => {
                let read = self
                    .kind
                    .read_live(owner.uid(), &key, FAILED_CREATE, &wording.action);
                self.name_was_taken(read.await?, &wording)
            }
            Err(error) => {
                let is_rejected = !error.may_have_committed();
                let error = wording.api_error(error);
                if is_rejected {
                    self.tracked(|state| state.create_rejected(&name, &error));
                }
                Err(error)
            }
        }
    }

    /// The cache has refused the reply to a create. Usually the name is still reserved, which keeps the count
    /// right. It is not if the client repeated the create after a 429, and the first copy's child has come and gone.
    fn list_again_unless_known(&self, created: &Meta) {
        let cache = &self.kind.cache;
        let is_known = cache.with(|store, owners| {
            let is_cached =
                (store.get(&created.key)).is_some_and(|it| it.meta().uid == created.uid);
            let state = owners.get_mut(&self.claimant);
            is_cached || state.is_none_or(|it| it.unconfirmed.is_create(created.name()))
        });
        if !is_known {
            cache.list_again();
        }
    }

    /// `holder` is what has the name now. It is often the child of an earlier, unconfirmed create.
    fn name_was_taken(
        &self,
        holder: Option<Entry<V>>,
        wording: &Wording,
    ) -> Result<Entry<V>, Error> {
        self.tracked(|state| state.unreserve(&wording.name));
        match holder.filter(|it| !it.meta().is_deleting()) {
            Some(ours) if self.claimant.keeps(ours.meta()) => Ok(ours),
            Some(_) if !wording.is_generated => {
                Err(wording.error("the name is taken by an object that is not this owner's child"))
            }
            _ => Err(Error::conflict(format!(
                "cannot {} yet: the name was taken",
                wording.action
            ))),
        }
    }

    /// A child that admission has put outside the set, or made outdated, would be replaced without end.
    async fn ensure_unaltered(
        &self,
        entry: Entry<V>,
        purpose: &Purpose,
        expected: Expected<'_, V>,
        wording: &Wording,
    ) -> Result<Entry<V>, Error> {
        let meta = entry.meta();
        let is_in_set = self.claimant.keeps(meta) && purpose.is_met_by(meta);
        let has_key = expected.naming.is_none_or(|naming| {
            naming.key_of(&self.claimant, &entry) == purpose.key().map(|key| &**key)
        });
        let has_revision =
            (expected.revision).is_none_or(|(key, value)| meta.labels().get(key) == Some(value));
        if is_in_set && has_key && has_revision {
            return Ok(entry);
        }
        if meta.hidden && meta.is_controlled_by(self.claimant.uid()) {
            self.delete_altered(meta.clone()).await?;
            return Err(
                wording.error("as the API server stores it, it does not pass the cache's filter")
            );
        }
        let changed = if is_in_set && has_key {
            "the label of its revision"
        } else if is_in_set {
            self.delete_altered(meta.clone()).await?;
            "the key that it was created for, or the child never showed it"
        } else if meta.is_controlled_by(self.claimant.uid()) {
            self.delete_altered(meta.clone()).await?;
            "a label that the selector reads"
        } else {
            "its controller reference"
        };
        let action = &wording.action;
        let message = format!(
            "cannot {action}: admission changed {changed}; check the mutating webhooks and policies"
        );
        Err(Error::new("AlteredByAdmission", message))
    }
}

/// How the errors of one create read. They show a generated name as its prefix and a star, so that
/// the same failure gives the same condition.
pub(crate) struct Wording {
    name: Name,
    is_generated: bool,
    shown_name: String,
    /// Such as `create pod web-*`.
    pub action: String,
}

impl Wording {
    pub fn new<V: View>(name: &Name, prefix: Option<&str>) -> Self {
        let shown_name = prefix.map_or_else(|| name.to_string(), |prefix| format!("{prefix}*"));
        Self {
            name: name.clone(),
            is_generated: prefix.is_some(),
            action: format!("create {} {shown_name}", noun::<V>()),
            shown_name,
        }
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
        let error = error.masking(&self.name, &self.shown_name);
        error.into_error(reason, &self.action)
    }
}
