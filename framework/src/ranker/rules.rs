//! Rules made from closures, and the stock rules that suit children of any kind.

use std::{cmp::Reverse, collections::HashSet, hash::Hash, sync::Arc};

use super::{
    Chain, Request,
    column::{Column, First},
};
use crate::{BoxError, Child, View};

/// A rule under which the child with the lower key goes first. `false` is lower than `true`, and
/// [`Reverse`] turns a key around.
pub fn by_key<O, V, K: Ord>(
    name: &'static str,
    key: impl Fn(&Child<V>) -> K + Send + Sync + 'static,
) -> Chain<O, V> {
    Chain::of(name, move |request| {
        vec![Column::ranks(request.candidates().iter().map(&key))]
    })
}

/// A rule that first awaits `prepare`, once for each ranking, and then gives keys as [`by_key`]
/// does. An error fails the ranking.
///
/// ```
/// use std::collections::HashMap;
/// use workload_sdk::{PodView, ranking::{self, Chain}};
/// # struct Fleet { lobby: String }
/// # async fn players_by_pod(_: String) -> std::io::Result<HashMap<String, u32>> { Ok(HashMap::new()) }
///
/// let emptiest: Chain<Fleet, PodView> = ranking::prepared(
///     "players",
///     |request: &ranking::Request<Fleet, PodView>| players_by_pod(request.owner().lobby.clone()),
///     |players, pod| players.get(pod.name()).copied(),
/// );
/// ```
pub fn prepared<O: Sync, V: View, T, E, K, F>(
    name: &'static str,
    prepare: impl Fn(&Request<'_, O, V>) -> F + Send + Sync + 'static,
    key: impl Fn(&T, &Child<V>) -> K + Send + Sync + 'static,
) -> Chain<O, V>
where
    F: Future<Output = Result<T, E>> + Send + 'static,
    E: Into<BoxError>,
    K: Ord,
{
    let key = Arc::new(key);
    Chain::of_async(name, move |request| {
        let preparing = prepare(request);
        let key = key.clone();
        Box::pin(async move {
            let found = preparing.await.map_err(Into::into)?;
            let keys = request.candidates().iter().map(|child| key(&found, child));
            Ok(vec![Column::ranks(keys)])
        })
    })
}

/// A rule that takes from the largest group, recounting after each pick. Siblings count.
pub fn spread_by<O, V, G: Hash + Eq>(
    name: &'static str,
    group: impl Fn(&Child<V>) -> G + Send + Sync + 'static,
) -> Chain<O, V> {
    Chain::of(name, move |request| {
        vec![counted(First::Largest, request, &group)]
    })
}

/// A rule that takes from the smallest group, and so empties one after another. Siblings count.
pub fn pack_by<O, V, G: Hash + Eq>(
    name: &'static str,
    group: impl Fn(&Child<V>) -> G + Send + Sync + 'static,
) -> Chain<O, V> {
    Chain::of(name, move |request| {
        vec![counted(First::Smallest, request, &group)]
    })
}

/// Groups the candidates and their siblings.
pub(crate) fn counted<'a, O, V, G: Hash + Eq>(
    first: First,
    request: &Request<'a, O, V>,
    group: impl Fn(&'a Child<V>) -> G,
) -> Column {
    let candidates = request.candidates().iter().map(&group);
    Column::counted(first, candidates, request.siblings().iter().map(&group))
}

/// Rule `oldest`: the earliest `creationTimestamp` goes first.
pub fn oldest_first<O, V>() -> Chain<O, V> {
    by_key("oldest", |child: &Child<V>| {
        (child.created().is_none(), child.created())
    })
}

/// Rule `newest`: the latest `creationTimestamp` goes first.
pub fn newest_first<O, V>() -> Chain<O, V> {
    by_key("newest", |child: &Child<V>| child.created().map(Reverse))
}

/// Rule `named`: children with one of these names go first. Other names are ignored.
pub fn named_first<O, V>(names: impl IntoIterator<Item = impl Into<String>>) -> Chain<O, V> {
    let names: HashSet<String> = names.into_iter().map(Into::into).collect();
    by_key("named", move |child: &Child<V>| {
        !names.contains(child.name())
    })
}
