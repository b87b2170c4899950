//! The ranking trait, the check of its answer, and what to do when a ranker fails.

use std::{collections::HashMap, pin::Pin, sync::Arc, time::Duration};

use super::Request;
use crate::{BoxError, Child};

/// A ranker's answer, to come. Make one with `Box::pin(async move { .. })`.
pub type Ranking<'a, V> =
    Pin<Box<dyn Future<Output = Result<Vec<Victim<V>>, BoxError>> + Send + 'a>>;

/// Chooses which children of an owner `O`, seen through the view `V`, go first.
///
/// Implement it when the choice is not a sort; otherwise build a [`Chain`](super::Chain).
///
/// ```
/// use workload_sdk::{DeletionRanker, PodView, ranking::{Ranking, Request, Victim}};
///
/// struct LastByName;
///
/// impl<O: Sync> DeletionRanker<O, PodView> for LastByName {
///     fn rank<'a>(&'a self, request: &'a Request<'_, O, PodView>) -> Ranking<'a, PodView> {
///         Box::pin(async move {
///             let mut pods: Vec<_> = request.candidates().iter().collect();
///             pods.sort_by(|a, b| b.name().cmp(a.name()));
///             Ok(pods.into_iter().map(|pod| Victim::new(pod, "name")).collect())
///         })
///     }
/// }
/// ```
pub trait DeletionRanker<O, V>: Send + Sync {
    /// At least [`Request::count`] distinct candidates, the first to go first.
    fn rank<'a>(&'a self, request: &'a Request<'_, O, V>) -> Ranking<'a, V>;

    /// Fails with [`RankError::TimedOut`] if this ranker has not answered within `limit`.
    fn timeout(self, limit: Duration) -> Timeout<Self>
    where
        Self: Sized,
    {
        Timeout {
            ranker: self,
            limit,
        }
    }

    /// Asks `fallback` when this ranker fails or answers wrongly, and logs a warning.
    ///
    /// To cover a ranker that hangs, give it a [`timeout`](Self::timeout) first.
    fn or_else<F: DeletionRanker<O, V>>(self, fallback: F) -> Fallback<Self, F>
    where
        Self: Sized,
    {
        Fallback {
            ranker: self,
            fallback,
        }
    }
}

macro_rules! forward_through {
    ($($pointer:ty),*) => {$(
        impl<O, V, T: DeletionRanker<O, V> + ?Sized> DeletionRanker<O, V> for $pointer {
            fn rank<'a>(&'a self, request: &'a Request<'_, O, V>) -> Ranking<'a, V> {
                (**self).rank(request)
            }
        }
    )*};
}
forward_through!(&T, Box<T>, Arc<T>);

/// A child chosen for deletion, and why.
#[derive(educe::Educe, derive_more::Debug)]
#[educe(Clone(bound(false)))]
#[debug("Victim({}, by {rule})", child.name())]
pub struct Victim<V> {
    child: Child<V>,
    rule: &'static str,
}

impl<V> Victim<V> {
    /// `rule` appears in the event and the log, and as a metric's label.
    pub fn new(child: &Child<V>, rule: &'static str) -> Self {
        Self {
            child: child.clone(),
            rule,
        }
    }

    /// The child to delete.
    pub fn child(&self) -> &Child<V> {
        &self.child
    }

    /// The name of the rule that decided.
    pub fn rule(&self) -> &'static str {
        self.rule
    }
}

/// Why no victims were chosen.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RankError {
    /// The ranker returned an error of its own.
    #[error("the ranker failed: {0}")]
    Failed(#[source] BoxError),
    /// A rule of a chain could not prepare its keys.
    #[error("ranking rule {rule} failed: {source}")]
    #[non_exhaustive]
    Rule {
        /// The rule's name.
        rule: &'static str,
        /// What the rule returned.
        source: BoxError,
    },
    /// The ranker did not answer within this time.
    #[error("the ranker did not answer within {0:?}")]
    TimedOut(Duration),
    /// The ranker chose the child of this name, which was not on offer.
    #[error("the ranker chose {0}, which is not a candidate; choose from Request::candidates")]
    NotACandidate(String),
    /// The ranker chose the child of this name more than once.
    #[error("the ranker chose {0} twice; return each candidate at most once")]
    Duplicate(String),
    /// The ranker chose fewer children than must go.
    #[error("the ranker chose {chosen} where {wanted} must go; to keep a child, protect it")]
    #[non_exhaustive]
    TooFew {
        /// How many it chose.
        chosen: usize,
        /// How many must go.
        wanted: usize,
    },
}

/// Runs `ranker` and checks its answer: only candidates, none twice, and enough of them.
///
/// Returns exactly [`Request::count`] victims. Each holds the candidate's own [`Child`], whatever
/// copy the ranker returned, so a deletion's preconditions are those of the version on offer.
///
/// To rank outside the SDK's runtime, make the candidates with [`Child::from_resource`] and call this.
pub async fn choose<O, V>(
    ranker: &(impl DeletionRanker<O, V> + ?Sized),
    request: &Request<'_, O, V>,
) -> Result<Vec<Victim<V>>, RankError> {
    let wanted = request.count();
    if wanted == 0 {
        return Ok(Vec::new());
    }
    let answer = ranker.rank(request).await.map_err(|error| {
        error
            .downcast::<RankError>()
            .map_or_else(RankError::Failed, |ours| *ours)
    })?;
    let mut on_offer: HashMap<_, _> = request
        .candidates()
        .iter()
        .map(|child| ((child.uid(), child.name()), Some(child)))
        .collect();
    let mut victims = Vec::with_capacity(answer.len());
    for Victim { child, rule } in &answer {
        let candidate = on_offer
            .get_mut(&(child.uid(), child.name()))
            .ok_or_else(|| RankError::NotACandidate(child.name().to_owned()))?
            .take()
            .ok_or_else(|| RankError::Duplicate(child.name().to_owned()))?;
        victims.push(Victim::new(candidate, rule));
    }
    let chosen = victims.len();
    if chosen < wanted {
        return Err(RankError::TooFew { chosen, wanted });
    }
    victims.truncate(wanted);
    Ok(victims)
}

/// A ranker with a time limit. See [`DeletionRanker::timeout`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Timeout<R> {
    ranker: R,
    limit: Duration,
}

impl<O, V, R> DeletionRanker<O, V> for Timeout<R>
where
    O: Sync,
    V: Send + Sync,
    R: DeletionRanker<O, V>,
{
    fn rank<'a>(&'a self, request: &'a Request<'_, O, V>) -> Ranking<'a, V> {
        Box::pin(async move {
            let answer = tokio::time::timeout(self.limit, self.ranker.rank(request)).await;
            answer.map_err(|_| RankError::TimedOut(self.limit))?
        })
    }
}

/// A ranker with a second one behind it. See [`DeletionRanker::or_else`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Fallback<R, F> {
    ranker: R,
    fallback: F,
}

impl<O, V, R, F> DeletionRanker<O, V> for Fallback<R, F>
where
    O: Sync,
    V: Send + Sync,
    R: DeletionRanker<O, V>,
    F: DeletionRanker<O, V>,
{
    fn rank<'a>(&'a self, request: &'a Request<'_, O, V>) -> Ranking<'a, V> {
        Box::pin(async move {
            match choose(&self.ranker, request).await {
                Ok(victims) => return Ok(victims),
                Err(error) => tracing::warn!(%error, "ranking failed; using the fallback ranker"),
            }
            request.count_failure();
            self.fallback.rank(request).await
        })
    }
}
