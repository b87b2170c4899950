//! How the children of one revision are named and made.

use std::{
    any::Any,
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use k8s_openapi::{
    api::core::v1::{Pod, PodReadinessGate},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::ResourceExt;
use serde::Serialize;

use super::{
    call::Call,
    call::groups_need_fixed_names,
    group::{FORMING, GROUP, INCARNATION, MEMBER, SIZE},
    naming::Naming,
};
use crate::{
    Error, Selector, View,
    api::object::{Name, in_place::GATE, is_configuration, noun, spreading},
    children::{Recipe, Template, making},
    ownership::LONGEST_PREFIX,
    ownership::{Draft, derive_name, generate_name},
    plan::MAX_PER_CALL,
    writer::{NewObject, Purpose, Reservation},
};

pub(super) struct Blueprint<'a, V: View> {
    call: &'a Call<'a, V>,
    template: Template<'a, V::Resource>,
    /// The label by which a rollout tells each child's revision, and this revision's ID.
    pub label: Option<(String, String)>,
    prefix: String,
    /// Without keys, a fixed template is built and serialised only once, when the first child needs it.
    fixed: OnceLock<Arc<Draft>>,
}

impl<'a, V: View<Resource: Serialize>> Blueprint<'a, V> {
    pub fn new(
        call: &'a Call<'a, V>,
        template: Template<'a, V::Resource>,
        revision: Option<&str>,
    ) -> Self {
        let owner = &call.claim.writer.owner.key.name;
        Self {
            call,
            template,
            label: revision.map(|id| (call.revision_label.clone(), id.to_owned())),
            prefix: match revision.filter(|_| call.naming.is_none()) {
                Some(id) => format!("{owner}-{id}-"),
                None => format!("{owner}-"),
            },
            fixed: OnceLock::new(),
        }
    }

    /// A name that no earlier create has used.
    pub fn fresh_name(&self, purpose: Purpose) -> Reservation {
        Reservation::new(generate_name(&self.prefix), purpose)
    }

    /// The name that is reserved for `key`, or else a new one. `chosen` are the names that this batch
    /// has given to other keys.
    ///
    /// A generated name follows from the key. So even a create that an earlier process has left in
    /// flight most likely has the same name, and only one of the two commits.
    pub fn name_for_key(&self, key: &Name, chosen: &[&Name]) -> Reservation {
        let writer = &self.call.claim.writer;
        let listing = self.call.claim.listing();
        let purpose = Purpose::Key(key.clone());
        let reserved = &listing.writes.reserved;
        if let Some(reserved) = reserved.iter().find(|name| name.serves(&purpose)) {
            return reserved.clone();
        }
        if self.fixes_names() {
            return Reservation::new(format!("{}{key}", self.prefix).into(), purpose);
        }
        let mut attempt = 0;
        loop {
            let name = derive_name(
                &self.prefix_for(Some(key)),
                &format!("{} {attempt} {key}", writer.owner.uid()),
            );
            let is_reserved = reserved.iter().any(|other| *other.name() == name);
            if !is_reserved && !chosen.contains(&&name) && writer.cached(&name).is_none() {
                return Reservation::new(name, purpose);
            }
            attempt += 1;
        }
    }

    fn fixes_names(&self) -> bool {
        self.call.keyed().is_some_and(|keyed| keyed.fixes_names)
    }

    /// The child that has the reservation's name and body.
    pub fn object(&self, reservation: Reservation) -> NewObject {
        let prefix = self.prefix_for(reservation.purpose().key());
        NewObject::new::<V>(
            &self.call.claim.writer.owner,
            reservation,
            Some(&*prefix).filter(|_| !self.fixes_names()),
        )
    }

    /// An index is a part of a generated name, however long the owner's name is.
    fn prefix_for(&self, key: Option<&Name>) -> Cow<'_, str> {
        let Some(index) = key.filter(|_| matches!(self.call.naming, Some(Naming::Index))) else {
            return (&self.prefix).into();
        };
        let owner = &self.call.claim.writer.owner.key.name;
        let room = LONGEST_PREFIX.saturating_sub(index.len() + "--".len());
        format!(
            "{}-{index}-",
            owner[..owner.floor_char_boundary(room)].trim_end_matches('.')
        )
        .into()
    }

    /// Each member of the group of `key`, in order and with its body. A group that `is_new` has none of them yet.
    pub fn members(
        &self,
        key: &Name,
        incarnation: &str,
        is_new: bool,
    ) -> Result<Vec<Reservation>, Error> {
        let Recipe::Members(make) = &self.template.recipe else {
            return Err(groups_need_fixed_names());
        };
        let name = format!("{}{key}", self.prefix);
        let members = make(&name, key);
        let size = members.len();
        if !(1..=MAX_PER_CALL).contains(&size) {
            return Err(Error::invalid(
                "InvalidCount",
                format!("a group needs 1 to {MAX_PER_CALL} members, and not {size}"),
            ));
        }
        let reserve = |(number, member): (usize, V::Resource)| {
            let labels = [
                (GROUP, key.to_string()),
                (MEMBER, number.to_string()),
                (SIZE, size.to_string()),
                (INCARNATION, incarnation.into()),
            ];
            let forming = (is_new && number == 0 && size > 1).then(|| (FORMING, "true".into()));
            let labels = labels
                .into_iter()
                .chain(forming)
                .map(|(label, value)| (label.to_owned(), value));
            let draft = Draft::labelled(
                &self.gated(self.finish(member, Some(key))),
                &self.call.claim.writer.owner,
                labels,
            )?;
            Ok(
                Reservation::new(format!("{name}-{number}").into(), Purpose::Key(key.clone()))
                    .with_draft(draft),
            )
        };
        members.into_iter().enumerate().map(reserve).collect()
    }

    /// The child of `key` as the author's template gives it. `None` if making it could have side effects.
    pub fn fixed_child(&self, key: Option<&str>) -> Option<V::Resource> {
        Some(self.finish(self.template.fixed_child()?, key))
    }

    /// The child of `key`, or each member of its group, as [`fixed_child`](Self::fixed_child) gives one.
    pub fn fixed_children(&self, key: Option<&str>) -> Option<Vec<V::Resource>> {
        let group = key.map(|key| (format!("{}{key}", self.prefix), key));
        let children = self.template.samples(group.as_ref())?.into_iter();
        Some(children.map(|child| self.finish(child, key)).collect())
    }

    /// The revision's ID.
    pub fn id(&self) -> Option<&str> {
        self.label.as_ref().map(|(_, id)| &**id)
    }

    /// Gives a Pod the means to have its traffic withdrawn, if it may be updated in place later.
    fn gated(&self, mut child: V::Resource) -> V::Resource {
        let may_restart = self.call.strategy.updates_in_place()
            && self.call.retire.is_none()
            && !V::METADATA_ONLY;
        if let Some(pod) = (&mut child as &mut dyn Any).downcast_mut::<Pod>()
            && let Some(spec) = pod.spec.as_mut().filter(|_| may_restart)
        {
            spec.readiness_gates
                .get_or_insert_default()
                .push(PodReadinessGate {
                    condition_type: GATE.into(),
                });
        }
        child
    }

    fn finish(&self, mut child: V::Resource, key: Option<&str>) -> V::Resource {
        if let Some(key) = key {
            for adapt in &self.call.per_key.adapters {
                adapt(key, &mut child);
            }
            if let Some(Naming::Label(label)) = &self.call.naming {
                child.labels_mut().insert(label.clone(), key.into());
            }
        }
        if let Some(finalizer) = self
            .call
            .claim
            .writer
            .owner
            .result_finalizer
            .as_ref()
            .filter(|_| self.call.over.is_some())
        {
            child.finalizers_mut().push(finalizer.to_string());
        }
        if let Some((label, id)) = self.label.clone() {
            child.labels_mut().insert(label, id);
        }
        child
    }

    /// This is no part of the template, so no child is replaced for having or lacking it.
    fn spread(&self, mut child: V::Resource) -> V::Resource {
        if let Some(pod) = (&mut child as &mut dyn Any).downcast_mut::<Pod>()
            && let Some((spec, siblings)) = pod.spec.as_mut().zip(self.spread_among())
        {
            spreading::add_to(spec, siblings);
        }
        child
    }

    /// As under a Deployment, each revision of a pool is spread by itself. `None` for keys with generated
    /// names, which usually stand for places, and for work, which the scheduler does not spread either.
    fn spread_among(&self) -> Option<LabelSelector> {
        let mut siblings = self
            .call
            .claim
            .writer
            .owner
            .selector
            .as_ref()?
            .and(&self.call.group);
        match (&self.call.naming, &self.label) {
            _ if self.call.over.is_some() => return None,
            (None, Some((label, id))) => {
                siblings = siblings.and(&Selector::equals(label, id).ok()?)
            }
            (Some(naming), _) if !naming.fixes_names() => return None,
            _ => {}
        }
        LabelSelector::try_from(&siblings).ok()
    }

    /// Gives the reservation its body.
    pub async fn fill(&self, reservation: Reservation) -> Result<Reservation, Error> {
        let writer = &self.call.claim.writer;
        let key = reservation.purpose().key().cloned();
        let draft = |child| {
            Draft::new(
                &self.gated(self.spread(self.finish(child, key.as_deref()))),
                &writer.owner,
            )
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
            (Recipe::Members(_), _) => Err(groups_need_fixed_names()),
            (Recipe::Made(_), _) if self.can_reuse(&reservation) => Ok(reservation),
            (Recipe::Made(make), _) => {
                // If `make` fails half way, its next call must get the same name.
                writer.reserve(reservation.clone());
                let made = make.call(reservation.name().to_string());
                let made = if key.is_none() && !is_configuration::<V::Resource>() {
                    making(reservation.name().clone(), made).await
                } else {
                    made.await
                };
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
            let label = self.label.as_ref();
            label.is_none_or(|(key, value)| draft.labels().get(key) == Some(value))
        };
        reservation.has_reusable_draft() && reservation.draft().is_some_and(is_of_this_revision)
    }
}
