//! Server-side apply, from each manager's last configuration in place of `managedFields`.
//!
//! A manager owns a field for as long as it has the value that the manager applied. Maps merge by key,
//! and so do the [lists](super::lists) that have keys.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{
    answer::Answer,
    kinds::Kind,
    lists::Keys,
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
        if request.parameter("force") != Some("true")
            && conflicts(kind, &merged, &earlier, &wanted, &[])
        {
            return Err(Rejection::conflict(
                kind,
                name,
                "another manager owns a field",
            ));
        }
        remove_dropped(
            kind,
            &mut merged,
            &earlier,
            &wanted,
            &Vec::from_iter(configurations.values()),
            &[],
        );
        merge(kind, &mut merged, &wanted, &[]);
        let mut draft = decode(request, merged)?;
        configurations.insert(manager.into(), wanted);
        draft.applied = Arc::new(configurations);
        let Some(old) = old else {
            if uid.is_some() {
                return Err(Rejection::conflict(kind, name, "uid mismatch"));
            }
            return Ok(Answer::Object(201, self.create(request, draft)?));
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

fn inside<'a>(path: &[&'a str], name: &'a str) -> Vec<&'a str> {
    [path, &[name]].concat()
}

/// Whether `wanted` would change a value that the manager did not put there.
fn conflicts(kind: &Kind, live: &Value, earlier: &Value, wanted: &Value, path: &[&str]) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().any(|(name, field)| {
            conflicts(
                kind,
                &live[name],
                &earlier[name],
                field,
                &inside(path, name),
            )
        }),
        Value::Array(items) if let Some(keys) = Keys::of(kind, path) => items.iter().any(|item| {
            conflicts(
                kind,
                keys.find(live, item),
                keys.find(earlier, item),
                item,
                path,
            )
        }),
        _ => !live.is_null() && live != wanted && live != earlier,
    }
}

/// Removes what the manager owned and has left out, unless one of the `others` owns it too.
fn remove_dropped(
    kind: &Kind,
    live: &mut Value,
    earlier: &Value,
    wanted: &Value,
    others: &[&Value],
    path: &[&str],
) {
    let (Value::Object(live), Value::Object(earlier)) = (live, earlier) else {
        return;
    };
    for (name, applied) in earlier {
        let path = &inside(path, name);
        let wanted = &wanted[name];
        let others = Vec::from_iter(others.iter().map(|it| &it[name]));
        let goes = match live.get_mut(name) {
            Some(inner) if applied.is_object() => {
                remove_dropped(kind, inner, applied, wanted, &others, path);
                wanted.is_null() && inner.as_object().is_some_and(Map::is_empty)
            }
            Some(Value::Array(items)) if let Some(keys) = Keys::of(kind, path) => {
                items.retain_mut(|item| {
                    let [applied, wanted] = [applied, wanted].map(|list| keys.find(list, item));
                    let others = Vec::from_iter(others.iter().map(|list| keys.find(list, item)));
                    remove_dropped(kind, item, applied, wanted, &others, path);
                    applied.is_null() || !wanted.is_null() || others.iter().any(|it| !it.is_null())
                });
                wanted.is_null() && items.is_empty()
            }
            Some(value) => wanted.is_null() && value == applied && !others.contains(&applied),
            None => false,
        };
        if goes {
            live.remove(name);
        }
    }
}

fn merge(kind: &Kind, live: &mut Value, wanted: &Value, path: &[&str]) {
    match (live, wanted) {
        (Value::Object(live), Value::Object(fields)) => {
            for (name, field) in fields {
                merge(
                    kind,
                    live.entry(name).or_insert(Value::Null),
                    field,
                    &inside(path, name),
                );
            }
        }
        (Value::Array(live), Value::Array(items)) if let Some(keys) = Keys::of(kind, path) => {
            for item in items {
                match live.iter_mut().find(|it| keys.are_same(it, item)) {
                    Some(same) => merge(kind, same, item, path),
                    None => live.push(item.clone()),
                }
            }
        }
        (live, _) => *live = wanted.clone(),
    }
}
