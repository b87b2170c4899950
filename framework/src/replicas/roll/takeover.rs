//! Children that no stored revision made, but that are what the wanted one would make: those of a
//! built-in controller, or of `scale_to`. They get its label in place of a restart.

use std::collections::HashSet;

use kube::Resource;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    Child, Error, State, View,
    api::object::is_pod,
    api::object::{
        Entry, Uid,
        comparable::{as_when_new, body_of, without_pod_defaults},
        noun,
    },
    client::ApiError,
    clock,
    plan::{MAX_PER_CALL, UNKNOWN},
    replicas::{
        blueprint::Blueprint,
        call::Call,
        judge::Judge,
        revisions::{History, as_stored, as_template},
    },
    writer::{REQUESTS_AT_ONCE, concurrently},
};

const FAILED: &str = "FailedAdopt";

/// Labels the children of no stored revision that are what `blueprint` would make. After an error, some may be
/// yet to be compared, and so none may be replaced.
pub(super) async fn take_over_strangers<V: View<Resource: Serialize>>(
    judge: &Judge<'_, V>,
    blueprint: &Blueprint<'_, V>,
    history: &History,
) -> Result<(), Error> {
    let Some(label) = &blueprint.label else {
        return Ok(());
    };
    let call = judge.call;
    let now = clock::now();
    let mut strangers = call.claim.entries(|entry| {
        judge.traits(entry, now).revision == UNKNOWN && call.claim.state(entry) == State::Active
    });
    if let Some(keyed) = call.keyed().filter(|_| !strangers.is_empty()) {
        let kept: HashSet<&str> = keyed
            .wanted
            .iter()
            .chain(&keyed.tolerated)
            .map(|key| &**key)
            .collect();
        strangers.retain(|entry| call.key_of(entry).is_some_and(|key| kept.contains(key)));
    }
    let mut strangers: Vec<_> = strangers.iter().filter_map(Entry::child).cloned().collect();
    history.remembered(|memory| {
        let (revision, unlike) = &mut memory.unlike;
        let present: HashSet<_> = strangers.iter().map(Child::uid).collect();
        unlike.retain(|uid| *revision == label.1 && present.contains(&**uid));
        revision.clone_from(&label.1);
        strangers.retain(|child| !unlike.contains(child.uid()));
    });
    let is_too_much = strangers.len() > MAX_PER_CALL;
    strangers.truncate(MAX_PER_CALL);

    let takeover = &Takeover {
        call,
        history,
        blueprint,
        label,
        expected_of_all: OnceCell::new(),
    };
    let results = concurrently(REQUESTS_AT_ONCE, strangers, |it| takeover.take(it)).await;
    let left_over = is_too_much.then(|| Error::conflict("more children are to be compared"));
    let errors = results.into_iter().filter_map(Result::err).chain(left_over);
    call.claim.writer.pass.fail_with_first(errors)
}

struct Takeover<'a, V: View> {
    call: &'a Call<'a, V>,
    history: &'a History,
    blueprint: &'a Blueprint<'a, V>,
    /// The label of the wanted revision, and its value.
    label: &'a (String, String),
    /// Without keys, one dry run serves for every child.
    expected_of_all: OnceCell<Result<Option<Value>, ApiError>>,
}

impl<V: View<Resource: Serialize>> Takeover<'_, V> {
    async fn take(&self, child: Child<V>) -> Result<(), Error> {
        let (children, (label, id)) = (self.call.claim, self.label);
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
            self.history
                .remembered(|memory| memory.unlike.1.insert(uid));
        }
        Ok(())
    }

    async fn is_alike(&self, child: &Child<V>) -> Result<bool, ApiError> {
        let writer = &self.call.claim.writer;
        let entry = Entry::Decoded(child.clone());
        let key = self.call.key_of(&entry);
        let Some(made) = self.blueprint.fixed_child(key) else {
            return Ok(false);
        };
        let mut labels = made.meta().labels.iter().flatten();
        if !labels.all(|(key, value)| *key == self.label.0 || child.label(key) == Some(value)) {
            return Ok(false);
        }
        let mut live = writer.read_json(child.name()).await?;
        let mut annotations = made.meta().annotations.iter().flatten();
        if !annotations.all(|(key, value)| live["metadata"]["annotations"][key] == **value) {
            return Ok(false);
        }

        let ask = || as_stored(writer, &made);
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
            as_template(&self.call.claim.writer, pod)
        };
        let (live, made) = futures::try_join!(as_template(live), as_template(made))?;
        Ok(live.is_some() && live == made)
    }
}
