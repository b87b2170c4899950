//! Server-side apply, from each manager's last configuration in place of `managedFields`.
//!
//! A manager owns a field for as long as it has the value that the manager applied. Maps merge by key,
//! and so do owner references and finalizers. Any other list is replaced whole.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{
    answer::Answer,
    object::Configurations,
    rejection::{Rejection, Result},
    request::Request,
    state::Server,
    write::{STALE, decode},
};

impl Server {
    pub(super) fn serve_apply(&mut self, request: &Request) -> Result<Answer> {
        let (kind, name) = (&request.kind, &request.key.name);
        let Some(manager) = request.parameter("fieldManager") else {
            return Err(Rejection::invalid(
                kind,
                name,
                "fieldManager",
                "is required for apply patch",
            ));
        };
        let old = self.store.get(&request.key).cloned();
        let mut configurations = old
            .as_ref()
            .map(|it| Configurations::clone(it.applied()))
            .unwrap_or_default();
        let mut wanted = (*request.body).clone();
        let Some(metadata) = wanted.get_mut("metadata").and_then(Value::as_object_mut) else {
            return Err(Rejection::bad_request("an apply patch needs metadata"));
        };
        let (uid, version) = (metadata.remove("uid"), metadata.remove("resourceVersion"));
        if kind.has_status
            && let Some(fields) = wanted.as_object_mut()
        {
            fields.remove("status");
        }
        let earlier = configurations.remove(manager).unwrap_or_default();
        let mut merged = old.as_ref().map_or(Value::Null, |it| it.json().clone());
        if request.parameter("force") != Some("true") && conflicts(&merged, &earlier, &wanted, "") {
            return Err(Rejection::conflict(
                kind,
                name,
                "another manager owns a field",
            ));
        }
        remove_dropped(
            &mut merged,
            &earlier,
            &wanted,
            &Vec::from_iter(configurations.values()),
        );
        merge(&mut merged, &wanted, "");
        let mut draft = decode(request, merged)?;
        configurations.insert(manager.into(), wanted);
        draft.applied = Arc::new(configurations);
        let Some(old) = old else {
            if uid.is_some() {
                return Err(Rejection::conflict(kind, name, "uid mismatch"));
            }
            return Ok(Answer::Object(201, self.create(kind, draft)?));
        };
        if version.is_some_and(|it| it != old["metadata"]["resourceVersion"]) {
            return Err(Rejection::conflict(kind, name, STALE));
        }
        if let Some(Value::String(uid)) = uid {
            draft.metadata.uid = Some(uid);
        }
        Ok(Answer::Object(200, self.update(request, &old, draft)?))
    }
}

fn merges_by_item(field: &str) -> bool {
    matches!(field, "ownerReferences" | "finalizers")
}

fn is_same_item(a: &Value, b: &Value) -> bool {
    a == b || (a["uid"].is_string() && a["uid"] == b["uid"])
}

/// Whether `wanted` would change a value that the manager did not put there.
fn conflicts(live: &Value, earlier: &Value, wanted: &Value, field: &str) -> bool {
    match wanted {
        Value::Object(fields) => fields
            .iter()
            .any(|(name, it)| conflicts(&live[name], &earlier[name], it, name)),
        _ => !merges_by_item(field) && !live.is_null() && live != wanted && live != earlier,
    }
}

/// Removes what the manager owned and has left out, unless one of the `others` owns it too.
fn remove_dropped(live: &mut Value, earlier: &Value, wanted: &Value, others: &[&Value]) {
    let (Value::Object(live), Value::Object(earlier)) = (live, earlier) else {
        return;
    };
    for (name, applied) in earlier {
        let (wanted, others) = (
            &wanted[name],
            Vec::from_iter(others.iter().map(|it| &it[name])),
        );
        let has = |list: &Value, item: &Value| {
            list.as_array()
                .into_iter()
                .flatten()
                .any(|it| is_same_item(it, item))
        };
        let goes = match live.get_mut(name) {
            Some(inner) if applied.is_object() => {
                remove_dropped(inner, applied, wanted, &others);
                wanted.is_null() && inner.as_object().is_some_and(Map::is_empty)
            }
            Some(Value::Array(items)) if merges_by_item(name) => {
                let keeps = |item: &Value| {
                    !has(applied, item)
                        || has(wanted, item)
                        || others.iter().any(|it| has(it, item))
                };
                *items = items.iter().filter(|it| keeps(it)).cloned().collect();
                false
            }
            Some(value) => wanted.is_null() && value == applied && !others.contains(&applied),
            None => false,
        };
        if goes {
            live.remove(name);
        }
    }
}

fn merge(live: &mut Value, wanted: &Value, field: &str) {
    match (live, wanted) {
        (Value::Object(live), Value::Object(fields)) => {
            for (name, value) in fields {
                merge(live.entry(name).or_insert(Value::Null), value, name);
            }
        }
        (Value::Array(live), Value::Array(items)) if merges_by_item(field) => {
            for item in items {
                match live.iter_mut().find(|it| is_same_item(it, item)) {
                    Some(same) => *same = item.clone(),
                    None => live.push(item.clone()),
                }
            }
        }
        (live, _) => *live = wanted.clone(),
    }
}
