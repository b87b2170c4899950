//! Gives each reserved name of one scaling its body, from the author's template.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use kube::{Resource, ResourceExt};
use serde::Serialize;

use super::{
    handle::Children,
    template::{Recipe, Template},
};
use crate::{Error, View, api::object::noun, ownership::Draft, tracking::Reservation};

/// What sets one key's child apart from the others.
pub(crate) trait PerKey<K>: Sync {
    /// Called before each create for `key`.
    fn prepare<'a>(&'a self, key: &'a str) -> BoxFuture<'a, Result<(), Error>>;
    fn adapt(&self, key: &str, child: &mut K);
}

/// How the children of one revision are made and named.
pub(crate) struct Blueprint<'a, K> {
    template: Template<'a, K>,
    pub(super) name_prefix: String,
    per_key: Option<&'a dyn PerKey<K>>,
    /// Without keys, a fixed template is built and serialised only once, when the first child needs it.
    fixed: OnceLock<Arc<Draft>>,
}

impl<'a, K: Resource<DynamicType = ()> + Serialize> Blueprint<'a, K> {
    pub fn new(template: Template<'a, K>, name_prefix: String) -> Self {
        Self {
            template,
            name_prefix,
            per_key: None,
            fixed: OnceLock::new(),
        }
    }

    pub fn with_keys(mut self, per_key: Option<&'a dyn PerKey<K>>) -> Self {
        self.per_key = per_key;
        self
    }

    /// The label by which a rollout tells each child's revision.
    pub(super) fn label(&self) -> Option<&(String, String)> {
        self.template.label.as_ref()
    }

    /// The child of `key` as the author's template gives it. `None` if making it could have side effects.
    pub(super) fn fixed_child(&self, key: Option<&str>) -> Option<K> {
        Some(self.finish(self.template.fixed_child()?, key))
    }

    fn finish(&self, mut child: K, key: Option<&str>) -> K {
        if let Some((key, per_key)) = key.zip(self.per_key) {
            per_key.adapt(key, &mut child);
        }
        if let Some((key, value)) = self.template.label.clone() {
            child.labels_mut().insert(key, value);
        }
        child
    }

    /// Prepares for the create of a child, and gives the reservation its body.
    pub(super) async fn fill<O, V: View>(
        &self,
        reservation: Reservation,
        children: &Children<O, V>,
    ) -> Result<Reservation, Error> {
        if let Some((key, per_key)) = reservation.purpose().key().zip(self.per_key) {
            per_key.prepare(key).await?;
        }
        self.draft(reservation, children).await
    }

    /// Gives the reservation its body.
    pub(super) async fn draft<O, V: View>(
        &self,
        reservation: Reservation,
        children: &Children<O, V>,
    ) -> Result<Reservation, Error> {
        let key = reservation.purpose().key().cloned();
        let draft = |object: K| {
            let object = self.finish(object, key.as_deref());
            children.check_namespace(&object, self.label().is_some())?;
            Draft::new(&object, &children.claimant)
        };
        match (&self.template.recipe, self.fixed.get()) {
            (Recipe::Fixed(build), _) if key.is_some() => {
                Ok(reservation.with_draft(draft(build())?))
            }
            (Recipe::Fixed(_), Some(draft)) => Ok(reservation.with_draft(draft.clone())),
            (Recipe::Fixed(build), None) => {
                let draft = draft(build())?;
                Ok(reservation.with_draft(self.fixed.get_or_init(|| draft).clone()))
            }
            (Recipe::Made(_), _) if self.can_reuse(&reservation) => Ok(reservation),
            (Recipe::Made(make), _) => {
                // If `make` fails half way, its next call must get the same name.
                children.tracked(|state| state.reserve(reservation.clone()));
                let made = make.make(reservation.name().to_string()).await;
                let made = made.map_err(|error| {
                    let prefix = format!("cannot make {}: ", noun::<V>());
                    Error::caused("FailedCreate", &prefix, error)
                })?;
                Ok(reservation.with_reusable_draft(draft(made)?))
            }
        }
    }

    /// What `make` made for this name is sent again, unless it was made for another revision.
    fn can_reuse(&self, reservation: &Reservation) -> bool {
        let is_of_this_revision = |draft: &Draft| {
            self.label()
                .is_none_or(|(key, value)| draft.labels().get(key) == Some(value))
        };
        reservation.has_reusable_draft() && reservation.draft().is_some_and(is_of_this_revision)
    }
}
