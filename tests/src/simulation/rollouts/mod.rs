//! Each kind of rollout keeps its limits and its shares under every fault, and ends on the wanted revision.

mod daemon_set;
mod delivery;
mod deployment;
mod fleet;
mod referee;
mod stateful_set;
mod troubles;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use serde_json::{Value, json};
use tower::{ServiceExt, layer::layer_fn, service_fn};
use workload_sdk::{Connection, Manager};
use workload_sdk_testkit::simulation::{Fault, Object, Simulation, Step, World, WorldHandle};

use super::{bare_crd, timeline_lines};
use crate::{rollouts::template, support};

const KINDS: [&str; 3] = ["MyDeployment", "MyStatefulSet", "MyDaemonSet"];

fn owner(world: &World) -> Object {
    let found = KINDS.iter().find_map(|kind| world.get(kind, "web"));
    found.expect("no step deletes it")
}

fn is_member(pod: &Object) -> bool {
    pod.is_active() && pod.label("app") == Some("web")
}

fn edit(name: &str, patch: impl Fn(&mut World) -> Value + Send + Sync + 'static) -> Step {
    Step::new(name, move |world| {
        let (patch, owner) = (patch(world), owner(world));
        world.patch(owner.kind(), "web", patch)?;
        Ok(())
    })
}

fn spec(name: &str, spec: impl Fn(&mut World) -> Value + Send + Sync + 'static) -> Step {
    edit(name, move |world| json!({ "spec": spec(world) }))
}

/// Sets one of these images. The server refuses the Pods of `invalid`.
fn change_image(name: &str, images: &'static [&str]) -> Step {
    spec(name, move |world| {
        let image = world.choose(images).unwrap_or(&"v1");
        let mut template = template(image);
        // Before the first Pod there may be no revision to fall back on, and the retries never end.
        if *image == "invalid" && !world.pods().is_empty() {
            let resources = json!({ "requests": { "cpu": "2" }, "limits": { "cpu": "1" } });
            template["spec"]["containers"][0]["resources"] = resources;
        }
        json!({ "template": template })
    })
}

fn change_to_any_image() -> Step {
    change_image(
        "change the image",
        &["v1", "v1", "v2", "v2", "v3", "broken", "broken", "invalid"],
    )
}

/// Whether the last step has been taken, which sets the image `last` and lifts whatever could hold
/// the rollout up. It is an error if the rollout is then not complete.
fn is_finished(world: &World) -> Result<bool> {
    let (owner, pods) = (owner(world), world.pods());
    let is_last = |spec: &Value| spec["containers"][0]["image"] == "last";
    if !is_last(&owner["spec"]["template"]["spec"]) {
        return Ok(false);
    }
    let mut members = pods.iter().filter(|it| is_member(it));
    // A lost Pod comes back in the revision that last worked. If that no longer does, it stays for five minutes.
    let edit = world
        .history(&owner)
        .iter()
        .find(|it| is_last(&it["spec"]["template"]["spec"]));
    let edited_at = edit.context("no edit")?.stored_at();
    let is_in_its_grace = |pod: &Object| {
        let born_at = world.history(pod)[0].stored_at();
        !is_last(&pod["spec"])
            && !pod.is_ready()
            && owner["status"]["currentRevision"].as_str() == pod.label("controller-revision-hash")
            && born_at > edited_at
            && world.now().duration_since(born_at).as_secs() < 300
    };
    if members.clone().any(is_in_its_grace) {
        return Ok(false);
    }
    ensure!(
        members.all(|it| is_last(&it["spec"])),
        "some Pods are outdated"
    );
    let status = &owner["status"];
    let conditions = status["conditions"].as_array().context("no conditions")?;
    let is_complete = conditions.len() == 3 && conditions.iter().all(|it| it["status"] == "True");
    // A revision becomes current only by having had available Pods.
    let is_current = status["currentRevision"] == status["updateRevision"];
    ensure!(
        is_complete && (is_current || status["replicas"] == 0),
        "{status}"
    );
    Ok(true)
}

/// Sets the one of `images` that follows the present one, or else the first.
fn turn_image(world: &mut World, images: &[&str]) -> Result<()> {
    let owner = owner(world);
    let present = &owner["spec"]["template"]["spec"]["containers"][0]["image"];
    let next = images.iter().skip_while(|it| present != *it).nth(1);
    let template = template(next.unwrap_or(&images[0]));
    world.patch(
        owner.kind(),
        "web",
        json!({ "spec": { "template": template } }),
    )?;
    Ok(())
}

/// Goes on to the next of `images` whenever a write to a Pod gets no answer, so that the write is no longer
/// wanted when it commits. Among random steps, that happens only rarely.
fn play_reversals(
    manager: fn() -> Manager,
    images: &'static [&str],
    set_up: impl Fn(Simulation) -> Simulation,
) -> Result<()> {
    let reversing = move |world: WorldHandle| {
        layer_fn(move |inner: Connection| {
            let world = world.clone();
            service_fn(move |request: http::Request<kube::client::Body>| {
                let is_write = request.method() != "GET" && request.uri().path().contains("/pods");
                let (response, world) = (inner.clone().oneshot(request), world.clone());
                response.inspect(move |response| {
                    if is_write && !response.as_ref().is_ok_and(|it| it.status() != 504) {
                        world.visit("turn", move |world| turn_image(world, images));
                    }
                })
            })
        })
    };
    let simulation = set_up(Simulation::with_world(move |world| {
        manager().layer(reversing(world))
    }))
    .steps([Step::new("turn", move |world| {
        Ok(turn_image(world, images)?)
    })])
    .faults([Fault::LateCommit, Fault::Refusal]);
    let (first, cases) = (support::seed()?, support::cases(16)?);
    with_crds(simulation)?.run((0..cases).map(|case| first.wrapping_add(case)))?;
    Ok(())
}

fn with_crds(mut simulation: Simulation) -> Result<Simulation> {
    for kind in KINDS {
        simulation = simulation.apply(bare_crd(kind, "apps.example.com"));
    }
    Ok(simulation.timeline_lines(timeline_lines()?))
}
