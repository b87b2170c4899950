//! Runs one rollout: chooses the revision, gives the planner its goal, counts, and keeps the history.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    course::watch_deadline,
    steps::{Position, hold_back},
    takeover::take_over_strangers,
    target::{Target, choose_target},
    tidy::tidy,
};
use crate::{
    Error, State, View,
    api::{
        object::{Entry, Name},
        strategy::Mode,
    },
    clock,
    dependents::{Growth, KeyInUse},
    plan::{Limits, Rollout, Shape, StoredShares, Traits, UNKNOWN, WANTED},
    replicas::{
        call::{Call, groups_need_fixed_names},
        executor::{Effort, Sources, execute},
        in_place::Updates,
        judge::Judge,
        keys::Keys,
        report::Rolled,
        revisions::{Chosen, History, Revision},
    },
};

const MAX_NAMED_CLAIMS: usize = 20;

pub(in crate::replicas) async fn roll<V: View<Resource: Serialize>>(
    mut call: Call<'_, V>,
    revision: Revision<'_, V::Resource>,
    keys: Option<Keys<V>>,
) -> Rolled {
    if revision.template.as_template().has_members() {
        call.groups = keys.as_ref().map(|_| Default::default());
        call.mistake = call
            .mistake
            .take()
            .or(keys.is_none().then(groups_need_fixed_names));
    }
    call.paused |= call.claim.writer.pass.requests().is_paused;
    call.progress_deadline = call.strategy.progress_deadline(call.progress_deadline);
    let objection = use_keys_of_the_spec(&mut call, &revision, keys.as_ref());
    let template_keys = keys.filter(Keys::follow_the_template);
    let history = match History::of(&call.claim.writer).await {
        Ok(history) => history,
        Err(error) => {
            let judge = Judge::new(&call, None, &[]);
            return Rolled::new(&judge, Effort::none(Some(error)), clock::now());
        }
    };
    let target = prepare(
        &mut call,
        &revision,
        template_keys.as_ref(),
        &history,
        objection,
    )
    .await;
    let target = target.unwrap_or_else(|error| Target {
        update_id: history.in_force(),
        ..Target::none(error)
    });

    let position = hold_back(&mut call, &history, &target);
    let call = &call;
    let began = clock::now();
    let wanted = target
        .revision
        .as_ref()
        .filter(|_| !call.claim.writer.owner.deleting);
    let rollout = wanted.map(|wanted| planners_rollout(call, &target, &history, &wanted.id));
    let known = rollout
        .as_ref()
        .map_or(&[][..], |rollout| &rollout.revisions);
    let mut judge = Judge::new(call, target.update_id.clone(), known);
    let mut growth = Growth::default();
    let work = match (call.shape.clone(), wanted.zip(rollout)) {
        (Some(shape), Some((wanted, rollout))) => {
            judge.note_unready_children(&history);
            let run = Run {
                call,
                revision: &revision,
                template_keys,
                history: &history,
                target: &target,
                judge: &judge,
            };
            run.work_towards(wanted, shape, rollout, &mut growth).await
        }
        (Some(shape), None)
            if call.mistake.is_none()
                && (call.claim.writer.owner.deleting || call.claim.is_unwanted) =>
        {
            drain(call, shape, &judge).await
        }
        _ => Effort::none(target.obstacle.clone()),
    };

    let mut report = Rolled::new(&judge, work, began);
    report.status.growing_claims = growth
        .claims
        .iter()
        .take(MAX_NAMED_CLAIMS)
        .cloned()
        .collect();
    report.delivery.growth = growth;
    follow_course(call, &history, &target, position, &mut report).await;
    if let Some(wanted) = wanted {
        let tidied = tidy(&judge, &history, &wanted.id, &report).await;
        report.error = report.error.take().or(tidied.err());
    }
    if call.groups.is_some() {
        let restarts = history.shares().map_or(0, |(_, shares)| shares.restarts);
        report.status.group_restarts = Some(restarts.try_into().unwrap_or(i64::MAX));
    }
    report.status.current_revision = history.current().unwrap_or_default();
    report
}

/// Returns the error if the keys follow from the template, and the spec's template has none.
fn use_keys_of_the_spec<V: View>(
    call: &mut Call<'_, V>,
    revision: &Revision<'_, V::Resource>,
    keys: Option<&Keys<V>>,
) -> Option<Error> {
    match keys?.list_for(revision.template.as_any()) {
        Err(error) if keys?.follow_the_template() => Some(error),
        listed => {
            let used = listed.and_then(|list| call.use_keys(list));
            call.mistake = call.mistake.take().or(used.err());
            None
        }
    }
}

/// Chooses the revision to work towards, and the keys that go with it. After an error, no child is touched.
async fn prepare<V: View<Resource: Serialize>>(
    call: &mut Call<'_, V>,
    revision: &Revision<'_, V::Resource>,
    template_keys: Option<&Keys<V>>,
    history: &History,
    objection: Option<Error>,
) -> Result<Target<V::Resource>, Error> {
    if let Some(mistake) = &call.mistake {
        return Err(mistake.clone());
    }
    history.ensure_only_rollout::<V>(revision)?;
    history.ensure_whole().await?;
    if let Err(error) = history.seal_open_revisions().await {
        call.claim.writer.pass.fail(error);
    }

    let target = choose_target(call, revision, history, objection).await;
    let is_another_template = !target.is_the_specs()
        || target.obstacle.is_some()
        || target
            .spec
            .as_ref()
            .is_some_and(|(_, course)| course.back_to.is_some());
    if let Some((keys, chosen)) = template_keys.zip(target.revision.as_ref())
        && is_another_template
    {
        call.use_keys(keys.list_for(chosen.template.as_any())?)?;
    }
    Ok(target)
}

/// Adds the course of the spec's revision to the `report`, watches its deadline, and follows its step.
async fn follow_course<V: View>(
    call: &Call<'_, V>,
    history: &History,
    target: &Target<V::Resource>,
    position: Option<Position>,
    report: &mut Rolled,
) {
    let Some(spec @ (id, course)) = &target.spec else {
        return;
    };
    match (&course.failure, &course.back_to) {
        (Some(_), _) => report.status.failed_revision.clone_from(id),
        (None, Some(_)) => report.status.undone_revision.clone_from(id),
        (None, None) => {}
    }
    report.delivery.failure.clone_from(&course.failure);
    let is_under_way = target.is_the_specs()
        && target.obstacle.is_none()
        && !call.paused
        && !call.claim.writer.owner.deleting
        && course.back_to.is_none()
        && course.failure.is_none();
    if is_under_way && call.strategy.rolls_back() && history.has_way_back_from(id) {
        watch_deadline(call, history, id, course, report);
    } else {
        history.remembered(|memory| memory.stopwatch = None);
    }
    if let Some(position) = position {
        position
            .follow(call, history, spec, is_under_way, report)
            .await;
    }
}

/// No revision can be created from yet.
fn planners_rollout<V: View>(
    call: &Call<'_, V>,
    target: &Target<V::Resource>,
    history: &History,
    wanted: &str,
) -> Rollout {
    let strategy = call.resolved_strategy();
    let mut rollout = Rollout {
        mode: if call.paused {
            Mode::Paused
        } else {
            strategy.mode
        },
        limits: Limits {
            max_surge: strategy.max_surge,
            max_unavailable: match strategy.mode {
                Mode::Rolling { .. } => strategy.max_unavailable,
                _ => call.wanted(),
            },
        },
        is_exclusive: strategy.mode == Mode::Recreate,
        step: call.step,
        count_leaving: call.count_terminating,
        revisions: history.numbered_for_the_planner(wanted),
        current: None,
        of_the_spec: None,
    };
    rollout.current = history.current().and_then(|id| rollout.index_of(&id));
    rollout.of_the_spec = target
        .update_id
        .as_ref()
        .and_then(|id| rollout.index_of(id));
    rollout
}

/// A deleted owner only shrinks, as does one in a namespace that it has left, so revisions no longer matter. They may have been deleted too.
async fn drain<V: View<Resource: Serialize>>(
    call: &Call<'_, V>,
    shape: Shape,
    judge: &Judge<'_, V>,
) -> Effort {
    let sources = Sources {
        blueprints: &[],
        updates: None,
        traits: &|entry| Traits {
            revision: WANTED,
            ..judge.traits(entry, clock::now())
        },
        shares: None,
    };
    execute(call, shape, Rollout::of_one_revision(), &sources).await
}

struct Run<'a, V: View> {
    call: &'a Call<'a, V>,
    revision: &'a Revision<'a, V::Resource>,
    /// The keys, if they follow from the template.
    template_keys: Option<Keys<V>>,
    history: &'a History,
    target: &'a Target<V::Resource>,
    judge: &'a Judge<'a, V>,
}

impl<V: View<Resource: Serialize>> Run<'_, V> {
    /// `wanted` is the target's revision.
    async fn work_towards(
        &self,
        wanted: &Chosen<V::Resource>,
        mut shape: Shape,
        mut rollout: Rollout,
        growth: &mut Growth,
    ) -> Effort {
        let call = self.call;
        let blueprint = wanted.blueprint(call);
        let mut obstacle = self.target.obstacle.clone();
        // No child shows which outside inputs it was started with.
        if obstacle.is_none() && self.target.is_the_specs() && !self.revision.has_inputs() {
            obstacle = take_over_strangers(self.judge, &blueprint, self.history)
                .await
                .err();
        }
        if obstacle.is_some() && rollout.mode != Mode::OnDelete {
            rollout.mode = Mode::Paused;
        }
        let companions = self.sync_companions().await.map(|small| *growth = small);
        if let Shape::Keyed(keyed) = &mut shape {
            // Their companions may not be marked yet.
            keyed.spares_unwanted = companions.is_err();
        }

        let stored = self.history.stored_shares(&rollout);
        let outdated = self.outdated_templates(&rollout, &stored);
        rollout.revisions[WANTED].can_create = true;
        let mut blueprints = vec![Some(blueprint)];
        for (known, chosen) in rollout.revisions[UNKNOWN..].iter_mut().zip(&outdated) {
            known.can_create = chosen.is_some();
            known.keys = self.template_keys.as_ref().map(|keys| {
                let list = chosen
                    .as_ref()
                    .and_then(|chosen| keys.list_for(chosen.template.as_any()).ok());
                list.map(|list| list.wanted).unwrap_or_default()
            });
            blueprints.push(chosen.as_ref().map(|chosen| chosen.blueprint(call)));
        }
        let updates = Updates::new(call, &blueprints, &rollout, self.history);
        // A call can be slow, and a child that has become available meanwhile costs budget.
        let traits = |entry: &Entry<V>| {
            let traits = self.judge.traits(entry, clock::now());
            Traits {
                updatable: updates.can_update(entry, traits),
                must_be_replaced: updates.has_failed(entry),
                ..traits
            }
        };
        // A surge would only take the places of children that can be kept.
        let Limits {
            max_surge,
            max_unavailable,
        } = rollout.limits;
        if max_surge > 0 && max_unavailable > 0 && updates.are_possible() {
            let needs_replacing = |entry: &Entry<V>| {
                let traits = traits(entry);
                call.covers(entry)
                    && call.state(entry) == State::Active
                    && !call.protects(entry)
                    && traits.is_outdated()
                    && !traits.updatable
            };
            if !call.claim.listing().children.values().any(needs_replacing) {
                rollout.limits.max_surge = 0;
            }
        }
        let sources = Sources {
            blueprints: &blueprints,
            updates: Some(&updates),
            traits: &traits,
            shares: Some((self.history, stored)),
        };
        let mut work = execute(call, shape, rollout, &sources).await;
        work.standing.is_reached &= obstacle.is_none() && companions.is_ok();
        work.error = obstacle.or(work.error).or(companions.err());
        work
    }

    /// The template of each outdated revision that may have to make a child. Decoding the others would
    /// be wasted on every pass.
    fn outdated_templates(
        &self,
        rollout: &Rollout,
        stored: &StoredShares,
    ) -> Vec<Option<Chosen<V::Resource>>> {
        let listing = self.call.claim.listing();
        let of_children = listing
            .children
            .values()
            .filter_map(|entry| self.judge.revision_of(entry));
        let in_use: foldhash::HashSet<_> = of_children.chain(stored.shares.revisions()).collect();
        let template = |index: usize| {
            let id = &*rollout.revisions[index].id;
            let is_needed =
                in_use.contains(id) || Some(index) == rollout.current || index == stored.made_for;
            // What was refused as a new template may still heal the children that it has.
            let is_refused = self.target.obstacle.is_some()
                && Some(index) == rollout.of_the_spec
                && index == stored.made_for;
            (is_needed && !is_refused && index != UNKNOWN)
                .then(|| self.history.get(id, self.revision))?
        };
        (UNKNOWN..rollout.revisions.len()).map(template).collect()
    }

    async fn sync_companions(&self) -> Result<Growth, Error> {
        let call = self.call;
        let Some(keyed) = call.keyed().filter(|_| !call.per_key.companions.is_empty()) else {
            return Ok(Growth::default());
        };
        call.claim.ensure_count_is_whole()?;
        let mut keys = BTreeMap::<Name, KeyInUse>::new();
        for key in keyed.wanted.iter().chain(&keyed.tolerated) {
            keys.entry(key.clone()).or_default().is_wanted = true;
        }
        let children: Vec<Entry<V>> = call.claim.entries(|_| true);
        for key in children.iter().filter_map(|child| call.key_of(child)) {
            keys.entry(key.into()).or_default().has_child = true;
        }
        call.per_key.sync_companions(&keys).await
    }
}
