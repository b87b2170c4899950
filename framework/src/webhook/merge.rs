//! The three-way merge of JSON by which a webhook keeps what a Rust type does not know.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Map, Value};

/// `base` with the changes that `winner` and `other` have each made to it. Where both have changed the same field, it is
/// as in `winner`. `None` stands for an absent field.
pub(super) fn merge(
    base: Option<&Value>,
    winner: Option<&Value>,
    other: Option<&Value>,
) -> Option<Value> {
    use Value::{Array, Object};
    match (base, winner, other) {
        _ if winner == base => other.cloned(),
        (None | Some(Object(_) | Value::Null), Some(Object(ours)), Some(Object(theirs))) => {
            let keys = BTreeSet::from_iter(ours.keys().chain(theirs.keys()));
            let field = |key: &String| {
                let merged = merge(
                    base.and_then(|base| base.get(key)),
                    ours.get(key),
                    theirs.get(key),
                );
                Some((key.clone(), merged?))
            };
            Some(Object(keys.into_iter().filter_map(field).collect()))
        }
        (Some(Array(base)), Some(Array(ours)), Some(Array(theirs)))
            if base.len() <= theirs.len() =>
        {
            // Where each element of `base` is among theirs. The rest of theirs are new.
            let places = if base.len() == theirs.len() {
                (0..base.len()).map(Some).collect()
            } else {
                origins(theirs, base)
            };
            if places.contains(&None) {
                return winner.cloned();
            }
            let element = |(ours, origin): (&Value, Option<usize>)| match origin {
                Some(index) => merge(base.get(index), Some(ours), theirs.get(places[index]?)),
                None => Some(ours.clone()),
            };
            let edited = ours.iter().zip(origins(base, ours)).filter_map(element);
            let added = theirs
                .iter()
                .enumerate()
                .filter(|(index, added)| !places.contains(&Some(*index)) && !ours.contains(added));
            Some(
                edited
                    .chain(added.map(|(_, added)| added.clone()))
                    .collect(),
            )
        }
        _ => winner.cloned(),
    }
}

/// For each of the `changed` elements, the index of the one in `base` that it has come from. An element is recognised by being
/// unchanged, else by its name, and else by its place in a list that has the same length.
fn origins(base: &[Value], changed: &[Value]) -> Vec<Option<usize>> {
    let tests: [&dyn Fn(usize, usize) -> bool; 4] = [
        &|from, to| from == to && base[from] == changed[to],
        &|from, to| base[from] == changed[to],
        &|from, to| name_of(&base[from]).is_some() && name_of(&base[from]) == name_of(&changed[to]),
        &|from, to| from == to && base.len() == changed.len() && name_of(&base[from]).is_none(),
    ];
    let mut origins = vec![None; changed.len()];
    let mut unused = BTreeSet::from_iter(0..base.len());
    for is_same in tests {
        for (to, origin) in origins
            .iter_mut()
            .enumerate()
            .filter(|(_, origin)| origin.is_none())
        {
            *origin = unused.iter().copied().find(|from| is_same(*from, to));
            origin.inspect(|from| _ = unused.remove(from));
        }
    }
    origins
}

fn name_of(element: &Value) -> Option<&str> {
    element["name"].as_str()
}

/// Takes out of both what they have in common, as far as [`merge`] does not need it when they are its `base` and `other`.
pub(super) fn drop_common(base: &mut Value, other: &mut Value) {
    match (base, other) {
        (Value::Object(base), Value::Object(other)) => drop_common_fields(base, other, None),
        (Value::Array(base), Value::Array(other)) => {
            let names = |list: &[Value]| {
                Option::<Vec<String>>::from_iter(
                    list.iter()
                        .map(|element| name_of(element).map(str::to_owned)),
                )
            };
            let is_unique =
                |names: &Vec<String>| HashSet::<_>::from_iter(names).len() == names.len();
            if names(base)
                .filter(is_unique)
                .is_some_and(|all| Some(all) == names(other))
            {
                for pair in base.iter_mut().zip(other) {
                    if let (Value::Object(base), Value::Object(other)) = pair {
                        drop_common_fields(base, other, Some("name"));
                    }
                }
            }
        }
        _ => {}
    }
}

fn drop_common_fields(
    base: &mut Map<String, Value>,
    other: &mut Map<String, Value>,
    kept: Option<&str>,
) {
    base.retain(|key, value| match other.get_mut(key) {
        Some(same) if same == value => Some(&**key) == kept || other.remove(key).is_none(),
        Some(different) => {
            drop_common(value, different);
            true
        }
        None => true,
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_fields_stay_with_their_element() {
        let named = |name| json!({ "name": name });
        for (base, winner, other, expected) in [
            (
                json!({ "a": 1 }),
                json!({ "b": 2 }),
                json!({ "a": 1, "x": 0 }),
                json!({ "b": 2, "x": 0 }),
            ),
            (
                json!({ "a": 1 }),
                json!({ "a": 2 }),
                json!({ "a": 3 }),
                json!({ "a": 2 }),
            ),
            (
                json!(["a"]),
                json!(["c"]),
                json!(["a", "b"]),
                json!(["c", "b"]),
            ),
            (
                json!({ "a": "0.5", "b": 0 }),
                json!({ "a": "0.5", "b": 0, "c": 1 }),
                json!({ "a": 0.5 }),
                json!({ "a": 0.5, "c": 1 }),
            ),
            (
                json!([named("a")]),
                json!([named("first"), { "name": "a", "image": "2" }]),
                json!([{ "name": "a", "x": 0 }]),
                json!([named("first"), { "name": "a", "image": "2", "x": 0 }]),
            ),
            (
                json!([named("a")]),
                json!([named("b")]),
                json!([{ "name": "a", "x": 0 }]),
                json!([named("b")]),
            ),
            (
                json!([{ "key": 1 }, { "key": 2 }]),
                json!([{ "key": 2 }]),
                json!([{ "key": 1, "x": 1 }, { "key": 2, "x": 2 }]),
                json!([{ "key": 2, "x": 2 }]),
            ),
            (
                json!([{ "key": 1 }]),
                json!([{ "key": 3 }]),
                json!([{ "key": 1, "x": 1 }]),
                json!([{ "key": 3, "x": 1 }]),
            ),
        ] {
            assert_eq!(
                merge(Some(&base), Some(&winner), Some(&other)),
                Some(expected.clone())
            );
            let (mut base, mut other) = (base, other);
            drop_common(&mut base, &mut other);
            assert_eq!(
                merge(Some(&base), Some(&winner), Some(&other)),
                Some(expected),
                "{base} and {other}"
            );
        }
    }
}
