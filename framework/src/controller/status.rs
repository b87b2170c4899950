//! Writes to the owner itself: its status and its finalizer.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::{
    owner::{Owner, OwnerView},
    reconcile::Reconcile,
};
use crate::{
    Child, Error,
    api::{
        conditions::{RECONCILING, STALLED},
        object::{Edit, Entry},
    },
    client::Attempt,
    ownership::CONFLICT_RETRIES,
    queue::{Cause, Priority},
    writer::{Pauses, write_pause},
};

const WRITE_STATUS: &str = "write the status";
/// The reason of `Stalled` when the reconciler has returned a terminal error.
pub(super) const TERMINAL: &str = "TerminalError";

impl<O: Owner> Reconcile<O> {
    pub async fn set_status<S: Serialize + DeserializeOwned>(
        &self,
        status: &S,
    ) -> Result<(), Error> {
        let seen = self.owner();
        let wanted = serde_json::to_value(status).map_err(Error::other)?;
        let edit = |owner: Option<&Child<OwnerView<O>>>| {
            let owner = owner
                .ok_or_else(|| Error::conflict("cannot write the status: the owner is gone"))?;
            let Some(patch) = status_patch::<S>(&owner.status(), &wanted) else {
                return Ok(None);
            };
            // The reconciler may have built on the status that it was given.
            if !owner.has_same_status(&seen) {
                return Err(Error::conflict(
                    "cannot write the status: someone else has just written it",
                ));
            }
            Ok(Some(status_edit(patch)))
        };
        self.patch_owner(WRITE_STATUS, edit).await
    }

    pub async fn set_finalizer(&self, present: bool) -> Result<(), Error> {
        let Some(ours) = &self.controller.finalizer else {
            let message = "there is no finalizer; declare one with `Controller::finalizer`";
            return Err(Error::invalid("UnregisteredFinalizer", message));
        };
        let edit = |owner: &Child<OwnerView<O>>| {
            let others = owner.finalizers.iter().filter(|it| *it != ours);
            let all: Vec<_> = others.chain(present.then_some(ours)).collect();
            // Removed from a living owner, it would be put back by the next pass, for ever.
            let allowed = present != owner.is_deleting();
            (allowed && owner.finalizers.contains(ours) != present)
                .then(|| Edit::metadata("finalizers", json!(all)))
        };
        self.patch_owner("change the finalizers", |owner| Ok(owner.and_then(edit)))
            .await
    }

    /// Patches the newest known version of this very owner, for as long as `edit` has a patch.
    /// `edit` gets `None` once the owner is gone. `action` reads as "cannot {action}".
    pub async fn patch_owner(
        &self,
        action: &'static str,
        edit: impl Fn(Option<&Child<OwnerView<O>>>) -> Result<Option<Edit>, Error>,
    ) -> Result<(), Error> {
        let owners = &self.controller.owners;
        let seen = self.owner();
        let key = &seen.identity().key;
        for _ in 0..=CONFLICT_RETRIES {
            self.pass.ensure_caches_valid()?;
            let ticket = owners.with(|store, _| store.ticket(key));
            let target = self
                .controller
                .cached_owner(key)
                .filter(|it| it.uid() == seen.uid());
            let Some((edit, target)) = edit(target.as_ref())?.zip(target) else {
                return Ok(());
            };
            if let Some(Some((until, error))) = self.pauses(|it| it.get(&action, Instant::now())) {
                self.pass.wake_at(until);
                return Err(error);
            }
            let attempt = owners.objects().patch(target.identity(), edit).await;
            let attempt = attempt.map_err(|error| {
                let error = error.into_error("FailedUpdate", action);
                self.pauses(|it| it.start(action, error.clone(), Instant::now(), write_pause));
                error
            })?;
            owners.take_in(&ticket, seen.uid(), attempt.found().cloned())?;
            if let Attempt::Applied(written) = attempt {
                self.pauses(|it| it.end(&action));
                if let Some(Entry::Decoded(written)) = written {
                    self.wrote_owner(written);
                }
                return Ok(());
            }
        }
        Err(Error::conflict(format!(
            "cannot {action}: the owner keeps changing"
        )))
    }

    /// Runs a `write` to the owner that its reconciler has no need to see. A terminal error would
    /// otherwise be tried again because of its own report, and for ever if its text varies.
    pub async fn without_waking<T>(&self, write: impl Future<Output = T>) -> T {
        let before = self.owner();
        let quiet = &self.controller.quiet_writes;
        let key = &before.identity().key;
        quiet.begin(key);
        let result = write.await;
        let from = before.identity().version;
        let to = self.owner().identity().version;
        if quiet
            .end(key)
            .iter()
            .any(|change| *change != (Some(from), Some(to)))
        {
            self.controller
                .queue
                .wake(key, Priority::Owner, Cause::change::<O>(key));
        }
        result
    }

    pub fn pauses<T>(
        &self,
        action: impl FnOnce(&mut Pauses<&'static str, Error>) -> T,
    ) -> Option<T> {
        self.record(|record| action(&mut record.write_pauses))
    }
}

/// `None` if `stored` has all that is `wanted`. `S` is the type of the status.
fn status_patch<S: Serialize + DeserializeOwned>(stored: &Value, wanted: &Value) -> Option<Value> {
    if wanted == stored {
        return None;
    }
    // Read through the status type, so that only fields which it knows are ever removed.
    let known = S::deserialize(stored).and_then(serde_json::to_value);
    let known = known.unwrap_or_default();
    let mut wanted = wanted.clone();
    if known["conditions"].is_array() {
        carry_over_stall(stored, &mut wanted);
    }
    merge_patch(stored, &known, &wanted)
}

pub(super) fn status_edit(patch: Value) -> Edit {
    let body = Map::from_iter([("status".to_owned(), patch)]);
    Edit {
        body,
        subresource: Some("status".into()),
        ..Edit::default()
    }
}

/// A reconciler that builds its conditions afresh would take the terminal `Stalled` off in each pass,
/// only for it to be put back. So it is carried over from the `stored` status into the `wanted` one.
fn carry_over_stall(stored: &Value, wanted: &mut Value) {
    let is_stall = |it: &&Value| it["type"] == STALLED;
    let stall = stored["conditions"]
        .as_array()
        .and_then(|all| all.iter().find(is_stall));
    if let Some(stall) = stall.filter(|it| it["reason"] == TERMINAL)
        && let Some(wanted) = wanted.as_object_mut()
    {
        match wanted.entry("conditions").or_insert(Value::Null) {
            Value::Array(all) if !all.iter().any(|it| is_stall(&it)) => {
                // Tools go by whichever of these two comes first.
                let at = all.iter().position(|it| it["type"] == RECONCILING);
                all.insert(at.unwrap_or(all.len()), stall.clone());
            }
            none @ Value::Null => *none = json!([stall]),
            _ => {}
        }
    }
}

/// The JSON merge patch that gives `stored` the fields of `wanted`, and removes those that only
/// `known` has. `None` if it would change nothing.
fn merge_patch(stored: &Value, known: &Value, wanted: &Value) -> Option<Value> {
    let (Value::Object(_), Value::Object(fields)) = (stored, wanted) else {
        // A list is replaced whole, so one that reads the same keeps what the type cannot see.
        let same = stored == wanted || (stored.is_array() && known == wanted);
        return (!same).then(|| wanted.clone());
    };
    let names = fields
        .keys()
        .chain(known.as_object().into_iter().flat_map(Map::keys));
    let changes = names.filter_map(|name| {
        Some((
            name.clone(),
            merge_patch(&stored[name], &known[name], &wanted[name])?,
        ))
    });
    Some(changes.collect::<Map<_, _>>())
        .filter(|changes| !changes.is_empty())
        .map(Value::Object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patch_removes_known_fields_and_keeps_foreign_ones() {
        let stored = json!({ "ready": 1, "gone": 2, "foreign": 3, "zones": { "a": 1, "b": 1 } });
        let known = json!({ "ready": 1, "gone": 2, "zones": { "a": 1, "b": 1 } });
        let wanted = json!({ "ready": 1, "zones": { "a": 2 } });
        let patch = json!({ "gone": null, "zones": { "a": 2, "b": null } });
        assert_eq!(merge_patch(&stored, &known, &wanted), Some(patch));
    }

    #[test]
    fn null_and_absent_fields_are_the_same() {
        let stored = json!({ "ready": 1 });
        let wanted = json!({ "ready": 1, "note": null });
        assert_eq!(merge_patch(&stored, &wanted, &wanted), None);
    }

    #[test]
    fn zero_that_is_not_stored_yet_is_written() {
        let wanted = json!({ "ready": 0 });
        assert_eq!(
            merge_patch(&json!({}), &wanted, &wanted),
            Some(wanted.clone())
        );
        assert_eq!(
            merge_patch(&Value::Null, &Value::Null, &wanted),
            Some(wanted)
        );
    }
}
