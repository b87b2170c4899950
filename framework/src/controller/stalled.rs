//! The `Stalled` condition of an owner that cannot be handed to its reconciler, or whose reconciler
//! has returned a terminal error. Tools that follow the kstatus conventions read it as failed, once
//! `status.observedGeneration` is current.
//!
//! Several controllers, in one program or in several, can reconcile the same owner, and it may be
//! stalled for only some of them. So the message ends with who set the condition and for which
//! generation, and the others leave it alone until the generation moves on. A message is used
//! because a schema may drop any other field.

use std::error::Error as StdError;

use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{
    owner::{Owner, OwnerView},
    reconcile::Reconcile,
    status::{TERMINAL, status_edit},
};
use crate::{
    Condition, Conditions, Error,
    api::{conditions::STALLED, error::Retry, object::Edit},
    writer::write_pause,
};

pub(super) const UNDECODABLE: &str = "Undecodable";
/// The reasons for which an owner is not handed to its reconciler. A condition with neither
/// one of these nor [`TERMINAL`] is an author's own.
const BEFORE_RECONCILE: [&str; 2] = [UNDECODABLE, "InvalidSelector"];
const OBSERVED: &str = "observedGeneration";
/// This write backs off apart from the reconciler's own status, since a schema may refuse only this.
const WRITE_STALL: &str = "update Stalled in the status";
/// The pause between two successful writes of a terminal error.
const REWRITE_STALL: &str = "write Stalled again";
/// Leaves room for the signature within the limit of a condition's message.
const MAX_CAUSE_BYTES: usize = 3072;

impl<O: Owner> Reconcile<O> {
    /// Shows why the owner cannot be reconciled, or takes that back. It does not fail, so that trouble
    /// with the condition never hides the cause or holds up the reconciler.
    pub async fn report_stall(&self, cause: Option<&Error>) {
        let stall = cause.map(|it| (it.reason(), it.message()));
        if let Some(cause) = cause {
            let message = signed(cause.message(), &self.signer(), self.pass.generation());
            let shown = conditions_of(&self.owner()).unwrap_or_default();
            if shown.get(STALLED).is_none_or(|it| it.message() != message) {
                self.pass.warn(cause);
            }
        }
        // An earlier generation's terminal error must go before the reconciler reports the new
        // generation as observed. Otherwise a tool that is waiting would see the new one fail.
        let is_over = |it: &Condition| {
            it.reason() != TERMINAL || signer_at(it, self.pass.generation()).is_none()
        };
        if let Err(error) = self.write_stall(stall, is_over).await {
            self.pass.fail(error);
        }
    }

    /// Shows what the reconciler has returned: any error as an event, and a terminal one as the
    /// condition too. After another error it is not known whether the cause has gone, so the condition
    /// is left as it is.
    pub async fn report_result(&self, error: Option<&(dyn StdError + Send + Sync + 'static)>) {
        let Some(error) = error else {
            if let Err(failure) = self.write_stall(None, |it| it.reason() == TERMINAL).await {
                self.pass.fail(failure);
            }
            return;
        };
        let shown = self.pass.unless_lasting(Error::for_the_owner(error));
        self.pass.warn(&shown);
        if Retry::of(error) == Some(Retry::Never) {
            self.report_terminal(&shown).await;
        }
    }

    async fn report_terminal(&self, error: &Error) {
        let stall = Some((TERMINAL, error.message()));
        let before = self.owner();
        if self.stall_edit(&before, stall, |_| false).is_none() {
            return;
        }
        // Another writer may take the condition off each time, and wake us by doing so.
        if let Some(Some((until, _))) = self.pauses(|it| it.get(&REWRITE_STALL, Instant::now())) {
            return self.pass.wake_at(until);
        }
        match self
            .without_waking(self.write_stall(stall, |_| false))
            .await
        {
            Ok(()) if self.owner().identity().is_same_version(before.identity()) => {}
            Ok(()) => {
                self.pauses(|it| {
                    it.start(REWRITE_STALL, error.clone(), Instant::now(), write_pause)
                });
            }
            // A kind may have no status, or no room in it for this condition. No retry would help then.
            Err(failure)
                if failure
                    .status()
                    .is_some_and(|it| it.code < 500 && it.code != 429) => {}
            Err(failure) => drop(self.pass.fail(failure)),
        }
    }

    fn signer(&self) -> String {
        format!("{}/{}", self.controller.manager_name, self.controller.name)
    }

    /// `stall` is a reason and a message. Without one, a condition of ours is removed if it `is_over`.
    fn stall_edit(
        &self,
        owner: &OwnerView<O>,
        stall: Option<(&str, &str)>,
        is_over: impl Fn(&Condition) -> bool,
    ) -> Option<Edit> {
        if stall.is_none() && !owner.status_mentions(STALLED) {
            return None;
        }
        let before = conditions_of(owner)?;
        let generation = self.pass.generation();
        let is_due = stall.is_some() || is_over(before.get(STALLED)?);
        if !is_due || owner.generation != generation {
            return None;
        }
        let after = with_stall(before.clone(), stall, &self.signer(), generation);
        let mut patch = json!({ "conditions": (!after.is_empty()).then_some(&after) });
        // The reconciler may have given up before it wrote its status.
        if matches!(stall, Some((TERMINAL, _))) && owner.status().get(OBSERVED).is_some() {
            patch[OBSERVED] = generation.into();
        }
        (after != before).then(|| status_edit(patch))
    }

    async fn write_stall(
        &self,
        stall: Option<(&str, &str)>,
        is_over: impl Fn(&Condition) -> bool,
    ) -> Result<(), Error> {
        if self.stall_edit(&self.owner(), stall, &is_over).is_none() {
            return Ok(());
        }
        let written = self.patch_owner(WRITE_STALL, |owner| {
            Ok(owner.and_then(|owner| self.stall_edit(owner, stall, &is_over)))
        });
        written.await.inspect_err(|error| {
            if !error.is_conflict() {
                tracing::warn!(%error, "cannot update the Stalled condition");
            }
        })
    }
}

/// `None` for conditions of another shape, which are not ours to replace.
fn conditions_of<O>(owner: &OwnerView<O>) -> Option<Conditions> {
    match owner.status().get("conditions") {
        Some(stored) => Conditions::deserialize(stored).ok(),
        None => Some(Conditions::default()),
    }
}

fn signed(cause: &str, signer: &str, generation: i64) -> String {
    let cause = &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)];
    format!("{cause} (controller {signer}, generation {generation})")
}

/// Who has signed `condition`, if that was for this generation.
fn signer_at(condition: &Condition, generation: i64) -> Option<&str> {
    let rest = condition
        .message()
        .strip_suffix(&format!(", generation {generation})"))?;
    Some(rest.rsplit_once(" (controller ")?.1)
}

fn with_stall(
    mut conditions: Conditions,
    stall: Option<(&str, &str)>,
    signer: &str,
    generation: i64,
) -> Conditions {
    let stalled = conditions.get(STALLED);
    let by_the_framework =
        stalled.filter(|it| it.reason() == TERMINAL || BEFORE_RECONCILE.contains(&it.reason()));
    let is_anothers = by_the_framework
        .and_then(|it| signer_at(it, generation))
        .is_some_and(|it| it != signer);
    let is_authors = stalled.is_some() && by_the_framework.is_none();
    match stall {
        _ if is_anothers => {}
        // The reconciler has said in its own words why it gave up.
        Some((TERMINAL, _)) if is_authors => {}
        Some((reason, cause)) => {
            conditions.set(STALLED, true, reason, signed(cause, signer, generation))
        }
        None if by_the_framework.is_some() => conditions.remove(STALLED),
        None => {}
    }
    conditions
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(reason: &str, message: &str) -> Conditions {
        let mut conditions = Conditions::default();
        conditions.set(STALLED, true, reason, message);
        conditions
    }

    #[test]
    fn only_its_signer_changes_the_condition_until_the_generation_moves() {
        let message = "é".repeat(5000);
        let cause = (UNDECODABLE, &*message);
        let by_a = with_stall(Conditions::default(), Some(cause), "m/a", 1);
        assert_eq!(with_stall(by_a.clone(), None, "m/b", 1), by_a);
        assert_eq!(with_stall(by_a.clone(), Some(cause), "m/b", 1), by_a);
        assert!(with_stall(by_a.clone(), None, "m/a", 1).is_empty());
        assert!(with_stall(by_a, None, "m/b", 2).is_empty());
    }

    #[test]
    fn unsigned_condition_is_removed_unless_it_is_an_authors() {
        assert!(with_stall(stored("InvalidSelector", "empty"), None, "m/a", 1).is_empty());
        let authors = stored("NoLicence", "none is free");
        assert_eq!(with_stall(authors.clone(), None, "m/a", 1), authors);
    }
}
