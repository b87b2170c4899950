//! Rules in order, each breaking the ties of those before it.

use std::{fmt, sync::Arc};

use futures::future::{self, BoxFuture};

use super::{DeletionRanker, RankError, Ranking, Request, Victim, column::Column, tournament};
use crate::{BoxError, View};

/// A rule's columns, to come.
pub(crate) type Preparing<'a> = BoxFuture<'a, Result<Vec<Column>, BoxError>>;

type Prepare<O, V> = dyn for<'a> Fn(&'a Request<'a, O, V>) -> Preparing<'a> + Send + Sync;

/// A ranker made of rules. The first rule that tells two candidates apart decides, and the smaller
/// UID goes first if none does. Every rule in this module is a chain of one. Cheap to clone.
///
/// A victim carries the name of the rule that put it ahead of the first candidate to stay: `uid` if
/// no rule did, and `all` if no candidate stays.
///
/// Picking k of n takes O(n log n), also with rules that recount, provided their groups nest as
/// nodes do in zones. Where groups cross, it takes O((n + k·m) log n), for a group that is split
/// over m combinations of coarser groups.
#[must_use]
#[derive(educe::Educe)]
#[educe(Clone(bound(false)), Default(bound(false)))]
pub struct Chain<O, V> {
    rules: Vec<(&'static str, Arc<Prepare<O, V>>)>,
}

impl<O, V> Chain<O, V> {
    /// A chain of no rules, which goes by UID alone.
    pub fn new() -> Self {
        Self { rules: Vec::new() }
    }

    /// Breaks this chain's ties with `next`.
    pub fn then(mut self, next: Self) -> Self {
        self.rules.extend(next.rules);
        self
    }

    /// The names of the rules, in order.
    pub fn rules(&self) -> impl Iterator<Item = &'static str> {
        self.rules.iter().map(|(name, _)| *name)
    }

    pub(crate) fn of_async(
        name: &'static str,
        prepare: impl for<'a> Fn(&'a Request<'a, O, V>) -> Preparing<'a> + Send + Sync + 'static,
    ) -> Self {
        Self {
            rules: vec![(name, Arc::new(prepare))],
        }
    }

    pub(crate) fn of(
        name: &'static str,
        columns: impl Fn(&Request<'_, O, V>) -> Vec<Column> + Send + Sync + 'static,
    ) -> Self {
        Self::of_async(name, move |request| Box::pin(future::ok(columns(request))))
    }
}

impl<O: Sync, V: View> DeletionRanker<O, V> for Chain<O, V> {
    fn rank<'a>(&'a self, request: &'a Request<'_, O, V>) -> Ranking<'a, V> {
        Box::pin(async move {
            let mut columns = Vec::new();
            for (rule, prepare) in &self.rules {
                let prepared = prepare(request).await;
                let prepared = prepared.map_err(|source| RankError::Rule { rule, source })?;
                columns.extend(prepared.into_iter().map(|column| (*rule, column)));
            }
            let candidates = request.candidates();
            let mut by_uid: Vec<usize> = (0..candidates.len()).collect();
            by_uid.sort_by_cached_key(|&i| (candidates[i].uid(), candidates[i].name()));
            let picks = tournament::pick(columns, &by_uid, request.count());
            Ok(picks
                .into_iter()
                .map(|(index, rule)| Victim::new(&candidates[index], rule))
                .collect())
        })
    }
}

impl<O, V> FromIterator<Self> for Chain<O, V> {
    fn from_iter<I: IntoIterator<Item = Self>>(chains: I) -> Self {
        chains.into_iter().fold(Self::new(), Self::then)
    }
}

impl<O, V> fmt::Debug for Chain<O, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rules()).finish()
    }
}
