//! What the API server is asked before a rollout costs a child: whether a new child would be admitted,
//! and whether two children that are written differently are the same.

use std::any::TypeId;

use k8s_openapi::api::core::v1::{Pod, PodTemplate};
use kube::Resource;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    blueprint::Blueprint,
    create::{FAILED_CREATE, Wording},
    handle::Children,
    naming::Naming,
};
use crate::{
    Error, Selector, View,
    api::object::{
        Name, Uid,
        comparable::{add_missing_volumes, body_of},
        noun,
    },
    client::{ApiError, dry_run},
    ownership::{Draft, derive_name, generate_name},
    tracking::{NAMESPACE_TERMINATING, Purpose, Reservation, write_pause},
};

/// The verb under which a failed dry run is paused.
const DRY_RUN: &str = "dry run";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Likeness {
    Same,
    Different,
    /// The server would not show the two, for a cause that may pass.
    Unknown,
}

/// Fails unless the API server would admit the child of `key`, or without one any child of `blueprint`.
/// After a failure, it fails without a request until a growing pause has passed.
pub(crate) async fn check_admission<O, V: View<Resource: Serialize>>(
    children: &Children<O, V>,
    blueprint: &Blueprint<'_, V::Resource>,
    key: Option<(&Name, &Naming<V>)>,
) -> Result<(), Error> {
    let revision = blueprint.label().map_or("", |(_, id)| id);
    let pause = (Uid::from(revision), DRY_RUN);
    let paused = children.tracked(|state| state.write_pauses.get(&pause, Instant::now()));
    if let Some((until, error)) = paused.flatten() {
        children.wake_at(until);
        return Err(error);
    }
    let Err(error) = try_child(children, blueprint, key).await else {
        children.tracked(|state| state.write_pauses.end(&pause));
        return Ok(());
    };
    let (cause, now) = (error.clone(), Instant::now());
    if let Some(until) =
        children.tracked(|it| it.write_pauses.start(pause, cause, now, write_pause))
    {
        children.wake_at(until);
    }
    // The owner is about to go with its namespace, which accepts no events either.
    if error.reason() != NAMESPACE_TERMINATING {
        children.pass.warn(&error);
    }
    Err(error)
}

async fn try_child<O, V: View<Resource: Serialize>>(
    children: &Children<O, V>,
    blueprint: &Blueprint<'_, V::Resource>,
    key: Option<(&Name, &Naming<V>)>,
) -> Result<(), Error> {
    let prefix = &*blueprint.name_prefix;
    let reservation = match key {
        Some((key, naming)) => children.reservation_for(key, naming, prefix, &[]),
        None => {
            let purpose = Purpose::Group(Selector::everything());
            let reserved = children.listing().reserved.clone();
            let reserved = reserved.into_iter().find(|it| it.serves(&purpose));
            reserved.unwrap_or_else(|| Reservation::new(generate_name(prefix), purpose))
        }
    };
    let reservation = blueprint.draft(reservation, children).await?;

    let prefix = Some(prefix).filter(|_| !key.is_some_and(|(_, naming)| naming.fixes_names()));
    let mut wording = Wording::new::<V>(reservation.name(), prefix);
    wording.action += " in a dry run, so its template is not rolled out";
    let draft = reservation.draft();
    let draft = draft.filter(|draft| children.claimant.admits_labels(draft.labels()));
    let draft = draft.ok_or_else(|| wording.error("its labels do not match the selector"))?;
    let body = draft
        .body(reservation.name(), prefix)
        .map_err(Error::other)?;
    let answer = send::<V::Resource, O, V>(children, body).await;
    answer.map_err(|error| wording.api_error(error))?;

    // What the author's `make` has made is used for the real create.
    if reservation.has_reusable_draft() {
        children.tracked(|state| state.reserve(reservation));
    }
    Ok(())
}

/// Whether the API server would store the two objects alike. Both are sent now, so that no change of
/// the server's defaults can come between them.
pub(crate) async fn compare_new<O, V: View<Resource: Serialize>>(
    children: &Children<O, V>,
    objects: [&V::Resource; 2],
) -> Result<Likeness, Error> {
    let [a, b] = objects.map(serde_json::to_value);
    let (a, b) = (a.map_err(Error::other)?, b.map_err(Error::other)?);
    if is_pod::<V>() {
        // This spares the usual release any question.
        if !images(&a).eq(images(&b)) {
            return Ok(Likeness::Different);
        }
        // A template meets no admission, which could hide a difference or add one.
        let answers = futures::join!(as_template(children, a), as_template(children, b));
        match likeness::<V>(answers)? {
            Likeness::Unknown => {}
            known => return Ok(known),
        }
    }
    let stored = async |object| {
        let stored = as_stored(children, object).await?;
        Ok(stored.map(|it| json!([inherited_by_child(&it), body_of(it)])))
    };
    likeness::<V>(futures::join!(stored(objects[0]), stored(objects[1])))
}

fn images(pod: &Value) -> impl Iterator<Item = &Value> {
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    containers.map(|container| &container["image"])
}

type Answer = Result<Option<Value>, ApiError>;

fn likeness<V: View>(answers: (Answer, Answer)) -> Result<Likeness, Error> {
    match answers {
        (Ok(Some(a)), Ok(Some(b))) if a == b => Ok(Likeness::Same),
        (Ok(Some(_)), Ok(Some(_))) => Ok(Likeness::Different),
        (Err(error), _) | (_, Err(error)) if error.code() == Some(422) => Ok(Likeness::Different),
        (Err(error), _) | (_, Err(error)) if !error.is_refusal() => {
            let action = format!("compare two templates of a {}", noun::<V>());
            Err(error.into_error(FAILED_CREATE, &action))
        }
        _ => Ok(Likeness::Unknown),
    }
}

pub(super) fn is_pod<V: View>() -> bool {
    TypeId::of::<V::Resource>() == TypeId::of::<Pod>()
}

/// A new child as the API server would store it, under a name that no child has.
pub(super) async fn as_stored<O, V: View<Resource: Serialize>>(
    children: &Children<O, V>,
    object: &V::Resource,
) -> Answer {
    let unsent = |error: &dyn std::fmt::Display| ApiError::Unsent(error.to_string());
    let draft = Draft::new(object, &children.claimant).map_err(|error| unsent(&error))?;
    let body = draft.body(&unused_name(children), None);
    send::<V::Resource, O, V>(children, body.map_err(|error| unsent(&error))?).await
}

/// A Pod's metadata and spec as the API server would store them in a template.
pub(super) async fn as_template<O, V: View>(children: &Children<O, V>, mut pod: Value) -> Answer {
    if let Some(spec) = pod.get_mut("spec") {
        add_missing_volumes(spec);
    }
    let template = json!({
        "metadata": { "name": &*unused_name(children) },
        "template": { "metadata": inherited_by_child(&pod), "spec": pod["spec"] },
    });
    let stored = send::<PodTemplate, O, V>(children, template.to_string().into()).await?;
    Ok(stored.map(|stored| stored["template"].clone()))
}

fn inherited_by_child(object: &Value) -> Value {
    let fields = ["annotations", "finalizers", "labels"];
    Value::from_iter(fields.map(|field| (field, object["metadata"][field].clone())))
}

/// It is the same each time, in case admission copies the name into the object.
fn unused_name<O, V: View>(children: &Children<O, V>) -> Name {
    derive_name("dry-run-", children.owner_uid())
}

async fn send<K: Resource<DynamicType = ()>, O, V: View>(
    children: &Children<O, V>,
    body: Vec<u8>,
) -> Answer {
    let client = children.kind.cache.objects().client();
    dry_run::<K>(client, &children.claimant.key.namespace, body).await
}
