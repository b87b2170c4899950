//! What turns a rollout from its way: an undo, a promotion, a retry, and the rollback after a failure.
//!
//! Each is stored with the spec's revision before it is acted on, so the next template ends it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};
use tokio::time::Instant;

use crate::{
    Error, View,
    api::object::Entry,
    api::requests::Action,
    replicas::{
        call::Call,
        delivery::{NO_PROGRESS, TIMED_OUT},
        revisions::{Course, Failure, History, Lookup},
    },
    replicas::{
        report::Rolled,
        stopwatch::{Marks, Stopwatch},
    },
};

/// Brings the `course` of the `spec`'s revision up to date. After an error it is as it was.
pub(super) async fn steer<V: View>(
    call: &Call<'_, V>,
    history: &History,
    spec: &Lookup<V::Resource>,
    stored_number: Option<i64>,
    course: &mut Course,
) -> Result<(), Error> {
    let id = &spec.revision.id;
    let mut next = course.clone();
    if stored_number != next.stored_number {
        let find = |number| {
            let not_found = || {
                Error::invalid(
                    "RevisionNotFound",
                    format!("there is no stored revision {number}"),
                )
            };
            history.id_with_number(number).ok_or_else(not_found)
        };
        go_back(&mut next, stored_number.map(find).transpose()?, id);
        next.stored_number = stored_number;
    }

    let earlier = history.remembered(|memory| memory.deadline.take());
    let is_late = earlier.is_some_and(|(attempt, missed)| {
        missed.load(Relaxed) && attempt == attempt_of(history, id, &next)
    });
    if is_late && next.failure.is_none() {
        next.failure = Some(Failure {
            reason: TIMED_OUT.into(),
            message: NO_PROGRESS.into(),
        });
    }
    if next.failure.is_some() && next.back_to.is_none() && call.strategy.rolls_back() {
        next.back_to = history.current().filter(|current| current != id);
    }

    // The spec's revision may have been stored since the request was made, which gave it the next number.
    if let Some(request) = &call.claim.writer.pass.requests().request
        && request.revision == *id
        && request.at != next.request
        && history.number_once_newest(id) <= request.highest_number.saturating_add(1)
    {
        next.request.clone_from(&request.at);
        match &request.action {
            Action::Undo { to } if history.ids().contains(to) => {
                go_back(&mut next, Some(to.clone()), id)
            }
            Action::Retry => go_back(&mut next, None, id),
            Action::Promote { steps } if next.back_to.is_none() && *steps > next.steps_done => {
                (next.steps_done, next.reached_at, next.failure) = (*steps, None, None);
            }
            Action::Undo { .. } | Action::Promote { .. } => {}
        }
    }

    if next != *course {
        history.put_in_force(spec).await?;
        history.store_course(id, &mut next).await?;
        if let Some((failure, target)) = next
            .failure
            .as_ref()
            .zip(next.back_to.as_ref())
            .filter(|_| course.back_to.is_none())
        {
            let message = format!(
                "the revision {id} has failed, so all replicas go back to {target}: {}",
                failure.message
            );
            call.claim
                .writer
                .pass
                .warn(&Error::new("RolledBack", message));
        }
        *course = next;
    }
    Ok(())
}

/// With `None`, or with the `spec`'s own ID, that revision starts again from its first step.
fn go_back(course: &mut Course, to: Option<String>, spec: &str) {
    course.back_to = to.filter(|to| to != spec);
    (course.steps_done, course.reached_at, course.failure) = (0, None, None);
}

fn attempt_of(history: &History, id: &str, course: &Course) -> (String, i64, String) {
    (
        id.to_owned(),
        history.highest_number(),
        course.request.clone(),
    )
}

/// Has the next pass roll the revision of this `id` back if it has been failing for too long. The `report` may yet find that too,
/// by the time in the owner's status.
pub(super) fn watch_deadline<V: View>(
    call: &Call<'_, V>,
    history: &History,
    id: &str,
    course: &Course,
    report: &mut Rolled,
) {
    let (wanted, available, now) = (report.wanted, report.updated_and_available, Instant::now());
    let partition = call.partition_in_force();
    // The revision is not to blame for the replicas that are kept from it, or for one that is protected in mid update.
    let is_spared = |child: &Entry<V>| child.meta().is_being_updated() && call.protects(child);
    let is_blameless = (partition > 0 && available >= wanted.saturating_sub(partition))
        || !call.claim.entries(is_spared).is_empty();
    let count = |count: i32| count.unsigned_abs() as usize;
    let marks = Marks {
        wanted,
        reached: [
            course.steps_done,
            count(report.status.updated_replicas),
            available,
        ],
    };
    let deadline = call.progress_deadline.unwrap_or_default().unsigned_abs();
    let (attempt, missed) = (
        attempt_of(history, id, course),
        Arc::<AtomicBool>::default(),
    );
    let left = history.remembered(|memory| {
        memory.deadline = Some((attempt.clone(), missed.clone()));
        memory.stopwatch.take_if(|(earlier, _)| *earlier != attempt);
        let (_, watch) = memory
            .stopwatch
            .get_or_insert_with(|| (attempt, Stopwatch::new(marks, now)));
        watch.time_left(
            marks,
            !is_blameless && !report.is_complete && available < wanted,
            deadline,
            now,
        )
    });
    if let Some(left) = left {
        missed.store(left.is_zero(), Relaxed);
        call.claim.writer.pass.wake_after(left);
    }
    report.delivery.is_blameless = is_blameless;
    report.delivery.missed_deadline = Some(missed);
}
