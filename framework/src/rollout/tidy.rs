//! What follows the work on the children: moving `currentRevision` on, and dropping old revisions.

use kube::Resource;

use super::{builder::Rollout, counts::Judge};
use crate::{Error, State, View, api::object::Entry, plan::MAX_PER_CALL, revisions::History};

impl<O, V: View, By> Rollout<'_, O, V, By>
where
    O: Resource<DynamicType = ()> + Send + Sync,
{
    /// Until a rollout has completed, the first revision that shows itself to work stands in for it.
    pub(super) async fn find_first_current(
        &self,
        history: &History<O>,
        judge: &Judge<V>,
    ) -> Result<(), Error> {
        if history.current().is_some() {
            return Ok(());
        }
        let mut active = self.children.entries();
        active.retain(|entry| self.policy.state(entry) == State::Active);
        for revision in history.list() {
            let is_its_own = |entry: &&Entry<V>| judge.revision_of(entry) == Some(&revision.id);
            let mut own = active.iter().filter(is_its_own).peekable();
            if own.peek().is_none() {
                continue;
            }
            if own.any(|entry| judge.traits(entry).available) {
                history.mark_first_to_work(&revision.id).await?;
            }
            // A later revision is a canary beside this one, and must complete its rollout.
            break;
        }
        Ok(())
    }

    /// Deletes the revisions beyond the history's limit, each after its dead children. One stays while it
    /// has any other child.
    pub(super) async fn prune(
        &self,
        history: &History<O>,
        wanted: &str,
        judge: &Judge<V>,
    ) -> Result<(), Error> {
        for id in history.beyond_limit(wanted, self.settings.history_limit) {
            let mut own = self.children.entries();
            own.retain(|entry| judge.revision_of(entry) == Some(&id));
            if !own.iter().all(|entry| self.is_dead(entry)) {
                continue;
            }
            own.retain(|entry| !entry.meta().is_deleting());
            for child in own.iter().filter_map(Entry::child).take(MAX_PER_CALL) {
                self.children.delete(child).await?;
            }
            if own.len() <= MAX_PER_CALL {
                history.delete(&id).await?;
            }
        }
        Ok(())
    }

    /// A child that only the author's `classify` calls finished may hold data, and is left to the author.
    fn is_dead(&self, entry: &Entry<V>) -> bool {
        let has_ended = |state| matches!(state, State::Succeeded | State::Failed);
        has_ended(entry.state())
            && has_ended(self.policy.state(entry))
            && !entry.child().is_some_and(&*self.policy.protect)
    }
}
