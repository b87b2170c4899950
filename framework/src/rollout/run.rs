//! Runs one `roll_to` or `keep_each`: chooses the revision, works towards it, counts, and keeps the history.

use std::collections::HashMap;

use futures::{FutureExt, future::BoxFuture};
use kube::Resource;
use serde::Serialize;

use super::{
    builder::Rollout,
    counts::{Counts, Judge, KeyCounts, as_i32},
    goal::known_revisions,
    result::Rolled,
    target::Target,
};
use crate::{
    Error, View,
    api::{
        status::RolloutStatus,
        strategy::{Resolved, Shape},
    },
    children::{Finished, Scaled},
    clock,
    plan::Mode,
    revisions::History,
};

impl<'a, O, V: View, By: 'a> IntoFuture for Rollout<'a, O, V, By>
where
    O: Resource<DynamicType = ()> + Send + Sync,
    V::Resource: Serialize,
{
    type Output = Rolled;
    type IntoFuture = BoxFuture<'a, Rolled>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

impl<O, V: View, By> Rollout<'_, O, V, By>
where
    O: Resource<DynamicType = ()> + Send + Sync,
    V::Resource: Serialize,
{
    async fn run(mut self) -> Rolled {
        let objection = self.use_keys_of_the_spec();
        let (history, target) = match History::of(self.children).await {
            Ok(history) => {
                let target = self.prepare(&history, objection).await;
                let target = target.unwrap_or_else(|error| self.idle(&history, error));
                (Some(history), target)
            }
            Err(error) => (None, Target::none(error)),
        };
        let limits = self.limits();
        let began = clock::now();
        let mut judge = Judge {
            readiness: self.children.readiness.clone(),
            label: self.settings.revision_label.clone(),
            updated: target.update_id.clone(),
            revisions: Vec::new(),
            first_seen_unready: HashMap::new(),
            min_ready: self.settings.min_ready,
            at: Some(began),
        };
        let work = history.as_ref().zip(target.revision.as_ref());
        let mut finished = match work {
            Some((history, wanted)) => {
                let known = known_revisions(history, &wanted.id).into_iter();
                judge.revisions = known.map(|revision| revision.id).collect();
                self.work_towards(wanted, &target, history, &limits, &mut judge)
                    .await
            }
            None => Finished::without_work(target.obstacle.map_or(Ok(Scaled::default()), Err)),
        };

        let (counts, key_counts) = self.count(&judge);
        let available =
            key_counts.map_or(counts.available, |it| it.available.unsigned_abs() as usize);
        // Counting is as of the start, so a child that the planner took for unavailable wakes the owner.
        if let Some(wait) = counts.next_change {
            let elapsed = clock::now().duration_since(began).unsigned_abs();
            self.children.wake_after(wait.saturating_sub(elapsed));
        }
        let is_complete = finished.is_reached && available >= self.replicas;
        if let Some((history, wanted)) = work.filter(|_| !self.children.owner_is_deleting()) {
            let is_rolled_out = is_complete && self.is_rolled_out(&counts, &limits);
            let tidied = async {
                if is_rolled_out && finished.result.is_ok() {
                    history.mark_rolled_out(&wanted.id).await?;
                }
                self.find_first_current(history, &judge).await?;
                if finished.result.is_ok() {
                    self.prune(history, &wanted.id, &judge).await?;
                }
                Ok(())
            };
            let tidied = tidied.await;
            finished.result = finished.result.and_then(|scaled| tidied.map(|()| scaled));
        }

        // A single keyed child has to go for its replacement, but nothing is available meanwhile.
        let minimum = self
            .replicas
            .saturating_sub(limits.max_unavailable)
            .max(usize::from(self.keyed.is_some() && self.replicas > 0));
        let is_count_known = self.mistake.is_none() && self.keys.is_some() == self.keyed.is_some();
        let planned = finished.planned_total.max(self.replicas);
        let selector = self.children.selector().map(ToString::to_string);
        Rolled {
            counts: RolloutStatus {
                observed_generation: self.children.owner().meta().generation.unwrap_or_default(),
                replicas: as_i32(counts.replicas),
                updated_replicas: as_i32(counts.updated),
                ready_replicas: as_i32(counts.ready),
                available_replicas: as_i32(counts.available),
                unavailable_replicas: as_i32(planned.saturating_sub(available)),
                terminating_replicas: as_i32(counts.terminating),
                current_revision: history.and_then(|it| it.current()).unwrap_or_default(),
                update_revision: judge.updated.unwrap_or_default(),
                selector: selector.unwrap_or_default(),
                conditions: Default::default(),
            },
            key_counts: key_counts.unwrap_or_default(),
            result: finished.result,
            is_complete,
            is_paused: self.settings.paused,
            has_minimum_availability: available >= minimum && is_count_known,
            progress_deadline: self.settings.progress_deadline,
            pass: self.children.pass(),
        }
    }

    /// Returns the error if the keys follow from the template, and the spec's template has none.
    fn use_keys_of_the_spec(&mut self) -> Option<Error> {
        let keys = self.keys.as_ref()?;
        match keys.list_for(self.revision.template.as_any()) {
            Err(error) if keys.follow_the_template() => Some(error),
            listed => {
                let used = listed.and_then(|list| self.use_keys(list));
                self.mistake = self.mistake.take().or(used.err());
                None
            }
        }
    }

    /// Chooses the revision to work towards, and the keys that go with it. After an error, no child is touched.
    async fn prepare(
        &mut self,
        history: &History<O>,
        objection: Option<Error>,
    ) -> Result<Target<V::Resource>, Error> {
        if let Some(mistake) = &self.mistake {
            return Err(mistake.clone());
        }
        history.ensure_only_rollout::<V>(&self.revision)?;
        history.ensure_whole().await?;

        let target = self.choose_target(history, objection).await;
        let is_another_template = !target.is_the_specs()
            || target.obstacle.is_some()
            || self.revision.stored_number.is_some();
        if let Some((keys, revision)) = self.keys.as_ref().zip(target.revision.as_ref())
            && keys.follow_the_template()
            && is_another_template
        {
            self.use_keys(keys.list_for(revision.template.as_any())?)?;
        }
        Ok(target)
    }

    /// For a pass that can only count the children.
    fn idle(&self, history: &History<O>, error: Error) -> Target<V::Resource> {
        Target {
            update_id: history.in_force(),
            ..Target::none(error)
        }
    }

    fn limits(&self) -> Resolved {
        let shape = match &self.policy.naming {
            None => Shape::Pool,
            Some(naming) if naming.fixes_names() => Shape::FixedNames,
            Some(_) => Shape::GeneratedNames,
        };
        self.settings.strategy.resolve(self.replicas, shape)
    }

    /// Whether a rollout with nothing left to do makes its revision `currentRevision`.
    fn is_rolled_out(&self, counts: &Counts, limits: &Resolved) -> bool {
        // Outdated children that a strategy holds back mean that the earlier revision is still
        // needed. Those that are merely protected do not.
        let holds_some_back =
            !matches!(limits.mode, Mode::Rolling { partition: 0 } | Mode::Recreate);
        counts.updated_and_available > 0
            && !self.settings.paused
            && (counts.updated == counts.replicas || !holds_some_back)
    }

    fn count(&self, judge: &Judge<V>) -> (Counts, Option<KeyCounts>) {
        let (mut entries, policy) = (self.children.entries(), &self.policy);
        let key_counts = self.keyed.as_ref().map(|keyed| {
            entries.retain(|it| self.children.key_of(policy, it).is_some());
            let with_key = |entry| Some((self.children.key_of(policy, entry)?, entry));
            let children: Vec<_> = entries.iter().filter_map(with_key).collect();
            judge.count_keys(&keyed.wanted, &children, |entry| policy.state(entry))
        });
        (judge.count(&entries, |it| policy.state(it)), key_counts)
    }
}
