//! The `scale` subresource: a view of an object's replica counts.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json};
use workload_sdk::Selector;

use super::{
    answer::Answer,
    kinds::ScalePaths,
    object::Object,
    patch,
    rejection::{Rejection, Result},
    request::{Request, Verb},
    state::Server,
    write::decode,
};

impl Server {
    pub(super) fn serve_scale(&mut self, request: &Request) -> Result<Answer> {
        let (kind, name) = (&request.kind, &request.key.name);
        let paths = kind.scale.as_ref();
        let paths = paths.ok_or_else(|| Rejection::unmodelled(request))?;
        let old = self.existing(kind, &request.key)?;
        let scale = match request.verb {
            Verb::Update => (*request.body).clone(),
            Verb::Patch => patch::apply(request, view(&old, paths))?,
            _ => return Ok(Answer::Json(200, view(&old, paths))),
        };
        // A patch of a custom resource's scale ignores the UID.
        let heeds_uid = kind.schema.is_none() || request.verb == Verb::Update;
        if heeds_uid
            && scale["metadata"]["uid"]
                .as_str()
                .is_some_and(|it| it != old.uid())
        {
            return Err(Rejection::conflict(
                kind,
                name,
                "the UID precondition failed",
            ));
        }
        let replicas = Option::<i32>::deserialize(&scale["spec"]["replicas"]);
        let replicas = replicas.map_err(Rejection::bad_request)?.unwrap_or(0);
        if replicas < 0 {
            let why = "must be greater than or equal to 0";
            return Err(Rejection::invalid(kind, name, "spec.replicas", why));
        }

        let fields = paths.wanted.rsplit('/').filter(|field| !field.is_empty());
        let change = fields.fold(json!(replicas), |inner, field| json!({ field: inner }));
        let mut json = old.json().clone();
        json_patch::merge(&mut json, &change);
        let mut new = decode(request, json)?;
        if let Some(version) = scale["metadata"]["resourceVersion"].as_str() {
            new.metadata.resource_version = Some(version.into());
        }
        let updated = self.update(request, &old, new)?;
        Ok(Answer::Json(200, view(&updated, paths)))
    }
}

fn view(object: &Object, paths: &ScalePaths) -> Value {
    let read = |pointer: &String| object.json().pointer(pointer);
    let count = |pointer| read(pointer).and_then(Value::as_i64).unwrap_or(0);
    let mut scale = json!({
        "kind": "Scale",
        "apiVersion": "autoscaling/v1",
        "spec": {},
        "status": { "replicas": count(&paths.current) },
    });
    for field in [
        "name",
        "namespace",
        "uid",
        "resourceVersion",
        "creationTimestamp",
    ] {
        if let Some(value) = object["metadata"].get(field) {
            scale["metadata"][field] = value.clone();
        }
    }
    if count(&paths.wanted) != 0 {
        scale["spec"]["replicas"] = json!(count(&paths.wanted));
    }
    let selector = paths.selector.as_ref().and_then(read).and_then(as_text);
    if let Some(selector) = selector.filter(|it| !it.is_empty()) {
        scale["status"]["selector"] = json!(selector);
    }
    scale
}

fn as_text(selector: &Value) -> Option<String> {
    if let Some(text) = selector.as_str() {
        return Some(text.into());
    }
    let selector = LabelSelector::deserialize(selector).ok()?;
    Some(Selector::try_from(&selector).ok()?.to_string())
}
