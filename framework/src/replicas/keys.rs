//! The keys that `keep_each` keeps a child for.

use std::{
    any::{Any, type_name},
    collections::HashSet,
    sync::Arc,
};

use super::naming::Naming;
use crate::{Child, Error, api::object::Name, plan::KeySet};

/// As many Pods as Kubernetes supports in a whole cluster.
const MAX_KEYS: usize = 150_000;

/// The identities that [`keep_each`](crate::Children::keep_each) keeps one child of view `V` for, in
/// order, and how each child shows which it has. There may be 150,000.
///
/// A child that shows no key is not counted. If it was made for one, it is removed once the rollout is complete.
#[must_use]
#[derive(derive_more::Debug)]
#[debug("Keys")]
pub struct Keys<V> {
    source: Source<V>,
    tolerated: HashSet<Name>,
}

enum Source<V> {
    Listed(Arc<KeySet>, Naming<V>),
    Invalid(Error),
    Template(Box<KeysOfTemplate<V>>),
}

type KeysOfTemplate<V> = dyn Fn(&dyn Any) -> Result<Keys<V>, Error> + Send + Sync;

/// The keys for one template.
pub(super) struct KeyList<V> {
    pub wanted: Arc<KeySet>,
    pub tolerated: HashSet<Name>,
    pub naming: Naming<V>,
}

impl<V> Keys<V> {
    /// `count` numbers from `first` on. The child of ordinal 3 is named `OWNER-3`.
    ///
    /// Declare the view with [`claims_ordinals`](crate::Controller::claims_ordinals), so that no
    /// object with another name is adopted.
    pub fn ordinals(first: impl TryInto<u32>, count: impl TryInto<usize>) -> Self {
        let range = first.try_into().ok().zip(count.try_into().ok());
        let (first, count) = range.unwrap_or_default();
        let numbers = (u64::from(first)..).take(count).map(|it| it.to_string());
        let mut keys = Self::new(numbers, Naming::Ordinal);
        if range.is_none() {
            keys.source = Source::Invalid(negative_count());
        }
        keys
    }

    /// The child of each key is named `OWNER-KEY`. Since a name can be held only once, there can be no surge.
    ///
    /// Any other child whose name begins so has an unwanted key, and is removed. That includes an orphan
    /// which the owner's selector has adopted.
    pub fn named(keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self::new(keys, Naming::Suffix)
    }

    /// Each child has a generated name, and carries its key as the value of `label`.
    pub fn labelled(label: impl Into<String>, keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self::new(keys, Naming::Label(label.into()))
    }

    /// Each child has a generated name, and `read` tells its key, as
    /// [`PodView::target_node`](crate::PodView::target_node) does. Give each child its key in
    /// [`adapt`](super::Replicas::adapt). While a child does not fit the view, nothing is done.
    pub fn read_by(
        read: impl Fn(&Child<V>) -> Option<&str> + Send + Sync + 'static,
        keys: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        Self::new(keys, Naming::Read(Arc::new(read)))
    }

    /// For keys that follow from the template, as a daemon's nodes do. `T` is the type that
    /// [`Revision::of`](super::Revision::of) is given.
    ///
    /// `keys` is asked about the template that is in force. So while a new one is refused, whether by the
    /// API server or by an error from `keys`, the stored one's keys keep their children and get lost ones back.
    pub fn of_template<T: 'static>(
        keys: impl Fn(&T) -> Result<Self, Error> + Send + Sync + 'static,
    ) -> Self {
        let typed = move |template: &dyn Any| {
            keys(template.downcast_ref().ok_or_else(|| {
                let message = format!("the revision's template is no {}", type_name::<T>());
                Error::invalid("InvalidKeys", message)
            })?)
        };
        Self {
            source: Source::Template(Box::new(typed)),
            tolerated: HashSet::new(),
        }
    }

    /// Adds keys that get no new child, but keep the one that they have, such as nodes that have been
    /// tainted `NoSchedule`. A rollout removes their outdated children last.
    ///
    /// A create that got no answer while its key was still wanted may be sent again, if it holds up a
    /// surge. The extra child is then removed.
    pub fn tolerating(mut self, keys: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let keys = keys.into_iter().map(|it| it.as_ref().into());
        self.tolerated.extend(keys);
        self
    }

    fn new(keys: impl IntoIterator<Item: AsRef<str>>, naming: Naming<V>) -> Self {
        let keys = keys.into_iter().take(MAX_KEYS + 1);
        let wanted: Vec<Name> = keys.map(|it| it.as_ref().into()).collect();
        let source = if wanted.len() > MAX_KEYS {
            let message = format!("more than {MAX_KEYS} children are wanted, which is the limit");
            Source::Invalid(Error::invalid("InvalidCount", message))
        } else {
            Source::Listed(Arc::new(wanted.into_iter().collect()), naming)
        };
        Self {
            source,
            tolerated: HashSet::new(),
        }
    }

    pub(super) fn follow_the_template(&self) -> bool {
        matches!(self.source, Source::Template(_))
    }

    pub(super) fn list_for(&self, template: &dyn Any) -> Result<KeyList<V>, Error> {
        let mut list = match &self.source {
            Source::Listed(wanted, naming) => KeyList {
                wanted: wanted.clone(),
                tolerated: HashSet::new(),
                naming: naming.clone(),
            },
            Source::Invalid(error) => return Err(error.clone()),
            Source::Template(keys) => keys(template)?.list_for(template)?,
        };
        list.tolerated.extend(self.tolerated.iter().cloned());
        Ok(list)
    }
}

pub(crate) fn negative_count() -> Error {
    Error::invalid("InvalidCount", "the count must not be negative")
}
