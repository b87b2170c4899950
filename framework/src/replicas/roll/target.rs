//! Which revision one call works towards. That is the spec's, unless it cannot be had. The owner then
//! goes on as a built-in kind does whose edit was refused: it heals and scales on the revision in force.

use super::course::steer;
use serde::Serialize;

use crate::{
    Error, State, View,
    client::dry_run,
    replicas::{
        blueprint::Blueprint,
        call::Call,
        revisions::{Chosen, Course, History, Lookup, Revision},
    },
    writer::Purpose,
    writer::{NewObject, Writer},
};

pub(super) struct Target<K> {
    /// `None` if nothing has been stored yet and nothing may be, or if nothing is to be done in this pass.
    pub revision: Option<Chosen<K>>,
    /// The ID of the spec's revision, whether or not that is stored, or of the one that has been put in its place.
    pub update_id: Option<String>,
    /// The ID of the spec's revision in any case, and its course.
    pub spec: Option<(String, Course)>,
    /// Why the spec's revision is not rolled out, unless that is only a pause.
    pub obstacle: Option<Error>,
}

impl<K> Target<K> {
    pub fn none(obstacle: Error) -> Self {
        Self {
            revision: None,
            update_id: None,
            spec: None,
            obstacle: Some(obstacle),
        }
    }

    /// Whether `revision` is the one that is asked for.
    pub fn is_the_specs(&self) -> bool {
        let id = self.revision.as_ref().map(|revision| &revision.id);
        id.is_some() && id == self.update_id.as_ref()
    }
}

/// `objection` is what is already known to be wrong with the spec's template.
pub(super) async fn choose_target<V: View<Resource: Serialize>>(
    call: &Call<'_, V>,
    revision: &Revision<'_, V::Resource>,
    history: &History,
    objection: Option<Error>,
) -> Target<V::Resource> {
    let in_force = history.in_force();
    let stored = |id: Option<&str>| history.get(id?, revision);
    let lookup = match history.look_up(revision, call).await {
        Ok(lookup) => lookup,
        Err(error) => {
            return Target {
                revision: stored(in_force.as_deref()),
                ..Target::none(error)
            };
        }
    };
    let spec_id = lookup.revision.id.clone();
    let mut course = history.course_of(&spec_id);
    let is_held = call.paused || call.claim.writer.owner.deleting || call.claim.is_unwanted;
    let mut obstacle = None;
    if !is_held {
        obstacle = steer(call, history, &lookup, revision.stored_number, &mut course)
            .await
            .err();
    }
    let earlier = course
        .back_to
        .as_ref()
        .and_then(|id| history.look_up_earlier(id, revision));
    // A revision that someone has deleted cannot be gone back to. That is no reason to go on with one that has failed.
    if let Some(id) = course.back_to.as_ref().filter(|_| earlier.is_none()) {
        obstacle = Some(Error::invalid(
            "RevisionNotFound",
            format!("the revision {id} is no longer stored"),
        ));
    }
    let obstacle = obstacle
        .or(objection.filter(|_| earlier.is_none()))
        .or_else(|| impossible_surge(call));
    let lookup = earlier.unwrap_or(lookup);
    let id = lookup.revision.id.clone();
    let spec = Some((spec_id, course));
    if obstacle.is_some() || is_held {
        return Target {
            obstacle,
            spec,
            ..held(call, revision, lookup, stored(in_force.as_deref()))
        };
    }
    let target = |revision, obstacle| Target {
        revision,
        update_id: Some(id.clone()),
        spec,
        obstacle,
    };
    let Err(error) = put_in_force(call, history, &lookup, in_force.as_deref()).await else {
        return target(Some(lookup.revision), None);
    };
    // The revision in force is left only for a clear refusal that would leave the owner with nothing,
    // and then for one that is known to work.
    let (_, shares) = history.shares().unwrap_or_default();
    let is_left = error.is_refusal() && shares.revisions().all(|other| other == id);
    let fallback = match in_force {
        Some(in_force) if in_force != id || !is_left => Some(in_force),
        _ => {
            let newest_first = history.ids().into_iter().rev();
            let mut others = history.current().into_iter().chain(newest_first);
            others.find(|other| *other != id)
        }
    };
    let fallback = stored(fallback.as_deref()).or_else(|| stored(Some(&id)));
    target(fallback, Some(error))
}

fn impossible_surge<V: View>(call: &Call<'_, V>) -> Option<Error> {
    let fixes_names = call.keyed().is_some_and(|keyed| keyed.fixes_names);
    let message = "maxSurge must be 0, because each child's name follows from its key";
    (fixes_names && call.strategy.asks_for_surge())
        .then(|| Error::invalid("InvalidStrategy", message))
}

/// The target while no revision may be stored.
fn held<V: View>(
    call: &Call<'_, V>,
    revision: &Revision<'_, V::Resource>,
    lookup: Lookup<V::Resource>,
    in_force: Option<Chosen<V::Resource>>,
) -> Target<V::Resource> {
    // An author pauses while an input cannot be read, which is no sign that it has changed.
    let lacks_inputs = !lookup.is_stored() && !revision.has_inputs();
    let unchanged = in_force
        .as_ref()
        .filter(|it| lacks_inputs && lookup.has_the_template_of(it));
    let update_id = Some(unchanged.unwrap_or(&lookup.revision).id.clone());
    // An owner that is scaled up from nothing has no reason to start on an earlier revision.
    let starts_afresh = lookup.is_stored() && call.claim.count_active() == 0;
    Target {
        revision: if starts_afresh {
            Some(lookup.revision)
        } else {
            in_force
        },
        update_id,
        spec: None,
        obstacle: None,
    }
}

/// Asks the API server about the revision's children, and stores the revision if they are admitted.
async fn put_in_force<V: View<Resource: Serialize>>(
    call: &Call<'_, V>,
    history: &History,
    lookup: &Lookup<V::Resource>,
    in_force: Option<&str>,
) -> Result<(), Error> {
    // With nothing to fall back on, it is stored in any case, so that scaling can go on.
    if in_force.is_none() {
        history.put_in_force(lookup).await?;
    }
    let id = &lookup.revision.id;
    if is_in_doubt(call, history, id, in_force) {
        let writer = &call.claim.writer;
        let blueprint = lookup.revision.blueprint(call);
        let tried = async {
            try_child(call, &blueprint)
                .await
                .inspect_err(|error| writer.pass.warn(error))
        };
        writer
            .with_pause(&id.as_str().into(), "dry run", tried)
            .await?;
        history.remembered(|memory| memory.admitted = Some(id.clone()));
    }
    if in_force.is_some() {
        history.put_in_force(lookup).await?;
    }
    Ok(())
}

/// Whether something could be lost to this revision, and nothing shows that its children are admitted.
fn is_in_doubt<V: View>(
    call: &Call<'_, V>,
    history: &History,
    id: &str,
    in_force: Option<&str>,
) -> bool {
    let has_no_key = call.keyed().is_some_and(|it| it.wanted.is_empty());
    if has_no_key || history.remembered(|memory| memory.admitted.as_deref() == Some(id)) {
        return false;
    }
    if in_force.is_some_and(|in_force| in_force != id) {
        return true;
    }
    let active = call
        .claim
        .entries(|entry| call.claim.state(entry) == State::Active);
    let has_active = !active.is_empty();
    let mut ids = active
        .iter()
        .filter_map(|entry| entry.meta().label(&call.revision_label));
    let has_own = ids.any(|other| other == id);
    let has_worked = history.current().as_deref() == Some(id);
    !has_own && (has_active || (history.ids().len() > 1 && !has_worked))
}

/// Fails unless the API server would admit the children of the last key, or in a pool any child of `blueprint`.
async fn try_child<V: View<Resource: Serialize>>(
    call: &Call<'_, V>,
    blueprint: &Blueprint<'_, V>,
) -> Result<(), Error> {
    let writer = &call.claim.writer;
    let reservation = match call.keyed().and_then(|keyed| keyed.wanted.last()) {
        Some(key) if call.groups.is_some() => {
            for member in blueprint.members(key, "dry-run", true)? {
                try_to_create(writer, &mut blueprint.object(member)).await?;
            }
            return Ok(());
        }
        Some(key) => blueprint.name_for_key(key, &[]),
        None => {
            let purpose = Purpose::Group(call.group.clone());
            let listing = call.claim.listing();
            let reserved = listing
                .writes
                .reserved
                .iter()
                .find(|name| name.serves(&purpose));
            reserved
                .cloned()
                .unwrap_or_else(|| blueprint.fresh_name(purpose))
        }
    };
    let mut new = blueprint.object(blueprint.fill(reservation).await?);
    try_to_create(writer, &mut new).await?;
    // What the author's `make` has made is used for the real create.
    if new.reservation.has_reusable_draft() {
        writer.reserve(new.reservation);
    }
    Ok(())
}

async fn try_to_create<V: View>(writer: &Writer<V>, new: &mut NewObject) -> Result<(), Error> {
    new.action += " in a dry run, so its template is not rolled out";
    let answer = dry_run::<V::Resource>(
        writer.client(),
        &writer.owner.key.namespace,
        new.body(&writer.owner)?,
    );
    answer.await.map(drop).map_err(|error| new.api_error(error))
}
