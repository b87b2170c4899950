//! An owner with its selector, and what it decides about one object. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::{
    Child, Error, Meta, Selector, State, View,
    api::object::{Edit, Key, plain_number},
};

/// How often one write is decided afresh and sent again at once after a conflict.
pub(crate) const CONFLICT_RETRIES: usize = 8;

/// The label of a dependent. Its value names the controller that keeps the object.
pub(crate) const MANAGED_BY: &str = "workload-sdk/managed-by";

/// The annotation of a child that holds its owner's selector and filter, as they were when it became a child.
/// It tells a child that someone has relabelled from one whose selector has been edited.
pub(crate) const SELECTED_BY: &str = "workload-sdk/selected-by";
/// The label of children that are of a kind whose other objects are better left out of the cache.
pub(crate) const CHILD: &str = "workload-sdk/child";

/// Selects the children that have been given the label [`CHILD`].
pub(crate) fn labelled_children() -> Selector {
    Selector::equals(CHILD, "true").unwrap_or_else(|_| Selector::everything())
}

/// What an owner does about one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// It is the owner's child and stays so.
    Keep,
    /// It matches and has no controller: take it.
    Adopt,
    /// It is the owner's child and no longer matches: let it go, and leave it running.
    Release,
    /// It is not the owner's business.
    Ignore,
}

/// An owner together with the selector that it claims children by.
///
/// ```
/// use workload_sdk::k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// use workload_sdk::{Error, kube::Client, ownership::Claimant};
///
/// async fn count(client: &Client, set: &ReplicaSet, pods: &[Pod]) -> Result<usize, Error> {
///     let claimant = Claimant::new(set, "tier=frontend".parse()?)?;
///     Ok(claimant.claim(client, pods).await.into_result()?.len())
/// }
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Claimant {
    /// The owner's name, in the namespace of the children. That differs from the owner's own only
    /// for a cluster-scoped owner, which has one claimant for each namespace.
    pub(crate) key: Key,
    pub(crate) reference: OwnerReference,
    pub(crate) deleting: bool,
    /// Whether it is being deleted with `--cascade=orphan`.
    pub(crate) is_orphaning: bool,
    /// Without one, children are owned by UID alone and never adopted or released.
    pub(crate) selector: Option<Selector>,
    /// A child that matches one of these is kept too, but no orphan is adopted for that.
    pub(crate) former_selectors: Vec<Selector>,
    /// Whether a child must also be named as the owner, a dash and a number.
    pub(crate) ordinals_only: bool,
    /// The labels without which a child is not in the cache.
    pub(crate) cached_labels: Option<Selector>,
    /// Dependents are no children, even if they are of the same kind. Only this claimant sees them.
    pub(crate) is_for_dependents: bool,
    /// Keeps each child until its result has been counted, if the controller counts results.
    pub(crate) result_finalizer: Option<Arc<str>>,
    /// The URL path of the owner's kind in its namespace.
    pub(crate) collection: String,
}

impl Claimant {
    /// Fails for an owner that was never stored, and for an empty selector, which would take
    /// every orphan in the namespace.
    pub fn new<O>(owner: &O, selector: Selector) -> Result<Self, Error>
    where
        O: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        if owner.meta().namespace.is_none() {
            return Err(never_stored());
        }
        Self::with(owner, Some(selector))
    }

    pub(crate) fn with<O>(owner: &O, selector: Option<Selector>) -> Result<Self, Error>
    where
        O: Resource<DynamicType = ()>,
    {
        let reference = owner.controller_owner_ref(&()).ok_or_else(never_stored)?;
        let namespace = owner.meta().namespace.as_deref();
        if selector.as_ref().is_some_and(Selector::is_everything) {
            let message = "the selector is empty and would claim everything; add a requirement";
            return Err(Error::invalid("InvalidSelector", message));
        }
        let deleting = owner.meta().deletion_timestamp.is_some();
        Ok(Self {
            key: Key::new(namespace.unwrap_or_default(), &reference.name),
            // Without this, foreground deletion would not wait for the children.
            reference: OwnerReference {
                block_owner_deletion: Some(true),
                ..reference
            },
            deleting,
            is_orphaning: deleting && owner.finalizers().iter().any(|name| name == "orphan"),
            selector,
            former_selectors: Vec::new(),
            ordinals_only: false,
            cached_labels: None,
            is_for_dependents: false,
            result_finalizer: None,
            collection: O::url_path(&(), namespace),
        })
    }

    /// The controller reference to put on a new child.
    pub fn reference(&self) -> &OwnerReference {
        &self.reference
    }

    /// Decides without I/O. A child that is not [active](State::Active) is never adopted or
    /// released, and neither is any child of an owner that is being deleted.
    pub fn decide<V: View>(&self, object: &Child<V>) -> Decision {
        self.decide_on(object.identity(), object.state())
    }

    pub(crate) fn decide_on(&self, meta: &Meta, state: State) -> Decision {
        let is_dependent = meta.label(MANAGED_BY).is_some();
        if meta.key.namespace != self.key.namespace || (is_dependent && !self.is_for_dependents) {
            return Decision::Ignore;
        }
        // Nothing would tell us what becomes of a child outside the cache's filter, so it is let go.
        let matches = if meta.hidden {
            Some(false)
        } else {
            self.selector
                .as_ref()
                .map(|_| self.selects(meta) || self.selected_earlier(meta))
        };
        // A finished object with an ordinal's name is in the way, and only its owner may remove it.
        let holds_a_name = self.ordinals_only && !meta.is_deleting();
        let transferable = (state == State::Active || holds_a_name) && !self.deleting;
        match (
            meta.controller()
                .map(|controller| controller.uid == self.uid()),
            matches,
        ) {
            (Some(true), Some(true) | None) => Decision::Keep,
            (Some(true), Some(false)) if transferable => Decision::Release,
            // Its result is still to be counted, or cannot be any more.
            (Some(true), Some(false)) if self.awaits_result_of(meta) && !meta.hidden => {
                Decision::Keep
            }
            (Some(true), Some(false)) if self.awaits_result_of(meta) => Decision::Release,
            (None, Some(true)) if transferable => Decision::Adopt,
            _ => Decision::Ignore,
        }
    }

    /// Whether this child would have to be released if it left the cache's filter.
    pub(crate) fn must_follow(&self, child: &Meta) -> bool {
        !child.is_deleting() || self.awaits_result_of(child)
    }

    pub(crate) fn awaits_result_of(&self, child: &Meta) -> bool {
        self.result_finalizer
            .as_ref()
            .is_some_and(|name| child.has_finalizer(name))
    }

    /// Whether this child of `run_to` has ended and been counted. Most of a large job's children have.
    pub(crate) fn has_counted(&self, child: &Meta, state: State) -> bool {
        state.has_ended() && !self.awaits_result_of(child)
    }

    pub(crate) fn keeps(&self, meta: &Meta) -> bool {
        self.decide_on(meta, State::Active) == Decision::Keep
    }

    /// Whether there is a selector, and `object` matches it.
    pub(crate) fn selects(&self, object: &Meta) -> bool {
        self.selector.is_some()
            && self.admits_labels(object.labels())
            && (!self.ordinals_only || self.ordinal_of(object.name()).is_some())
    }

    fn selected_earlier(&self, object: &Meta) -> bool {
        let mut former = self.former_selectors.iter();
        former.any(|selector| selector.matches(object.labels()))
            && object.is_controlled_by(self.uid())
    }

    /// All that a new child's labels must match, if that is anything.
    pub(crate) fn whole_selector(&self) -> Option<Selector> {
        let both = self.selector.iter().chain(&self.cached_labels);
        both.cloned().reduce(|all, selector| all.and(&selector))
    }

    /// Whether new children get the label [`CHILD`].
    pub(crate) fn labels_its_children(&self) -> bool {
        self.selector.is_none()
            && self
                .cached_labels
                .as_ref()
                .is_some_and(|it| *it == labelled_children())
    }

    /// Adds the annotation [`SELECTED_BY`] to `edit`.
    pub(crate) fn with_selector_noted(&self, edit: Edit) -> Edit {
        match self.whole_selector() {
            Some(selector) => {
                edit.with_metadata("annotations", json!({ SELECTED_BY: selector.to_string() }))
            }
            None => edit,
        }
    }

    /// What follows the owner's name and a dash.
    pub(crate) fn suffix_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(&*self.key.name)?.strip_prefix('-')
    }

    /// Likewise, if that is a number as it is usually written.
    pub(crate) fn ordinal_of<'a>(&self, name: &'a str) -> Option<&'a str> {
        self.suffix_of(name)
            .filter(|text| plain_number::<u64>(text).is_some())
    }

    /// Whether a child with these labels would be kept.
    pub(crate) fn admits_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        let mut selectors = self.selector.iter().chain(&self.cached_labels);
        selectors.all(|it| it.matches(labels))
    }

    /// Whether `object` matches and is controlled by an earlier owner of the same name and kind.
    pub(crate) fn may_inherit(&self, object: &Meta) -> bool {
        let ours = &self.reference;
        let is_namesake = |it: &OwnerReference| it.name == ours.name && it.kind == ours.kind;
        object.controller().is_some_and(is_namesake) && self.selects(object)
    }

    /// Whether `object` is this owner's child, or could become that without any change of its own
    /// labels. It errs on the side of yes.
    pub(crate) fn is_concerned_with(&self, object: &Meta) -> bool {
        object.key.namespace == self.key.namespace
            && match object.controller() {
                Some(controller) => controller.name == self.reference.name,
                None => self.selects(object),
            }
    }

    pub(crate) fn adopt_edit(&self, object: &Meta) -> Edit {
        let edit = self.with_selector_noted(self.references_edit(object, Some(&self.reference)));
        match self
            .result_finalizer
            .as_deref()
            .filter(|name| !object.has_finalizer(name))
        {
            Some(name) => edit.with_metadata(
                "finalizers",
                json!([object.finalizers(), &[name.to_owned()]].concat()),
            ),
            None => edit,
        }
    }

    pub(crate) fn release_edit(&self, child: &Meta) -> Edit {
        let edit = self
            .references_edit(child, None)
            .with_metadata("annotations", json!({ SELECTED_BY: null }));
        match self
            .result_finalizer
            .as_deref()
            .filter(|name| child.has_finalizer(name))
        {
            Some(name) => edit.without_finalizer(child, name),
            None => edit,
        }
    }

    /// Replaces the whole list, because custom resources take no strategic patch. The version
    /// precondition is what keeps other owners' references safe.
    fn references_edit(&self, object: &Meta, ours: Option<&OwnerReference>) -> Edit {
        let others = object.owners().iter().filter(|it| it.uid != self.uid());
        let all: Vec<_> = others.chain(ours).collect();
        Edit::metadata("ownerReferences", json!((!all.is_empty()).then_some(all)))
    }

    pub(crate) fn uid(&self) -> &str {
        &self.reference.uid
    }
}

fn never_stored() -> Error {
    let message = "the owner has no name, namespace or UID; read it from the API server";
    Error::invalid("InvalidOwner", message)
}
