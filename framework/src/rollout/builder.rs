//! `roll_to` and its options.

use std::{fmt, marker::PhantomData};

use k8s_openapi::{api::core::v1::Pod, jiff::SignedDuration};

use super::{keys::Keys, per_key::KeyOptions};
use crate::{
    BoxError, Child, Children, DeletionRanker, Error, State, View,
    api::strategy::Strategy,
    children::{Policy, Removal, Retire, negative_count},
    plan::Keyed,
    revisions::Revision,
};

/// A rollout. Await it to run it.
///
/// `By` is `usize` for [`Children::roll_to`], and [`Keys`] for [`Children::keep_each`],
/// which has more options.
#[must_use = "nothing is rolled out until this is awaited"]
pub struct Rollout<'a, O, V: View, By = usize> {
    pub(super) children: &'a mut Children<O, V>,
    /// With keys, it is set when they are known.
    pub(super) replicas: usize,
    /// What is wrong with the author's call.
    pub(super) mistake: Option<Error>,
    pub(super) revision: Revision<'a, V::Resource>,
    pub(super) policy: Policy<'a, O, V>,
    pub(super) settings: Settings,
    /// These two are `None` for a pool, and `keyed` also until the keys are known.
    pub(super) keys: Option<Keys<V>>,
    pub(super) keyed: Option<Keyed>,
    pub(super) per_key: KeyOptions<'a, V::Resource>,
    by: PhantomData<fn() -> By>,
}

pub(super) struct Settings {
    pub strategy: Strategy,
    pub paused: bool,
    pub min_ready: SignedDuration,
    pub progress_deadline: Option<SignedDuration>,
    pub history_limit: usize,
    pub count_terminating: bool,
    pub revision_label: String,
}

impl<O, V: View> Children<O, V> {
    /// Keeps `count` children of `revision`, and replaces those of any other within the limits of a
    /// [`Strategy`]. Where several children could go, `ranker` chooses.
    ///
    /// The controller must [store revisions](crate::Controller::stores_revisions). An owner has one
    /// history, so a second, different rollout in one reconcile is a terminal error. A child whose
    /// [revision label](Rollout::revision_label) names no stored revision is given the label if it is what
    /// the template would make, and is otherwise outdated.
    pub fn roll_to<'a>(
        &'a mut self,
        count: impl TryInto<usize>,
        revision: Revision<'a, V::Resource>,
        ranker: &'a impl DeletionRanker<O, V>,
    ) -> Rollout<'a, O, V> {
        let mut rollout = Rollout::new(self, revision, Some(ranker));
        match count.try_into() {
            Ok(count) => rollout.replicas = count,
            Err(_) => rollout.mistake = Some(negative_count()),
        }
        rollout
    }
}

impl<O, V: View> Rollout<'_, O, V> {
    /// How children are replaced. By default, as a Deployment's are.
    pub fn strategy(mut self, strategy: &Strategy) -> Self {
        self.settings.strategy = strategy.clone();
        self
    }
}

impl<'a, O, V: View, By> Rollout<'a, O, V, By> {
    pub(super) fn new(
        children: &'a mut Children<O, V>,
        revision: Revision<'a, V::Resource>,
        ranker: Option<&'a dyn DeletionRanker<O, V>>,
    ) -> Self {
        Self {
            policy: children.default_policy(ranker),
            children,
            replicas: 0,
            mistake: None,
            revision,
            settings: Settings {
                strategy: Strategy::default(),
                paused: false,
                min_ready: SignedDuration::ZERO,
                progress_deadline: None,
                history_limit: 10,
                count_terminating: false,
                revision_label: "controller-revision-hash".into(),
            },
            keys: None,
            keyed: None,
            per_key: KeyOptions::default(),
            by: PhantomData,
        }
    }

    /// While paused, no revision is stored and no child is replaced, but scaling goes on. In mid
    /// rollout, each revision keeps its share. An owner that has been paused from its start has no
    /// revision, and gets no children.
    pub fn paused(mut self, paused: bool) -> Self {
        self.settings.paused = paused;
        self
    }

    /// How long a child must have been [ready](View::counts_as_ready) to count as available.
    pub fn min_ready_seconds(mut self, seconds: i32) -> Self {
        self.settings.min_ready = SignedDuration::from_secs(seconds.into());
        self
    }

    /// After this long without progress, `Progressing` turns false and `Stalled` true. The rollout
    /// itself goes on. By default there is no deadline.
    pub fn progress_deadline_seconds(mut self, seconds: i32) -> Self {
        self.settings.progress_deadline = Some(SignedDuration::from_secs(seconds.into()));
        self
    }

    /// How many earlier revisions are kept to go back to. Default 10. One that a living child has is
    /// never dropped, and with a negative limit none is. Failed and succeeded children go with their revision.
    pub fn history_limit(mut self, limit: impl TryInto<usize>) -> Self {
        self.settings.history_limit = limit.try_into().unwrap_or(usize::MAX);
        self
    }

    /// Has terminating and draining children count against the surge until they are gone, for
    /// workloads whose resources are scarce. By default they do not.
    pub fn count_terminating(mut self, count: bool) -> Self {
        self.settings.count_terminating = count;
        self
    }

    /// The label in which each child carries the ID of its revision. By default it is
    /// `controller-revision-hash`.
    pub fn revision_label(mut self, key: impl Into<String>) -> Self {
        self.settings.revision_label = key.into();
        self
    }

    /// As for [`Scale::classify`](crate::children::Scale::classify). The counts follow it too.
    pub fn classify(mut self, classify: impl Fn(&Child<V>) -> State + Send + Sync + 'a) -> Self {
        self.policy.classify = Box::new(classify);
        self
    }

    /// As for [`Scale::protect`](crate::children::Scale::protect). A protected child outlasts the
    /// rollout, and counts towards the replicas whatever its revision.
    pub fn protect(mut self, protect: impl Fn(&Child<V>) -> bool + Send + Sync + 'a) -> Self {
        self.policy.protect = Box::new(protect);
        self
    }

    /// As for [`Scale::retire`](crate::children::Scale::retire). A victim counts as unavailable from
    /// the first call on.
    pub fn retire<F, E>(mut self, retire: impl Fn(Child<V>) -> F + Send + Sync + 'a) -> Self
    where
        F: Future<Output = Result<Retire, E>> + Send + 'a,
        E: Into<BoxError>,
    {
        self.policy.set_retire(retire);
        self
    }
}

impl<O, V: View<Resource = Pod>, By> Rollout<'_, O, V, By> {
    /// Whether Pods are deleted, which is the default, or evicted.
    pub fn remove_by(mut self, removal: Removal) -> Self {
        self.policy.removal = removal;
        self
    }
}

impl<O, V: View, By> fmt::Debug for Rollout<'_, O, V, By> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rollout")
            .field("count", &self.replicas)
            .finish_non_exhaustive()
    }
}
