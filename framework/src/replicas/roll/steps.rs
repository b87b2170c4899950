//! Canary steps. A step holds the other replicas back, as a partition does, until its replicas are available and its wait is over.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::SignedDuration};

use crate::{
    Error, View,
    api::conditions::shorten,
    clock::{self, time_left},
    replicas::{
        call::Call,
        check::{StepCheck, StepReached},
        delivery::CHECK_FAILED,
        revisions::{Course, Failure, History},
    },
};

const CHECK_EVERY: Duration = Duration::from_secs(10);
const MAX_MESSAGE_BYTES: usize = 1024;

/// The step that a rollout is at.
pub(super) struct Position {
    /// Counted from 1.
    pub number: usize,
    /// How many replicas it gives the new revision.
    replicas: usize,
    pause: Option<SignedDuration>,
}

impl Position {
    /// `None` if the rollout of the spec's revision, which has this `id`, is past its steps or has none to take.
    pub fn of<V: View>(
        call: &Call<'_, V>,
        history: &History,
        id: &str,
        course: &Course,
    ) -> Option<Self> {
        let wanted = call.wanted();
        let so_far = call.strategy.steps().get(..=course.steps_done)?;
        let has_way_back = history.current().is_some_and(|current| current != id);
        (has_way_back && course.back_to.is_none() && wanted > 0).then(|| Self {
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

    /// How many of the `wanted` replicas it leaves outdated.
    pub fn outdated(&self, wanted: usize) -> usize {
        wanted - self.replicas
    }

    pub fn is_reached_with(&self, available: usize) -> bool {
        available >= self.replicas
    }

    /// Stores whatever has changed now that so many replicas of the revision `id` are `available`. Returns the reason and
    /// the message of a wait.
    pub async fn advance<V: View>(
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
