//! Children that no stored revision made, but that are what the wanted one would make: those of a
//! built-in controller, or of `scale_to`. They get its label in place of a restart.

use std::collections::HashSet;

use kube::{Resource, api::GetParams};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{
    blueprint::Blueprint,
    concurrency::{REQUESTS_AT_ONCE, concurrently},
    dry_run::{as_stored, as_template, is_pod},
    handle::Children,
    policy::Policy,
};
use crate::{
    Child, DecodeError, Error, View,
    api::object::{
        Entry, Uid,
        comparable::{as_when_new, body_of, without_pod_defaults},
        noun,
    },
    client::{ApiError, fetch},
    plan::MAX_PER_CALL,
};

const FAILED: &str = "FailedAdopt";

/// Labels those of the `strangers` that are what `blueprint` would make. After an error, some may be
/// yet to be compared, and so none may be replaced.
pub(crate) async fn take_over<O: Send + Sync, V: View<Resource: Serialize>>(
    children: &Children<O, V>,
    policy: &Policy<'_, O, V>,
    blueprint: &Blueprint<'_, V::Resource>,
    mut strangers: Vec<Child<V>>,
) -> Result<(), Error> {
    let Some(label) = blueprint.label() else {
        return Ok(());
    };
    children.tracked(|state| {
        let (revision, unlike) = &mut state.rollout().unlike;
        let present: HashSet<_> = strangers.iter().map(Child::uid).collect();
        unlike.retain(|uid| *revision == label.1 && present.contains(&**uid));
        revision.clone_from(&label.1);
        strangers.retain(|child| !unlike.contains(child.uid()));
    });
    let is_too_much = strangers.len() > MAX_PER_CALL;
    strangers.truncate(MAX_PER_CALL);

    let takeover = &Takeover {
        children,
        policy,
        blueprint,
        label,
        expected_of_all: OnceCell::new(),
    };
    let results = concurrently(REQUESTS_AT_ONCE, strangers, |it| takeover.take(it)).await;
    let left_over = is_too_much.then(|| Error::conflict("more children are to be compared"));
    let errors = results.into_iter().filter_map(Result::err).chain(left_over);
    match errors.min_by(Error::reporting_order) {
        Some(error) => Err(children.fail(error)),
        None => Ok(()),
    }
}

struct Takeover<'a, 'p, 'b, O, V: View> {
    children: &'a Children<O, V>,
    policy: &'a Policy<'p, O, V>,
    blueprint: &'a Blueprint<'b, V::Resource>,
    /// The label of the wanted revision, and its value.
    label: &'a (String, String),
    /// Without keys, one dry run serves for every child.
    expected_of_all: OnceCell<Result<Option<Value>, ApiError>>,
}

impl<O: Send + Sync, V: View<Resource: Serialize>> Takeover<'_, '_, '_, O, V> {
    async fn take(&self, child: Child<V>) -> Result<(), Error> {
        let (children, (label, id)) = (self.children, self.label);
        let is_alike = self.is_alike(&child).await.map_err(|error| {
            let action = format!("compare {} {} with its template", noun::<V>(), child.name());
            error.into_error(FAILED, &action)
        })?;
        if is_alike {
            let patch = json!({ "metadata": { "labels": { label: id } } });
            children.patch(&child, patch).await?;
        }
        // If admission has undone the patch, it would do so again.
        let labelled = children.get(child.name());
        if labelled.is_none_or(|child| child.label(label) != Some(id)) {
            let uid = Uid::from(child.uid());
            children.tracked(|state| state.rollout().unlike.1.insert(uid));
        }
        Ok(())
    }

    async fn is_alike(&self, child: &Child<V>) -> Result<bool, ApiError> {
        let (children, entry) = (self.children, Entry::Decoded(child.clone()));
        let key = children.key_of(self.policy, &entry);
        let Some(made) = self.blueprint.fixed_child(key) else {
            return Ok(false);
        };
        let mut labels = made.meta().labels.iter().flatten();
        if !labels.all(|(key, value)| *key == self.label.0 || child.label(key) == Some(value)) {
            return Ok(false);
        }
        let mut live = self.read_whole(child).await?;
        let mut annotations = made.meta().annotations.iter().flatten();
        if !annotations.all(|(key, value)| live["metadata"]["annotations"][key] == **value) {
            return Ok(false);
        }

        let ask = || as_stored(children, &made);
        let expected = match key {
            Some(_) => ask().await?,
            None => self.expected_of_all.get_or_init(ask).await.clone()?,
        };
        match expected {
            Some(expected) => {
                as_when_new(&mut live, &expected);
                Ok(body_of(live) == body_of(expected))
            }
            None if is_pod::<V>() => self.is_alike_as_template(live, json!(made)).await,
            None => Ok(false),
        }
    }

    /// For when a full quota keeps the server from showing a new Pod. It does not allow for webhooks.
    async fn is_alike_as_template(&self, mut live: Value, made: Value) -> Result<bool, ApiError> {
        as_when_new(&mut live, &made);
        let as_template = |pod| {
            let mut pod = body_of(pod);
            if let Some(spec) = pod.get_mut("spec") {
                without_pod_defaults(spec);
            }
            as_template(self.children, pod)
        };
        let (live, made) = futures::try_join!(as_template(live), as_template(made))?;
        Ok(live.is_some() && live == made)
    }

    /// The child's JSON, with the fields that its view leaves out.
    async fn read_whole(&self, child: &Child<V>) -> Result<Value, ApiError> {
        let namespace = Some(child.identity().namespace()).filter(|name| !name.is_empty());
        let collection = kube::core::Request::new(V::Resource::url_path(&(), namespace));
        let request = collection.get(child.name(), &GetParams::default())?;
        match fetch(self.children.kind.cache.objects().client(), request).await {
            Ok(reply) => Ok(serde_json::from_slice(&reply).map_err(DecodeError::from)?),
            Err(error) if error.has_reason("NotFound") => Ok(Value::Null),
            Err(error) => Err(error),
        }
    }
}
