//! Runs one `run_to`: makes the ledger, gives the planner the goal that follows from it, and takes finalizers off.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    blueprint::Blueprint,
    call::Call,
    executor::{Effort, Sources, execute},
    judge::Judge,
    keys::KeyList,
    naming::Naming,
    report::Rolled,
};
use crate::{
    api::{
        error::Error,
        object::{Entry, State, Uid, View, plain_number},
        work::{COMPLETE, INDEX, OnFailure, WorkStatus},
    },
    children::Template,
    clock,
    plan::{
        MAX_PER_CALL, Rollout, Shape, Traits,
        work::{Demand, Failures, Ledger, Run},
    },
    writer::{CREATES_AT_ONCE, Memory, REQUESTS_AT_ONCE, concurrently},
};

// A Job has these as annotations. They are labels too, because every view has those.
const COUNTED_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

/// When each child was first seen to be over, where its view does not say.
#[derive(Default)]
struct FirstSeenOver(HashMap<Uid, Timestamp>);

impl Memory for FirstSeenOver {}

pub(super) async fn run<V: View<Resource: Serialize>>(
    mut call: Call<'_, V>,
    template: Template<'_, V::Resource>,
    stored: WorkStatus,
) -> Rolled {
    let claim = call.claim;
    claim.refresh();
    let finalizer = match check(&call) {
        Ok(finalizer) => finalizer,
        Err(error) => return with_status(report(&call, Effort::none(Some(error))), stored),
    };
    let mut terms = std::mem::take(&mut call.terms);
    terms.waits_for_termination = call.count_terminating;
    terms.is_suspended |= claim.is_unwanted;
    let now = clock::now();
    let runs = runs(&call, in_whole_seconds(now));
    let ledger = Ledger::new(&terms, &stored, &runs, in_whole_seconds(now));
    if let Some(time) = ledger.next_change() {
        claim
            .writer
            .pass
            .wake_after(time.duration_since(now).try_into().unwrap_or_default());
    }

    call.over = Some(
        runs.iter()
            .filter(|run| run.is_over(&terms))
            .map(|run| run.uid.clone())
            .collect(),
    );
    let unconfirmed = claim.listing().writes.unconfirmed_keys.clone();
    let demand = ledger.demand(unconfirmed.iter().filter_map(|index| index.parse().ok()));
    let shape = set_goal(&mut call, demand, terms.limit_per_index.is_some());
    let work = async {
        match shape {
            Ok(Some(shape)) => work_towards(&call, shape, template).await,
            other => Effort::none(other.err()),
        }
    };
    // The executor neither counts nor writes these, and they stay in the cache, so they need not wait for it.
    let is_out_of_the_way = |child: &Entry<V>| {
        let meta = child.meta();
        call.has_lost_its_place(child) && !meta.is_deleting() && !call.is_labelled_as_draining(meta)
    };
    let (meanwhile, afterwards) = to_release(&call, &ledger.to_release)
        .into_iter()
        .partition(is_out_of_the_way);
    let meanwhile = release(
        &call,
        meanwhile,
        finalizer,
        REQUESTS_AT_ONCE - CREATES_AT_ONCE,
    );
    let (mut effort, mut failures) = futures::join!(work, meanwhile);
    failures.extend(release(&call, afterwards, finalizer, REQUESTS_AT_ONCE).await);
    let released = claim.writer.pass.fail_with_first(failures);
    effort.error = effort.error.or(released.err());

    claim.refresh();
    let report = report(&call, effort);
    let listing = claim.listing();
    let (mut with_finalizer, mut running) = (HashSet::new(), 0);
    for child in claim.uncounted(&listing).values() {
        let meta = child.meta();
        with_finalizer.extend(meta.has_finalizer(finalizer).then(|| meta.uid()));
        running += usize::from(!claim.state(child).has_ended());
    }
    // A child that is hidden from the cache for the moment must not pass for one that has lost its finalizer.
    let status = match claim.ensure_count_is_whole() {
        Ok(()) => ledger.close(&with_finalizer, running),
        Err(_) => stored,
    };
    drop(listing);
    claim.carry_listing_over();
    with_status(report, status)
}

/// Returns the name of the finalizer.
fn check<'a, V: View>(call: &Call<'a, V>) -> Result<&'a str, Error> {
    if let Some(mistake) = &call.mistake {
        return Err(mistake.clone());
    }
    call.claim.ensure_count_is_whole()?;
    call.claim
        .writer
        .owner
        .result_finalizer
        .as_deref()
        .ok_or_else(|| {
            Error::invalid(
                "UnregisteredView",
                "`run_to` needs `counts_results_of` to be called on the Controller",
            )
        })
}

fn in_whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

fn runs<V: View>(call: &Call<'_, V>, now: Timestamp) -> Vec<Run> {
    let claim = call.claim;
    let first_seen = claim
        .writer
        .remember(|FirstSeenOver(times)| std::mem::take(times))
        .unwrap_or_default();
    let mut still_over = HashMap::new();
    let mut runs = Vec::new();
    let listing = claim.listing();
    for entry in claim.uncounted(&listing).values() {
        let (meta, state) = (entry.meta(), claim.state(entry));
        if claim.writer.owner.has_counted(meta, state) {
            continue;
        }
        let child = entry.child();
        let ended_at = match child.and_then(|child| match state {
            State::Active => None,
            State::Draining => V::counts_as_unready_since(child),
            _ => V::ended_at(child),
        }) {
            // A node's clock may be ahead, and must not lengthen the pause for ever.
            Some(time) if time <= now => in_whole_seconds(time),
            _ if state == State::Active => now,
            _ => *still_over
                .entry(meta.uid.clone())
                .or_insert(first_seen.get(&meta.uid).copied().unwrap_or(now)),
        };
        let number = |label| plain_number(meta.label(label)?);
        runs.push(Run {
            uid: meta.uid.clone(),
            index: number(INDEX),
            state,
            is_deleting: meta.is_deleting(),
            has_finalizer: claim.writer.owner.awaits_result_of(meta),
            is_withdrawn: call.is_labelled_as_draining(meta),
            restarts: child.map_or(0, |child| V::restart_count(child)),
            earlier_failures: Failures {
                counted: number(COUNTED_FAILURES).unwrap_or(0),
                ignored: number(IGNORED_FAILURES).unwrap_or(0),
            },
            ended_at,
            on_failure: child
                .filter(|_| state != State::Succeeded)
                .map_or(OnFailure::Count, &call.on_failure),
        });
    }
    claim
        .writer
        .remember(|FirstSeenOver(times)| *times = still_over);
    runs
}

/// `None` if nothing is to be done for now.
fn set_goal<V: View>(
    call: &mut Call<'_, V>,
    demand: Demand,
    counts_per_index: bool,
) -> Result<Option<Shape>, Error> {
    match demand {
        Demand::Wait => call.shape = None,
        Demand::Exactly(count) => call.shape = Some(Shape::Pool(count)),
        Demand::AtMost(count) => {
            call.shape = Some(Shape::Pool(count));
            call.only_removes = true;
        }
        Demand::Indexes(indexes) => {
            let wanted = indexes
                .keys()
                .map(|index| index.to_string().into())
                .collect();
            call.use_keys(KeyList {
                wanted: Arc::new(wanted),
                tolerated: HashSet::new(),
                naming: Naming::Index,
            })?;
            let mark = move |index: &str, child: &mut V::Resource| {
                let mut marks = BTreeMap::from([(INDEX.to_owned(), index.to_owned())]);
                let failures = index.parse().ok().and_then(|index| indexes.get(&index));
                if let Some(Failures { counted, ignored }) = failures.filter(|_| counts_per_index) {
                    marks.insert(COUNTED_FAILURES.into(), counted.to_string());
                    marks.extend(
                        (*ignored > 0).then(|| (IGNORED_FAILURES.into(), ignored.to_string())),
                    );
                }
                child.annotations_mut().extend(marks.clone());
                child.labels_mut().extend(marks);
            };
            call.per_key.adapters.push(Box::new(mark));
        }
    }
    Ok(call.shape.clone())
}

async fn work_towards<V: View<Resource: Serialize>>(
    call: &Call<'_, V>,
    shape: Shape,
    template: Template<'_, V::Resource>,
) -> Effort {
    let sources = Sources {
        blueprints: &[Some(Blueprint::new(call, template, None))],
        updates: None,
        traits: &|_| Traits::default(),
        shares: None,
    };
    let rollout = Rollout {
        count_leaving: true,
        ..Rollout::of_one_revision()
    };
    execute(call, shape, rollout, &sources).await
}

/// As many of the children with these `uids` as one call may write.
fn to_release<V: View>(call: &Call<'_, V>, uids: &HashSet<Uid>) -> Vec<Entry<V>> {
    if uids.is_empty() {
        return Vec::new();
    }
    let mut children = call.entries(|child| uids.contains(child.meta().uid()));
    if children.len() > MAX_PER_CALL {
        children.truncate(MAX_PER_CALL);
        call.claim.writer.pass.continue_later();
    }
    children
}

/// Takes the `finalizer` off the `children`, so many `at_once`. Returns the failures.
async fn release<V: View>(
    call: &Call<'_, V>,
    children: Vec<Entry<V>>,
    finalizer: &str,
    at_once: usize,
) -> Vec<Error> {
    let writer = &call.claim.writer;
    let results = concurrently(at_once, children, |child| async move {
        writer.remove_finalizer(child.meta(), finalizer).await
    });
    results.await.into_iter().filter_map(Result::err).collect()
}

fn report<V: View>(call: &Call<'_, V>, effort: Effort) -> Rolled {
    Rolled::new(&Judge::without_revisions(call), effort, clock::now())
}

fn with_status(mut report: Rolled, mut status: WorkStatus) -> Rolled {
    let counts = &report.status;
    status.observed_generation = counts.observed_generation;
    status.active = counts.replicas;
    status.ready = counts.ready_replicas;
    status.terminating = counts.terminating_replicas;
    status
        .conditions
        .report("ReplicaFailure", report.error.as_ref());
    report.is_complete = status.holding(COMPLETE).is_some();
    report.work_status = status;
    report
}
