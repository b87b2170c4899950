//! All that an author has said in one call of `scale_to`, `roll_to` or `keep_each`, but for the template.

use k8s_openapi::jiff::SignedDuration;

use super::{keys::KeyList, naming::Naming, per_key::KeyOptions, ranking::AnyRanker};
use crate::{
    Child, Error, Selector, View,
    api::{
        callback::Callback,
        object::Entry,
        strategy::{BuiltIn, Resolved, Strategy},
    },
    children::{Claim, Removal, RemovalReason, Retire},
    plan::{Keyed, Shape},
    writer::Intent,
};

type Protect<'a, V> = dyn Fn(&Child<V>) -> bool + Send + Sync + 'a;

pub(super) type Retirer<'a, V> = dyn Callback<(Child<V>, RemovalReason), Retire> + 'a;

pub(super) struct Call<'a, V: View> {
    pub claim: &'a Claim<V>,
    /// `None` until the keys are known, and after a mistake in the count or the keys.
    pub shape: Option<Shape>,
    /// What is wrong with the call. No child is touched then.
    pub mistake: Option<Error>,
    pub group: Selector,
    /// Only keys can do without one.
    pub ranker: Option<Box<dyn AnyRanker<V> + 'a>>,
    pub protect: Box<Protect<'a, V>>,
    pub retire: Option<Box<Retirer<'a, V>>>,
    pub removal: Removal,
    /// `None` in a pool.
    pub naming: Option<Naming<V>>,
    pub per_key: KeyOptions<'a, V::Resource>,
    pub strategy: Strategy,
    pub paused: bool,
    pub min_ready: SignedDuration,
    pub progress_deadline: Option<SignedDuration>,
    pub history_limit: usize,
    pub keep_finished: usize,
    pub count_terminating: bool,
    pub revision_label: String,
}

impl<'a, V: View> Call<'a, V> {
    pub fn new(claim: &'a Claim<V>) -> Self {
        Self {
            claim,
            shape: None,
            mistake: None,
            group: Selector::everything(),
            ranker: None,
            protect: Box::new(|_| false),
            retire: None,
            removal: Removal::Delete,
            naming: None,
            per_key: KeyOptions::default(),
            strategy: Strategy::default(),
            paused: false,
            min_ready: SignedDuration::ZERO,
            progress_deadline: None,
            history_limit: 10,
            keep_finished: 10,
            count_terminating: false,
            revision_label: "controller-revision-hash".into(),
        }
    }

    /// Makes these the keys of the goal.
    pub fn use_keys(&mut self, mut keys: KeyList<V>) -> Result<(), Error> {
        if self.claim.is_unwanted {
            keys.wanted.clear();
            keys.tolerated.clear();
        }
        let fixes_names = keys.naming.fixes_names();

        self.naming = Some(keys.naming);
        self.shape = Some(Shape::Keyed(Keyed {
            wanted: keys.wanted,
            tolerated: keys.tolerated,
            ordered: self.per_key.ordered,
            fixes_names,
            ranked: self.ranker.is_some(),
            spares_unwanted: false,
        }));
        if fixes_names && self.claim.writer.filter().has_fields() {
            let message = "children whose keys decide their names cannot have a field filter, because one \
                           that left it would keep its name";
            return Err(Error::invalid("InvalidFilter", message));
        }
        if fixes_names && self.strategy.asks_for_surge() {
            let message = "maxSurge must be 0, because each child's name follows from its key";
            return Err(Error::invalid("InvalidStrategy", message));
        }
        Ok(())
    }

    /// How many replicas should be active.
    pub fn wanted(&self) -> usize {
        self.shape.as_ref().map_or(0, Shape::wanted)
    }

    pub fn keyed(&self) -> Option<&Keyed> {
        self.shape.as_ref()?.keyed()
    }

    /// `None` in a pool, and for a child that shows no key.
    pub fn key_of<'e>(&self, entry: &'e Entry<V>) -> Option<&'e str> {
        self.naming
            .as_ref()?
            .key_of(&self.claim.writer.owner, entry)
    }

    /// Whether this child is one of the replicas that the call is about.
    pub fn covers(&self, entry: &Entry<V>) -> bool {
        self.group.matches(entry.meta().labels())
            && (self.naming.is_none() || self.key_of(entry).is_some())
    }

    pub fn protects(&self, entry: &Entry<V>) -> bool {
        entry.child().is_some_and(&self.protect)
    }

    /// A child that only the author's `classified_by` calls finished may hold data, and is not dead.
    pub fn is_dead(&self, entry: &Entry<V>) -> bool {
        entry.state().has_ended() && self.claim.state(entry).has_ended() && !self.protects(entry)
    }

    pub fn resolved_strategy(&self) -> Resolved {
        let like = match &self.naming {
            None => BuiltIn::Deployment,
            Some(naming) if naming.fixes_names() => BuiltIn::StatefulSet,
            Some(_) => BuiltIn::DaemonSet,
        };
        self.strategy.resolve(self.wanted(), like)
    }

    /// The write that removes a victim which `rule` has chosen.
    pub fn removal_by(&self, rule: &'static str) -> Intent {
        match self.removal {
            Removal::Delete => Intent::Delete(rule),
            Removal::Evict => Intent::Evict(rule),
        }
    }
}
