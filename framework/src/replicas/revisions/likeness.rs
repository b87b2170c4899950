//! Asks the API server whether two children that are written differently are the same.

use k8s_openapi::api::core::v1::PodTemplate;
use kube::Resource;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Error, View,
    api::object::is_pod,
    api::object::{
        Name,
        comparable::{add_missing_volumes, body_of},
        noun,
    },
    client::{ApiError, dry_run},
    ownership::{Draft, derive_name},
    writer::{FAILED_CREATE, Writer},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Likeness {
    Same,
    Different,
    /// The server would not show the two, for a cause that may pass.
    Unknown,
}

/// Whether the API server would store each of `ours` as it would its counterpart among `theirs`.
pub(super) async fn compare_new<V: View<Resource: Serialize>>(
    writer: &Writer<V>,
    ours: &[V::Resource],
    theirs: &[V::Resource],
) -> Result<Likeness, Error> {
    if ours.len() != theirs.len() {
        return Ok(Likeness::Different);
    }
    for (ours, theirs) in ours.iter().zip(theirs) {
        if json!(ours) != json!(theirs) {
            match compare_pair(writer, [ours, theirs]).await? {
                Likeness::Same => {}
                other => return Ok(other),
            }
        }
    }
    Ok(Likeness::Same)
}

/// Whether the API server would store the two objects alike. Both are sent now, so that no change of
/// the server's defaults can come between them.
async fn compare_pair<V: View<Resource: Serialize>>(
    writer: &Writer<V>,
    objects: [&V::Resource; 2],
) -> Result<Likeness, Error> {
    let [a, b] = objects.map(serde_json::to_value);
    let a = a.map_err(Error::other)?;
    let b = b.map_err(Error::other)?;
    if is_pod::<V>() {
        // This spares the usual release any question.
        if !images(&a).eq(images(&b)) {
            return Ok(Likeness::Different);
        }
        // A template meets no admission, which could hide a difference or add one.
        let answers = futures::join!(as_template(writer, a), as_template(writer, b));
        match likeness::<V>(answers)? {
            Likeness::Unknown => {}
            known => return Ok(known),
        }
    }
    let stored = async |object| {
        let stored = as_stored(writer, object).await?;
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

/// A new child as the API server would store it, under a name that no child has.
pub(in crate::replicas) async fn as_stored<V: View<Resource: Serialize>>(
    writer: &Writer<V>,
    object: &V::Resource,
) -> Answer {
    let draft =
        Draft::new(object, &writer.owner).map_err(|error| ApiError::Unsent(error.to_string()))?;
    let body = draft.body(&unused_name(writer), None);
    send::<V::Resource, V>(writer, body).await
}

/// A Pod's metadata and spec as the API server would store them in a template.
pub(in crate::replicas) async fn as_template<V: View>(
    writer: &Writer<V>,
    mut pod: Value,
) -> Answer {
    if let Some(spec) = pod.get_mut("spec") {
        add_missing_volumes(spec);
    }
    let template = json!({
        "metadata": { "name": &*unused_name(writer) },
        "template": { "metadata": inherited_by_child(&pod), "spec": pod["spec"] },
    });
    let stored = send::<PodTemplate, V>(writer, template.to_string().into()).await?;
    Ok(stored.map(|stored| stored["template"].clone()))
}

fn inherited_by_child(object: &Value) -> Value {
    let fields = ["annotations", "finalizers", "labels"];
    Value::from_iter(fields.map(|field| (field, object["metadata"][field].clone())))
}

/// It is the same each time, in case admission copies the name into the object.
fn unused_name<V: View>(writer: &Writer<V>) -> Name {
    derive_name("dry-run-", writer.owner.uid())
}

async fn send<K: Resource<DynamicType = ()>, V: View>(writer: &Writer<V>, body: Vec<u8>) -> Answer {
    dry_run::<K>(writer.client(), &writer.owner.key.namespace, body).await
}
