//! Which revision one call works towards. That is the spec's, unless it cannot be had. The owner then
//! goes on as a built-in kind does whose edit was refused: it heals and scales on the revision in force.

use kube::Resource;
use serde::Serialize;

use super::builder::Rollout;
use crate::{
    Error, State, View,
    children::{Blueprint, PerKey, check_admission},
    revisions::{Chosen, History, Lookup},
};

pub(super) struct Target<K> {
    /// `None` if nothing has been stored yet and nothing may be, or if nothing is to be done in this pass.
    pub revision: Option<Chosen<K>>,
    /// The ID of the spec's revision, whether or not that is stored.
    pub update_id: Option<String>,
    /// Why the spec's revision is not rolled out, unless that is only a pause.
    pub obstacle: Option<Error>,
}

impl<K> Target<K> {
    pub fn none(obstacle: Error) -> Self {
        Self {
            revision: None,
            update_id: None,
            obstacle: Some(obstacle),
        }
    }

    /// Whether `revision` is the spec's.
    pub fn is_the_specs(&self) -> bool {
        let id = self.revision.as_ref().map(|revision| &revision.id);
        id.is_some() && id == self.update_id.as_ref()
    }
}

impl<O, V: View, By> Rollout<'_, O, V, By>
where
    O: Resource<DynamicType = ()> + Send + Sync,
    V::Resource: Serialize,
{
    /// `objection` is what is already known to be wrong with the spec's template.
    pub(super) async fn choose_target(
        &self,
        history: &History<O>,
        objection: Option<Error>,
    ) -> Target<V::Resource> {
        let in_force = history.in_force();
        let stored = |id: Option<&str>| history.get(id?, &self.revision);
        let lookup = match history.look_up(&self.revision, self.children).await {
            Ok(lookup) => lookup,
            Err(error) => {
                return Target {
                    revision: stored(in_force.as_deref()),
                    ..Target::none(error)
                };
            }
        };
        let id = lookup.revision.id.clone();
        let target = |revision, obstacle| Target {
            revision,
            update_id: Some(id.clone()),
            obstacle,
        };
        if objection.is_some() || self.settings.paused || self.children.owner_is_deleting() {
            return Target {
                obstacle: objection,
                ..self.held(lookup, stored(in_force.as_deref()))
            };
        }
        let Err(error) = self
            .put_in_force(history, &lookup, in_force.as_deref())
            .await
        else {
            return target(Some(lookup.revision), None);
        };
        // The revision in force is left only for a clear refusal that would leave the owner with nothing,
        // and then for one that is known to work.
        let (_, shares) = history.shares().unwrap_or_default();
        let is_left = error.is_refusal() && shares.revisions().all(|other| other == id);
        let fallback = match in_force {
            Some(in_force) if in_force != id || !is_left => Some(in_force),
            _ => {
                let newest_first = history.list().into_iter().rev().map(|other| other.id);
                let mut others = history.current().into_iter().chain(newest_first);
                others.find(|other| *other != id)
            }
        };
        let revision = stored(fallback.as_deref()).or_else(|| stored(Some(&id)));
        target(revision, Some(error))
    }

    /// The target while no revision may be stored.
    fn held(
        &self,
        lookup: Lookup<V::Resource>,
        in_force: Option<Chosen<V::Resource>>,
    ) -> Target<V::Resource> {
        // An author pauses while an input cannot be read, which is no sign that it has changed.
        let lacks_inputs = !lookup.is_stored() && !self.revision.has_inputs();
        let unchanged = in_force
            .as_ref()
            .filter(|it| lacks_inputs && lookup.has_the_template_of(it));
        let update_id = Some(unchanged.unwrap_or(&lookup.revision).id.clone());
        // An owner that is scaled up from nothing has no reason to start on an earlier revision.
        let starts_afresh = lookup.is_stored() && self.children.count() == 0;
        Target {
            revision: if starts_afresh {
                Some(lookup.revision)
            } else {
                in_force
            },
            update_id,
            obstacle: None,
        }
    }

    /// Asks the API server about the revision's children, and stores the revision if they are admitted.
    async fn put_in_force(
        &self,
        history: &History<O>,
        lookup: &Lookup<V::Resource>,
        in_force: Option<&str>,
    ) -> Result<(), Error> {
        // With nothing to fall back on, it is stored in any case, so that scaling can go on.
        if in_force.is_none() {
            history.put_in_force(lookup).await?;
        }
        let id = &lookup.revision.id;
        if self.is_in_doubt(history, id, in_force) {
            let key = self.keyed.as_ref().and_then(|keyed| keyed.wanted.last());
            let blueprint = self.blueprint(&lookup.revision);
            check_admission(
                self.children,
                &blueprint,
                key.zip(self.policy.naming.as_ref()),
            )
            .await?;
            history.remembered(|memory| memory.admitted = Some(id.clone()));
        }
        if in_force.is_some() {
            history.put_in_force(lookup).await?;
        }
        Ok(())
    }

    /// Whether something could be lost to this revision, and nothing shows that its children are admitted.
    fn is_in_doubt(&self, history: &History<O>, id: &str, in_force: Option<&str>) -> bool {
        let has_no_key = self.keyed.as_ref().is_some_and(|it| it.wanted.is_empty());
        if has_no_key || history.remembered(|memory| memory.admitted.as_deref() == Some(id)) {
            return false;
        }
        if in_force.is_some_and(|in_force| in_force != id) {
            return true;
        }
        let entries = self.children.entries();
        let mut active = entries
            .iter()
            .filter(|it| self.policy.state(it) == State::Active);
        let has_active = active.clone().next().is_some();
        let label = &self.settings.revision_label;
        let has_own = active.any(|it| it.meta().labels().get(label).is_some_and(|it| it == id));
        let has_worked = history.current().as_deref() == Some(id);
        !has_own && (has_active || (history.list().len() > 1 && !has_worked))
    }

    pub(super) fn blueprint<'r>(
        &'r self,
        revision: &'r Chosen<V::Resource>,
    ) -> Blueprint<'r, V::Resource> {
        let per_key = self.keyed.as_ref().map(|_| &self.per_key as &dyn PerKey<_>);
        blueprint(
            revision,
            self.owner_name(),
            &self.settings.revision_label,
            per_key,
        )
    }

    pub(super) fn owner_name(&self) -> &str {
        &self.children.claimant.key.name
    }
}

pub(super) fn blueprint<'r, K: Resource<DynamicType = ()> + Serialize>(
    revision: &'r Chosen<K>,
    owner_name: &str,
    label: &str,
    per_key: Option<&'r dyn PerKey<K>>,
) -> Blueprint<'r, K> {
    let template = revision.template.as_template();
    let prefix = match per_key {
        Some(_) => format!("{owner_name}-"),
        None => format!("{owner_name}-{}-", revision.id),
    };
    Blueprint::new(template.with_label(label, &revision.id), prefix).with_keys(per_key)
}
