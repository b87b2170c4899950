//! Creates, updates and patches.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    answer::Answer,
    kinds::Kind,
    object::{Draft, Object},
    patch, pods,
    rejection::{Rejection, Result},
    request::{Request, Subresource},
    schema,
    state::Server,
    validation,
    webhooks::Phase,
};

pub(super) const STALE: &str =
    "the object has been modified; please apply your changes to the latest version and try again";

impl Server {
    pub(super) fn serve_create(&mut self, request: &Request) -> Result<Answer> {
        let draft = decode(request, (*request.body).clone())?;
        Ok(Answer::Object(201, self.create(request, draft)?))
    }

    pub(super) fn serve_update(&mut self, request: &Request) -> Result<Answer> {
        let (kind, name) = (&request.kind, &request.key.name);
        let mut draft = decode(request, (*request.body).clone())?;
        let creates = kind.creates_on_update && request.subresource.is_none();
        let old = self.existing(kind, &request.key);
        let uid = old.as_ref().ok().map(Object::uid);
        if (creates || old.is_ok())
            && draft
                .metadata
                .uid
                .as_deref()
                .is_some_and(|it| Some(it) != uid)
        {
            return Err(Rejection::conflict(
                kind,
                name,
                "the UID precondition failed",
            ));
        }
        if creates && old.is_err() {
            draft.metadata.resource_version = None;
            return Ok(Answer::Object(201, self.create(request, draft)?));
        }
        Ok(Answer::Object(200, self.update(request, &old?, draft)?))
    }

    pub(super) fn serve_patch(&mut self, request: &Request) -> Result<Object> {
        let old = self.existing(&request.kind, &request.key)?;
        let draft = decode(request, patch::apply(request, old.json().clone())?)?;
        self.update(request, &old, draft)
    }

    pub(super) fn create(&mut self, request: &Request, mut draft: Draft) -> Result<Object> {
        let kind = &request.kind;
        self.admit(Phase::Mutating, request, None, Some(&mut draft))?;
        let Draft { metadata, body, .. } = &mut draft;
        if let Some(namespace) = &metadata.namespace {
            self.admit_into(namespace)?;
        }
        if let (None, Some(prefix)) = (&metadata.name, &metadata.generate_name) {
            metadata.name = Some(self.generate_name(prefix));
        }
        metadata.uid = Some(self.generate_uid());
        metadata.creation_timestamp = Some(self.store.time());
        metadata.deletion_timestamp = None;
        metadata.deletion_grace_period_seconds = None;
        if kind.has_generation {
            metadata.generation = Some(1);
        }
        // A node registers itself with its status.
        if kind.has_status && !kind.is("Node") {
            set_field(body, "status", &initial_status(kind));
        }
        set_defaults(kind, body);

        let name = metadata.name.as_deref().unwrap_or_default();
        let invalid = |(field, why)| Rejection::invalid(kind, name, field, why);
        validation::check(metadata).map_err(invalid)?;
        validation::check_built_in(kind, metadata, body).map_err(invalid)?;
        if kind.is("Pod") {
            pods::check(body).map_err(invalid)?;
        } else if kind.is("PodTemplate") {
            pods::check(&body["template"]).map_err(invalid)?;
        }
        if metadata.resource_version.is_some() {
            let message = "resourceVersion should not be set on objects to be created";
            return Err(Rejection::new(500, "", message));
        }
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        if self
            .store
            .get(&super::Key::new(kind, namespace, name))
            .is_some()
        {
            let message = format!("{} {name:?} already exists", kind.plural);
            return Err(Rejection::new(409, "AlreadyExists", message));
        }
        self.admit(Phase::Validating, request, None, Some(&mut draft))?;
        Ok(self.store.insert(kind, draft))
    }

    pub(super) fn update(
        &mut self,
        request: &Request,
        old: &Object,
        mut new: Draft,
    ) -> Result<Object> {
        let (kind, name) = (&request.kind, old.name());
        let invalid = |(field, why)| Rejection::invalid(kind, name, field, why);
        match &new.metadata.resource_version {
            None if kind.needs_version => {
                return Err(invalid((
                    "metadata.resourceVersion",
                    "must be specified for an update",
                )));
            }
            version @ Some(_) if *version != old.metadata().resource_version => {
                return Err(Rejection::conflict(kind, name, STALE));
            }
            _ => {}
        }
        self.admit(Phase::Mutating, request, Some(old), Some(&mut new))?;
        let mut new = match request.subresource {
            Some(Subresource::Status) => with_new_status(old, new),
            Some(Subresource::Resize) => pods::with_new_resources(old, &new.body),
            _ => with_old_status(old, new),
        };
        keep_server_fields(old, &mut new);
        validation::check_update(old.metadata(), &new.metadata).map_err(invalid)?;
        validation::check_built_in(kind, &new.metadata, &new.body).map_err(invalid)?;
        if request.subresource == Some(Subresource::Resize) {
            pods::check(&new.body)
                .and_then(|()| pods::check_resize(old, &new.body))
                .map_err(invalid)?;
        } else if kind.is("Pod") {
            pods::check_update(old, &new.body).map_err(invalid)?;
        } else if kind.is("PodTemplate") {
            pods::check(&new.body["template"]).map_err(invalid)?;
        }
        self.admit(Phase::Validating, request, Some(old), Some(&mut new))?;
        Ok(self.replace_or_finish_deletion(old, new))
    }

    /// Stores an update. One that takes the last finalizer off a deleted object removes the object.
    pub fn replace_or_finish_deletion(&mut self, old: &Object, mut new: Draft) -> Object {
        new.tidy();
        let kind = old.definition();
        let waits = old.metadata().deletion_grace_period_seconds > Some(0) || kind.is("Namespace");
        if !old.is_deleting() || waits || new.metadata.finalizers.is_some() {
            return self.store.replace(old, new);
        }
        // The update itself is never stored, so the answer has the old version.
        self.store.remove(old);
        Object::new(kind, new, old.version(), self.store.now, true)
    }

    pub(super) fn admit_into(&self, namespace: &str) -> Result<()> {
        match self.find("Namespace", "", namespace) {
            None => {
                let message = format!("namespaces {namespace:?} not found");
                Err(Rejection::new(404, "NotFound", message))
            }
            Some(it) if it.is_deleting() => {
                let message = format!(
                    "unable to create new content in namespace {namespace} because it is being \
                     terminated"
                );
                let rejection = Rejection::new(403, "Forbidden", message);
                Err(rejection.because("NamespaceTerminating", "metadata.namespace"))
            }
            Some(_) => Ok(()),
        }
    }

    fn generate_name(&mut self, prefix: &str) -> String {
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let suffix = (0..5).map(|_| char::from(LETTERS[self.rng.usize(..LETTERS.len())]));
        prefix.chars().take(58).chain(suffix).collect()
    }

    fn generate_uid(&mut self) -> String {
        let hex = format!("{:032x}", self.rng.u128(..));
        [
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..],
        ]
        .join("-")
    }
}

/// Reads a whole object from a request, with its kind's pruning and defaults.
pub(super) fn decode(request: &Request, mut body: Value) -> Result<Draft> {
    let (kind, key) = (&request.kind, &request.key);
    let Some(fields) = body.as_object_mut() else {
        return Err(Rejection::bad_request("the body must be a JSON object"));
    };
    for (field, expected) in [("apiVersion", &kind.api_version), ("kind", &kind.name)] {
        let given = fields.insert(field.into(), json!(expected));
        if given.map_or(kind.schema.is_some(), |given| given != **expected) {
            return Err(Rejection::bad_request(format!(
                "{field} must be {expected}"
            )));
        }
    }
    let metadata = fields.remove("metadata").filter(|it| !it.is_null());
    let metadata = metadata.map(serde_json::from_value).transpose();
    let metadata =
        metadata.map_err(|error| Rejection::bad_request(format!("metadata: {error}")))?;
    let mut draft = Draft {
        metadata: metadata.unwrap_or_default(),
        body,
        applied: Arc::default(),
    };
    draft.tidy();
    let given = draft.metadata.namespace.take().unwrap_or_default();
    if kind.namespaced {
        if !given.is_empty() && given != key.namespace {
            let message = "the namespace of the object does not match that of the request";
            return Err(Rejection::bad_request(message));
        }
        draft.metadata.namespace = Some(key.namespace.clone());
    }
    if draft.metadata.name.as_deref().unwrap_or_default() != key.name {
        let message = "the name of the object does not match the name on the URL";
        return Err(Rejection::bad_request(message));
    }
    set_defaults(kind, &mut draft.body);
    Ok(draft)
}

fn set_defaults(kind: &Kind, body: &mut Value) {
    match &kind.schema {
        Some(schema) => schema.apply(body),
        // A revision's data is stored as it was sent.
        None if kind.is("ControllerRevision") => {}
        None => schema::drop_nulls(body),
    }
    if kind.is("Pod") {
        pods::set_defaults(body);
    } else if kind.is("PodTemplate") {
        if let Some(template) = body.get_mut("template") {
            pods::set_defaults(template);
        }
    } else if kind.is("Secret") {
        encode_string_data(body);
        if body["type"].is_null() {
            set_field(body, "type", &json!("Opaque"));
        }
    } else if kind.schema.is_none() && kind.scale.is_some() && body["spec"]["replicas"].is_null() {
        json_patch::merge(body, &json!({ "spec": { "replicas": 1 } }));
    }
}

fn encode_string_data(secret: &mut Value) {
    let plain = secret
        .as_object_mut()
        .and_then(|it| it.remove("stringData"));
    for (key, text) in plain.iter().filter_map(Value::as_object).flatten() {
        let bytes = k8s_openapi::ByteString(text.as_str().unwrap_or_default().into());
        json_patch::merge(secret, &json!({ "data": { key: bytes } }));
    }
}

fn initial_status(kind: &Kind) -> Value {
    if kind.is("Pod") || kind.is("PersistentVolumeClaim") {
        json!({ "phase": "Pending" })
    } else if kind.is("Namespace") {
        json!({ "phase": "Active" })
    } else {
        Value::Null
    }
}

/// What a write to the `status` subresource may change. A built-in kind lets it change labels too.
fn with_new_status(old: &Object, new: Draft) -> Draft {
    let (kind, mut kept) = (old.definition(), old.draft());
    set_field(&mut kept.body, "status", &new.body["status"]);
    if kind.schema.is_none() {
        kept.metadata = new.metadata;
    }
    if kind.is("Pod") {
        kept.metadata.owner_references = old.metadata().owner_references.clone();
        kept.metadata.deletion_timestamp = None;
    } else if kind.is("Deployment") {
        kept.metadata.labels = old.metadata().labels.clone();
    }
    kept
}

fn with_old_status(old: &Object, mut new: Draft) -> Draft {
    if old.definition().has_status {
        set_field(&mut new.body, "status", &old["status"]);
    }
    new
}

fn keep_server_fields(old: &Object, new: &mut Draft) {
    let kind = old.definition();
    let spec_changed = old.differs_from(new, if kind.has_status { &["status"] } else { &[] });
    let (before, metadata) = (old.metadata(), &mut new.metadata);
    metadata.uid = metadata.uid.take().or_else(|| before.uid.clone());
    metadata.creation_timestamp = before.creation_timestamp.clone();
    if old.is_deleting() {
        metadata.deletion_timestamp = before.deletion_timestamp.clone();
        let grace = &mut metadata.deletion_grace_period_seconds;
        *grace = grace.or(before.deletion_grace_period_seconds);
    }
    let changed =
        spec_changed || (kind.is("Deployment") && metadata.annotations != before.annotations);
    let step = i64::from(kind.has_generation && changed);
    metadata.generation = before.generation.map(|generation| generation + step);
}

/// Null removes the field.
fn set_field(body: &mut Value, name: &str, value: &Value) {
    if let Some(fields) = body.as_object_mut() {
        match value {
            Value::Null => fields.remove(name),
            value => fields.insert(name.into(), value.clone()),
        };
    }
}
