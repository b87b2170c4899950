//! Runs one `scale_to`, which knows no revisions.

use serde::Serialize;

use super::{
    blueprint::Blueprint,
    call::Call,
    executor::{Effort, Sources, execute},
    finished::delete_finished_pods,
    judge::Judge,
    report::Rolled,
};
use crate::{
    View,
    children::Template,
    clock,
    plan::{Rollout, Traits},
};

pub(super) async fn scale<V: View<Resource: Serialize>>(
    call: Call<'_, V>,
    template: Template<'_, V::Resource>,
) -> Rolled {
    let sources = Sources {
        blueprints: &[Some(Blueprint::new(&call, template, None))],
        updates: None,
        // Readiness is left to the ranker.
        traits: &|_| Traits::default(),
        shares: None,
    };
    let mut work = match call.shape.clone() {
        Some(shape) => execute(&call, shape, Rollout::of_one_revision(), &sources).await,
        None => Effort::none(call.mistake.clone()),
    };
    // They may be what fills the quota, so a failed create is no reason to keep them.
    if call.mistake.is_none() {
        let deleted = delete_finished_pods(&call).await;
        work.error = work.error.or(deleted.err());
    }
    Rolled::new(&Judge::without_revisions(&call), work, clock::now())
}
