//! Repairs an object after someone has edited the key of a list's item, such as a Service's port number.
//!
//! An apply takes the edited item for someone else's, and adds the declared one beside it. The two then clash
//! by their name, and no apply can remove the first.

use serde_json::{Map, Value, json};

use crate::{
    Error, Meta, View,
    api::object::{Edit, Style},
    client::Attempt,
    writer::{Intent, Write, Writer},
};

/// Puts the declared items in the place of those that clash with them, in the lists of these names.
/// `None` if there are no such items, or if the declared ones are invalid by themselves.
pub(super) async fn remove<V: View>(
    writer: &Writer<V>,
    object: &Meta,
    declared: &Map<String, Value>,
    lists: &[&str],
    manager: &str,
) -> Result<Option<Attempt<V>>, Error> {
    let read = async || {
        writer
            .read_json(object.name())
            .await
            .map_err(|error| error.into_error("FailedApply", "read a dependent"))
    };
    let patch = async |target: &Meta, edit: Edit| {
        let edit = Edit {
            style: Style::MergeBy(manager.into()),
            ..edit
        };
        writer
            .send(Write::Patch {
                target,
                intent: Intent::Patch,
                edit,
            })
            .await
    };

    let live = read().await?;
    let mut edit = Edit::default();
    for (name, wanted) in declared.iter().filter(|(name, _)| *name != "metadata") {
        let mut field = live[name].clone();
        replace_items(&mut field, wanted, name, lists);
        edit.body
            .extend((field != live[name]).then(|| (name.clone(), field)));
    }
    if edit.body.is_empty() {
        return Ok(None);
    }
    let repaired = match patch(object, edit).await {
        Ok(Attempt::Applied(Some(repaired))) => repaired,
        Err(error) if error.is_refusal() => return Ok(None),
        other => return other.map(Some),
    };

    // While that patch owns the items too, an apply that leaves one out would not remove it.
    let live = read().await?;
    let managers = live["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    let others = Vec::from_iter(
        managers.filter(|it| it["manager"] != manager || it["operation"] != "Update"),
    );
    patch(
        repaired.meta(),
        Edit::metadata("managedFields", json!(others)),
    )
    .await
    .map(Some)
}

/// `field` is the name of `live` in the object around it.
fn replace_items(live: &mut Value, wanted: &Value, field: &str, lists: &[&str]) {
    match (live, wanted) {
        (Value::Object(live), Value::Object(_)) => {
            for (name, inner) in live {
                replace_items(inner, &wanted[name], name, lists);
            }
        }
        (Value::Array(live), Value::Array(wanted)) if lists.contains(&field) => {
            let can_stay = |item: &Value| {
                item["name"].is_string()
                    && wanted
                        .iter()
                        .all(|it| it["name"].is_string() && it["name"] != item["name"])
            };
            live.retain(can_stay);
            live.splice(..0, wanted.iter().cloned());
        }
        (Value::Array(live), Value::Array(wanted)) => {
            for item in live {
                if let Some(same) = wanted
                    .iter()
                    .find(|it| it["name"].is_string() && it["name"] == item["name"])
                {
                    replace_items(item, same, "", lists);
                }
            }
        }
        _ => {}
    }
}
