//! The author's options for one scaling.

use futures::{FutureExt, TryFutureExt, future::BoxFuture};

use super::naming::Naming;
use crate::{
    BoxError, Child, DeletionRanker, Selector, State, View, api::object::Entry, plan::Traits,
    tracking::Intent,
};

/// A [`retire`](super::Scale::retire) callback's answer about one victim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retire {
    /// Delete it now.
    Delete,
    /// It is on its way out and no longer counts. Ask again in a second, or when it changes.
    Draining,
    /// It stays. Take the next candidate, and do not ask about this one until it changes or a pause
    /// has passed: 5 s, doubling to a minute.
    Refused,
}

/// How a victim is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removal {
    /// By a delete, which ignores PodDisruptionBudgets, as a ReplicaSet's does.
    #[default]
    Delete,
    /// By the eviction API, which needs [`eviction_permission`](crate::pod::eviction_permission).
    ///
    /// A Pod whose budget refuses stays the victim, and is tried again after 1 s, doubling to 30 s.
    /// That is no error: it shows in [`Scaled::blocked`](super::Scaled::blocked), an event and a metric.
    /// A budget that can never allow an eviction is an error. A Pod that has started and is not ready is
    /// deleted, since no budget counts it.
    Evict,
}

type Judge<'a, V, T> = dyn Fn(&Child<V>) -> T + Send + Sync + 'a;
type TraitsOf<V> = dyn Fn(&Entry<V>) -> Traits + Send + Sync;
pub(super) type Retirer<'a, V> =
    dyn Fn(Child<V>) -> BoxFuture<'a, Result<Retire, BoxError>> + Send + Sync + 'a;

pub(crate) struct Policy<'a, O, V> {
    pub group: Selector,
    /// Only a keyed goal can do without one.
    pub ranker: Option<&'a dyn DeletionRanker<O, V>>,
    /// `None` unless the goal is keyed.
    pub naming: Option<Naming<V>>,
    pub classify: Box<Judge<'a, V, State>>,
    pub protect: Box<Judge<'a, V, bool>>,
    pub(super) retire: Option<Box<Retirer<'a, V>>>,
    pub removal: Removal,
    pub traits: Box<TraitsOf<V>>,
}

impl<'a, O, V: View> Policy<'a, O, V> {
    pub fn set_retire<F, E>(&mut self, retire: impl Fn(Child<V>) -> F + Send + Sync + 'a)
    where
        F: Future<Output = Result<Retire, E>> + Send + 'a,
        E: Into<BoxError>,
    {
        self.retire = Some(Box::new(move |child: Child<V>| {
            retire(child).map_err(|e| e.into()).boxed()
        }));
    }

    /// The write that removes a victim which `rule` has chosen.
    pub(super) fn intent(&self, rule: &'static str) -> Intent {
        match self.removal {
            Removal::Delete => Intent::Delete(rule),
            Removal::Evict => Intent::Evict(rule),
        }
    }

    /// The state by the author's `classify`, except that a child being deleted is never active.
    pub fn state(&self, entry: &Entry<V>) -> State {
        match entry.child().map_or_else(|| entry.state(), &self.classify) {
            State::Active if entry.meta().is_deleting() => State::Draining,
            state => state,
        }
    }
}
