//! Deletes: preconditions, grace periods, finalizers and propagation policies.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::SignedDuration};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    answer::Answer,
    object::{Draft, Object},
    pods,
    rejection::{Rejection, Result},
    request::Request,
    state::Server,
    webhooks::Phase,
};

/// The finalizers through which a delete gives work to the garbage collector.
pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeleteOptions {
    grace_period_seconds: Option<i64>,
    propagation_policy: Option<String>,
    preconditions: Option<Preconditions>,
    orphan_dependents: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preconditions {
    uid: Option<String>,
    resource_version: Option<String>,
}

impl DeleteOptions {
    pub fn with_policy(policy: &str) -> Self {
        Self {
            propagation_policy: Some(policy.into()),
            ..Self::default()
        }
    }

    pub fn at_once() -> Self {
        Self {
            grace_period_seconds: Some(0),
            ..Self::default()
        }
    }

    pub(super) fn parse(json: &Value) -> Result<Self> {
        let options = Option::<Self>::deserialize(json).map_err(Rejection::bad_request)?;
        let options = options.unwrap_or_default();
        if options.orphan_dependents.is_some() {
            return Err(Rejection::unmodelled("the delete option orphanDependents"));
        }
        match options.propagation_policy.as_deref() {
            None | Some("Background" | "Foreground" | "Orphan") => Ok(options),
            Some(other) => {
                let message = format!("propagationPolicy: unsupported value {other:?}");
                Err(Rejection::new(422, "Invalid", message))
            }
        }
    }

    pub(super) fn drop_version_precondition(&mut self) {
        if let Some(preconditions) = &mut self.preconditions {
            preconditions.resource_version = None;
        }
    }

    pub(super) fn check_preconditions(&self, object: &Object) -> Result<()> {
        let Some(wanted) = &self.preconditions else {
            return Ok(());
        };
        let metadata = object.metadata();
        for (field, wanted, actual) in [
            ("UID", &wanted.uid, &metadata.uid),
            (
                "resourceVersion",
                &wanted.resource_version,
                &metadata.resource_version,
            ),
        ] {
            if wanted.is_some() && wanted != actual {
                let why = format!("the {field} in the precondition does not match the object's");
                return Err(Rejection::conflict(
                    object.definition(),
                    object.name(),
                    &why,
                ));
            }
        }
        Ok(())
    }

    /// A quirk of the real server: it loses track of the version when a delete takes the garbage
    /// collector's finalizer off an object that nothing else holds, and the precondition fails.
    pub(super) fn check_dropped_finalizer(&self, object: &Object) -> Result<()> {
        let (kind, metadata, mut new) = (object.definition(), object.metadata(), object.draft());
        set_collector_finalizer(object, self, &mut new);
        let is_dropped = metadata.finalizers.is_some() && new.metadata.finalizers.is_none();
        let is_graceful = kind.is("Pod") && metadata.deletion_grace_period_seconds != Some(0);
        let version = self
            .preconditions
            .as_ref()
            .and_then(|it| it.resource_version.as_ref());
        if is_dropped && !is_graceful && version.is_some() {
            return Err(Rejection::conflict(
                kind,
                object.name(),
                "the precondition failed",
            ));
        }
        Ok(())
    }
}

impl Server {
    pub(super) fn serve_delete(&mut self, request: &Request) -> Result<Answer> {
        let options = match &*request.body {
            Value::Null => DeleteOptions::parse(&json!({
                "gracePeriodSeconds": request.number::<i64>("gracePeriodSeconds")?,
                "propagationPolicy": request.parameter("propagationPolicy"),
            }))?,
            body => DeleteOptions::parse(body)?,
        };
        let old = self.existing(&request.kind, &request.key)?;
        options.check_preconditions(&old)?;
        options.check_dropped_finalizer(&old)?;
        for phase in [Phase::Mutating, Phase::Validating] {
            self.admit(phase, request, Some(&old), None)?;
        }
        let after = self.delete(&old, &options);
        Ok(if after.is_gone() && !request.kind.returns_deleted {
            Answer::success(200)
        } else {
            Answer::Object(200, after)
        })
    }

    /// Returns the object as it then is, which may be gone. Preconditions are the caller's to check.
    pub fn delete(&mut self, old: &Object, options: &DeleteOptions) -> Object {
        let (kind, now, mut new) = (old.definition(), self.store.time(), old.draft());
        if kind.is("Namespace") {
            new.metadata.deletion_timestamp.get_or_insert(now);
            new.body["status"] = json!({ "phase": "Terminating" });
            return self.store.replace(old, new);
        }
        let asked = options.grace_period_seconds;
        let asked = asked.map(|seconds| if seconds < 0 { 1 } else { seconds });
        let grace = match old.metadata().deletion_grace_period_seconds {
            _ if !kind.is("Pod") => None,
            None => Some(pods::grace_seconds(old, asked)),
            Some(0) => None,
            Some(running) if asked.is_some_and(|asked| asked < running) => asked,
            Some(_) => return old.clone(),
        };
        set_collector_finalizer(old, options, &mut new);
        let held = new.metadata.finalizers.is_some();
        if grace.is_none() && !held {
            return self.store.remove(old);
        }
        mark_as_deleting(&mut new, grace, now);
        // A Pod without a grace period goes in two steps too, and a watch shows both.
        let marked = self.store.replace(old, new);
        if held || grace > Some(0) {
            return marked;
        }
        self.store.remove(&marked)
    }
}

fn set_collector_finalizer(old: &Object, options: &DeleteOptions, new: &mut Draft) {
    let kind = old.definition();
    let wanted = match options.propagation_policy.as_deref() {
        _ if kind.is("Event") => return,
        Some("Orphan") => Some(ORPHAN),
        Some("Foreground") => Some(FOREGROUND),
        Some(_) => None,
        None => [ORPHAN, FOREGROUND]
            .into_iter()
            .find(|it| old.has_finalizer(it))
            .or(kind.is("Job").then_some(ORPHAN)),
    };
    let finalizers = new.metadata.finalizers.get_or_insert_default();
    finalizers.retain(|it| Some(it.as_str()) == wanted || (it != ORPHAN && it != FOREGROUND));
    finalizers.extend(
        wanted
            .filter(|it| !old.has_finalizer(it))
            .map(str::to_owned),
    );
    new.tidy();
}

/// `grace` is `None` for an object that only finalizers hold.
fn mark_as_deleting(new: &mut Draft, grace: Option<i64>, now: Time) {
    let (metadata, seconds) = (&mut new.metadata, grace.unwrap_or(0));
    let shifted = |time: &Time, seconds| {
        let shifted = time.0.checked_add(SignedDuration::from_secs(seconds));
        Time(shifted.unwrap_or(time.0))
    };
    let running = metadata.deletion_grace_period_seconds.unwrap_or(0);
    metadata.deletion_timestamp = Some(match &metadata.deletion_timestamp {
        Some(deadline) => shifted(deadline, seconds - running),
        None => {
            metadata.generation = metadata.generation.map(|generation| generation + 1);
            shifted(&now, seconds)
        }
    });
    metadata.deletion_grace_period_seconds = Some(seconds);
}
