//! `keep_each`, and the options that only it has.

use std::any::TypeId;

use serde::Serialize;

use super::{
    builder::Rollout,
    keys::{KeyList, Keys},
};
use crate::{
    Children, DeletionRanker, Error, View,
    api::{object::noun, strategy::KeyedStrategy},
    children::{Companions, Naming, RetentionPolicy},
    plan::Keyed,
    revisions::Revision,
};

impl<O, V: View> Children<O, V> {
    /// Keeps one child of `revision` for each of the `keys`, and removes those of any other key. It is
    /// a [rollout](Self::roll_to) too, and has all of its options.
    ///
    /// Unless the strategy has a surge, a key gets a new child only once its last one is wholly gone.
    /// A child that has failed or succeeded is removed and replaced.
    pub fn keep_each<'a>(
        &'a mut self,
        keys: Keys<V>,
        revision: Revision<'a, V::Resource>,
    ) -> Rollout<'a, O, V, Keys<V>> {
        let mut rollout = Rollout::new(self, revision, None);
        rollout.keys = Some(keys);
        rollout
    }
}

impl<O, V: View, By> Rollout<'_, O, V, By> {
    /// Makes these the keys of the goal.
    pub(super) fn use_keys(&mut self, keys: KeyList<V>) -> Result<(), Error> {
        let fixes_names = keys.naming.fixes_names();
        if let Naming::Label(label) = &keys.naming {
            self.per_key.label = Some(label.clone());
        }
        self.policy.naming = Some(keys.naming);
        self.replicas = keys.wanted.len();
        self.keyed = Some(Keyed {
            wanted: keys.wanted,
            tolerated: keys.tolerated,
            ordered: self.per_key.ordered,
            fixes_names,
            ranked: self.policy.ranker.is_some(),
            spares_unwanted: false,
        });
        if fixes_names && self.children.kind.cache.objects().filter().has_fields() {
            let message = "children whose keys decide their names cannot have a field filter, because one \
                           that left it would keep its name";
            return Err(Error::invalid("InvalidFilter", message));
        }
        if fixes_names && self.settings.strategy.asks_for_surge() {
            let message = "maxSurge must be 0, because each child's name follows from its key";
            return Err(Error::invalid("InvalidStrategy", message));
        }
        Ok(())
    }
}

impl<'a, O, V: View> Rollout<'a, O, V, Keys<V>> {
    /// How children are replaced. By default, one at a time. A surge is a terminal error if the keys
    /// decide the children's names, since two cannot have the same.
    pub fn strategy(mut self, strategy: &KeyedStrategy) -> Self {
        self.settings.strategy = strategy.0.clone();
        self
    }

    /// Creates a child only once those of all earlier keys are available. Removes the children of
    /// unwanted keys one at a time, and only while all wanted ones are available. The longest of those keys
    /// goes first, and among equals the alphabetically last, which for ordinals is the highest.
    /// By default, keys do not wait for each other.
    pub fn ordered(mut self, ordered: bool) -> Self {
        self.per_key.ordered = ordered;
        self
    }

    /// Has `ranker` choose which available child is the next to be removed for its replacement. By
    /// default it is the last key's. A surge always begins with the last key.
    pub fn ranked_by(mut self, ranker: &'a impl DeletionRanker<O, V>) -> Self {
        self.policy.ranker = Some(ranker);
        self
    }

    /// Changes each new child to suit its key, after it has been made from its revision's template.
    /// What this does is no part of the revision, so changing it replaces no child.
    pub fn adapt(mut self, adapt: impl Fn(&str, &mut V::Resource) + Send + Sync + 'a) -> Self {
        self.per_key.adapters.push(Box::new(adapt));
        self
    }

    /// Has the named objects that `make` gives for a key exist before that key's child is created. They
    /// outlive the child, and `policy` says whether they outlive the key and the owner.
    ///
    /// The controller must [own](crate::Controller::owns) the view `W`. An object that exists already is
    /// used, and comes under `policy` too. Call this once for each kind.
    ///
    /// `make` is also called for an unwanted key that still has a child, and must give the same names as
    /// before. The companions of a key that has no child when it is dropped are always retained.
    pub fn companions<W: View<Resource: Serialize>>(
        mut self,
        policy: RetentionPolicy,
        make: impl Fn(&str) -> Vec<W::Resource> + Send + Sync + 'a,
    ) -> Self
    where
        O: Send + Sync,
    {
        let (kind, all) = (TypeId::of::<W::Resource>(), &mut self.per_key.companions);
        match Companions::<O, W>::of(self.children, policy, Box::new(make)) {
            // Each call would take the other's objects for left-overs.
            Ok(_) if all.iter().any(|(earlier, _)| *earlier == kind) => {
                let message = format!("give every companion {} in one call", noun::<W>());
                self.mistake = Some(Error::invalid("InvalidCompanions", message));
            }
            Ok(companions) => all.push((kind, Box::new(companions))),
            Err(error) => self.mistake = Some(error),
        }
        self
    }
}
