//! Canary steps. A step holds the other replicas back, as a partition does, until its replicas are available and its wait is over.

use std::{collections::HashSet, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::SignedDuration};

use super::target::Target;
use crate::{
    Error, State, View,
    api::conditions::shorten,
    clock::{self, time_left},
    plan::StepHold,
    replicas::{
        call::Call,
        check::{StepCheck, StepReached},
        delivery::CHECK_FAILED,
        judge::as_i32,
        report::Rolled,
        revisions::{Course, Failure, History},
    },
};

const CHECK_EVERY: Duration = Duration::from_secs(10);
const MAX_MESSAGE_BYTES: usize = 1024;

/// The step that a rollout is at.
pub(super) struct Position {
    /// Counted from 1.
    number: usize,
    /// How many replicas it gives the new revision.
    replicas: usize,
    pause: Option<SignedDuration>,
}

impl Position {
    /// `None` if the rollout of the revision with this `id` is past its steps or has none to take.
    fn of<V: View>(
        call: &Call<'_, V>,
        history: &History,
        id: &str,
        course: &Course,
    ) -> Option<Self> {
        let wanted = call.wanted();
        let so_far = call.strategy.steps().get(..=course.steps_done)?;
        (history.has_way_back_from(id) && course.back_to.is_none() && wanted > 0).then(|| Self {
            number: so_far.len(),
            replicas: so_far
                .iter()
                .map(|step| step.replicas.rounded_up(wanted))
                .max()
                .unwrap_or(0)
                .min(wanted),
            pause: so_far
                .last()
                .and_then(|step| step.pause_seconds)
                .map(|seconds| SignedDuration::from_secs(seconds.into())),
        })
    }

    /// Adds the step to the `report`, and moves on from it if it is over and the rollout `is_under_way`.
    pub(super) async fn follow<V: View>(
        &self,
        call: &Call<'_, V>,
        history: &History,
        (id, course): &(String, Course),
        is_under_way: bool,
        report: &mut Rolled,
    ) {
        let available = report.updated_and_available;
        report.status.step = Some(as_i32(self.number));
        // Short of its step, a rollout is complete only as far as a partition or protection lets it be.
        report.is_complete &= !self.is_reached_with(available);
        if !is_under_way {
            return;
        }
        match self.advance(call, history, id, course, available).await {
            Ok(wait) => report.delivery.wait = wait,
            Err(error) => {
                let error = call.claim.writer.pass.fail(error);
                report.error.get_or_insert(error);
            }
        }
    }

    /// How many of the `wanted` replicas it leaves outdated.
    fn outdated(&self, wanted: usize) -> usize {
        wanted - self.replicas
    }

    fn is_reached_with(&self, available: usize) -> bool {
        available >= self.replicas
    }

    /// Stores whatever has changed now that so many replicas of the revision `id` are `available`. Returns the reason and
    /// the message of a wait.
    async fn advance<V: View>(
        &self,
        call: &Call<'_, V>,
        history: &History,
        id: &str,
        stored: &Course,
        available: usize,
    ) -> Result<Option<(&'static str, String)>, Error> {
        let pass = &call.claim.writer.pass;
        let mut course = stored.clone();
        let mut wait = None;
        if self.is_reached_with(available) {
            let since = course.reached_at.get_or_insert(MicroTime(clock::now())).0;
            let step = format!("step {} of {}", self.number, call.strategy.steps().len());
            let left = self
                .pause
                .map(|pause| time_left(pause, since, clock::now()));
            match (self.check(call, id, available).await, left) {
                (StepCheck::Fail(cause), _) => {
                    let message = shorten(
                        format!("the check of {step} has failed: {cause}"),
                        MAX_MESSAGE_BYTES,
                    );
                    pass.warn(&Error::new(CHECK_FAILED, message.clone()));
                    course.failure = Some(Failure {
                        reason: CHECK_FAILED.into(),
                        message,
                    });
                }
                (StepCheck::Wait(cause), _) => {
                    wait = Some((
                        "StepChecking",
                        format!("{step} waits for its check: {cause}"),
                    ))
                }
                (StepCheck::Pass, None) => {
                    wait = Some((
                        "StepAwaitsPromotion",
                        format!("{step} waits for `rollout promote`"),
                    ))
                }
                (StepCheck::Pass, Some(Duration::ZERO)) => {
                    (course.steps_done, course.reached_at) = (self.number, None)
                }
                (StepCheck::Pass, Some(left)) => {
                    pass.wake_after(left);
                    let end = since
                        .saturating_add(self.pause.unwrap_or_default())
                        .unwrap_or(since);
                    wait = Some(("StepPausing", format!("{step} pauses until {end:.0}")));
                }
            }
        } else {
            course.reached_at = None;
        }
        if course != *stored {
            pass.ensure_current()?;
            history.store_course(id, &mut course).await?;
            pass.wake_after(Duration::ZERO);
        }
        Ok(wait)
    }

    async fn check<V: View>(&self, call: &Call<'_, V>, id: &str, replicas: usize) -> StepCheck {
        let Some(check) = &call.check_step else {
            return StepCheck::Pass;
        };
        let pass = &call.claim.writer.pass;
        pass.wake_after(CHECK_EVERY);
        let answer = check
            .call(StepReached {
                number: self.number,
                revision: id.into(),
                replicas,
            })
            .await;
        answer.unwrap_or_else(|error| {
            let error = Error::caused("FailedCheck", "cannot check the step: ", error);
            pass.warn(&error);
            StepCheck::Wait(error.message().into())
        })
    }
}

/// Tells the `call` what a step or a rollback does to its partition, and returns the step of the spec's revision.
pub(super) fn hold_back<V: View>(
    call: &mut Call<'_, V>,
    history: &History,
    target: &Target<V::Resource>,
) -> Option<Position> {
    let spec = target.spec.as_ref();
    call.is_rolling_back = spec
        .is_some_and(|(_, course)| course.back_to.is_some() && course.back_to == history.current());
    call.step = target.revision.as_ref().and_then(|wanted| match spec {
        Some((id, course)) if *id == wanted.id => step_hold_of(call, history, id, course),
        // An undo or a rollback takes no steps.
        _ if target.is_the_specs() => None,
        // While the spec's revision cannot be had, the one in force stays at its own step.
        _ => step_hold_of(call, history, &wanted.id, &history.course_of(&wanted.id)),
    });
    spec.and_then(|(id, course)| Position::of(call, history, id, course))
}

/// What its `course` keeps from the revision of this `id`.
fn step_hold_of<V: View>(
    call: &Call<'_, V>,
    history: &History,
    id: &String,
    course: &Course,
) -> Option<StepHold> {
    if !history.has_way_back_from(id) {
        return None;
    }
    let by_its_step = Position::of(call, history, id, course).map(|it| it.outdated(call.wanted()));
    // One that has failed at a step, or is to be undone, keeps the replicas that it has and gets no more.
    let is_stopped = (course.failure.is_some() && by_its_step.is_some())
        || course.back_to.as_ref().is_some_and(|other| other != id);
    let outdated_now = is_stopped.then(|| {
        call.wanted()
            .saturating_sub(count_wanted_replicas_of(call, id))
    });
    let partition = call.partition_in_force();
    Some(StepHold {
        partition,
        outdated: by_its_step.max(outdated_now)?.max(partition),
    })
}

/// How many active replicas the revision of this `id` has. With keys, each wanted one counts once.
fn count_wanted_replicas_of<V: View>(call: &Call<'_, V>, id: &str) -> usize {
    let replicas = call.entries(|entry| {
        call.covers(entry)
            && call.state(entry) == State::Active
            && entry.meta().label(&call.revision_label) == Some(id)
    });
    let keys: HashSet<_> = replicas
        .iter()
        .filter_map(|entry| call.key_of(entry))
        .collect();
    call.keyed().map_or(replicas.len(), |keyed| {
        keys.into_iter()
            .filter(|key| keyed.wanted.contains(*key))
            .count()
    })
}
