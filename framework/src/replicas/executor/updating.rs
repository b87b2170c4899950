//! The step that gives victims the wanted revision in place.

use serde::Serialize;

use super::state::Executor;
use crate::{
    Error, Meta, View,
    api::object::{Edit, Entry, Name},
    client::Attempt,
    plan::{Outcome, WANTED},
    ranker::Victim,
    replicas::in_place::Refused,
    writer::{Intent, REQUESTS_AT_ONCE, Write, concurrently},
};

const NOT_IN_PLACE: &str = "NotUpdatedInPlace";

impl<V: View<Resource: Serialize>> Executor<'_, V> {
    /// Returns the victims' names.
    pub(super) async fn update(&mut self, victims: Vec<Victim<V>>) -> Vec<Name> {
        let this = &*self;
        let update = |victim| async move { (this.update_replica(&victim).await, victim) };
        let mut names = Vec::new();
        for (result, victim) in concurrently(REQUESTS_AT_ONCE, victims, update).await {
            self.progress.record_removal(
                victim.child(),
                *result.as_ref().unwrap_or(&Outcome::Failed),
                &self.seen,
            );
            self.removal_errors.extend(result.err());
            names.push(victim.child().identity().key.name.clone());
        }
        names
    }

    async fn update_replica(&self, victim: &Victim<V>) -> Result<Outcome, Error> {
        let entry = Entry::Decoded(victim.child().clone());
        if !self.is_still_as_planned(victim) {
            return Ok(Outcome::Changed);
        }
        if let Some(group) = self.call.group_of(entry.meta())
            && !self.is_as_planned(&group).await?
        {
            return Ok(Outcome::Changed);
        }
        let wanted = &self.goal.rollout.revisions[WANTED].id;
        let edits = self
            .sources
            .updates
            .and_then(|updates| updates.edits(self.call.members_of(&entry), wanted));
        let mut edits = edits.into_iter().flatten();
        // The first member decides for its group. If another's write fails, a later pass sends it again.
        let Some((first, edit)) = edits.next() else {
            self.fall_back(
                entry.meta(),
                "its template has changed in more than can be updated",
            );
            return Ok(Outcome::Changed);
        };
        if !self
            .send_update(&first, edit, Intent::Update(victim.rule()))
            .await?
        {
            return Ok(Outcome::Changed);
        }
        for (member, edit) in edits {
            if let Err(error) = self
                .send_update(&member, edit, Intent::Update(victim.rule()))
                .await
            {
                self.writer.pass.fail(error);
            }
        }
        Ok(Outcome::Updated)
    }

    /// Sends the write that changes a child's revision, and returns whether it has.
    pub(super) async fn send_update(
        &self,
        target: &Meta,
        edit: Edit,
        intent: Intent,
    ) -> Result<bool, Error> {
        let label = &self.call.revision_label;
        let cause = match self
            .writer
            .send(Write::Patch {
                target,
                intent,
                edit,
            })
            .await
        {
            Ok(Attempt::Applied(Some(after)))
                if after.meta().labels().get(label) == target.labels().get(label) =>
            {
                "admission has undone the change".to_owned()
            }
            Ok(attempt) => return Ok(matches!(attempt, Attempt::Applied(_))),
            Err(error) if error.is_refusal() => error.message().to_owned(),
            Err(error) => return Err(error),
        };
        self.fall_back(target, &cause);
        Ok(false)
    }

    /// From now on, the planner takes `child` for one that can only be replaced.
    pub(super) fn fall_back(&self, child: &Meta, cause: &str) {
        if self
            .writer
            .remember(|Refused(names)| names.insert(child.key.name.clone()))
            == Some(true)
        {
            let message = format!(
                "{} is replaced, and not updated in place: {cause}",
                child.name()
            );
            self.writer.pass.warn(&Error::new(NOT_IN_PLACE, message));
        }
    }
}
