//! Stands in for a provisioner that waits for the first consumer: it binds each claim that an
//! unscheduled Pod uses to a new volume. Other claims are left to the test.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::Patch,
    runtime::watcher::{self, Event},
};
use serde_json::json;
use tokio::time::sleep;

use super::orders::Key;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(super) async fn run(client: Client) {
    let claims = watcher::watcher(Api::all(client.clone()), Default::default());
    let unscheduled = watcher::Config::default().fields("spec.nodeName=");
    let pods = watcher::watcher(Api::<Pod>::all(client.clone()), unscheduled);
    let (mut claims, mut pods) = (pin!(claims), pin!(pods));
    let mut unbound = HashMap::<Key, PersistentVolumeClaim>::new();
    let mut used_by_pod = HashMap::<Key, Vec<Key>>::new();
    let (mut has_seen_claim, mut must_retry) = (false, false);
    loop {
        let is_healthy = tokio::select! {
            Some(event) = claims.next() => follow(event, &mut unbound, |claim| {
                has_seen_claim = true;
                is_to_be_bound(&claim).then_some(claim)
            }),
            // Most tests have no claims, and should not pay for another watch of their Pods.
            Some(event) = pods.next(), if has_seen_claim => follow(event, &mut used_by_pod, claims_of),
            () = sleep(RETRY_PAUSE), if must_retry => true,
        };
        if !is_healthy {
            sleep(RETRY_PAUSE).await;
        }
        must_retry = false;
        for key in used_by_pod.values().flatten() {
            if let Some(claim) = unbound.remove(key)
                && let Err(error) = bind(&client, &claim).await
            {
                if matches!(&error, kube::Error::Api(status) if matches!(status.code, 400 | 422)) {
                    eprintln!("simulated nodes: cannot bind the claim {key:?}: {error}");
                    continue;
                }
                unbound.insert(key.clone(), claim);
                must_retry = true;
            }
        }
    }
}

/// Keeps in `known` what `keep` makes of each object. Returns whether the watch works.
fn follow<K: Resource, T>(
    event: watcher::Result<Event<K>>,
    known: &mut HashMap<Key, T>,
    keep: impl FnOnce(K) -> Option<T>,
) -> bool {
    let key_of = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
    match event {
        Ok(Event::Init) => known.clear(),
        Ok(Event::Apply(object) | Event::InitApply(object)) => {
            let key = key_of(&object);
            known.remove(&key);
            known.extend(keep(object).map(|kept| (key, kept)));
        }
        Ok(Event::Delete(object)) => drop(known.remove(&key_of(&object))),
        Ok(Event::InitDone) => {}
        Err(_) => return false,
    }
    true
}

fn volume_name(claim: &PersistentVolumeClaim) -> String {
    format!("pvc-{}", claim.uid().unwrap_or_default())
}

fn is_to_be_bound(claim: &PersistentVolumeClaim) -> bool {
    let phase = claim.status.as_ref().and_then(|it| it.phase.as_deref());
    let volume = claim.spec.as_ref().and_then(|it| it.volume_name.as_ref());
    claim.metadata.deletion_timestamp.is_none()
        && phase == Some("Pending")
        && volume.is_none_or(|it| *it == volume_name(claim))
}

fn claims_of(pod: Pod) -> Option<Vec<Key>> {
    let (namespace, volumes) = (pod.metadata.namespace?, pod.spec?.volumes?);
    let claims = volumes
        .into_iter()
        .flat_map(|it| it.persistent_volume_claim);
    Some(
        claims
            .map(|it| (namespace.clone(), it.claim_name))
            .collect(),
    )
}

/// Safe to repeat.
async fn bind(client: &Client, claim: &PersistentVolumeClaim) -> kube::Result<()> {
    let (name, spec) = (volume_name(claim), json!(claim.spec));
    let capacity = json!({ "storage": spec["resources"]["requests"]["storage"] });
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": { "name": name },
        "spec": {
            "accessModes": spec["accessModes"],
            "capacity": capacity,
            "claimRef": claim.object_ref(&()),
            "hostPath": { "path": format!("/volumes/{name}") },
            "storageClassName": spec["storageClassName"],
            "volumeMode": spec["volumeMode"],
        },
    });
    let apply = kube::api::PatchParams::apply("workload-sdk-testkit");
    let volumes = Api::<PersistentVolume>::all(client.clone());
    volumes.patch(&name, &apply, &Patch::Apply(volume)).await?;

    let namespace = claim.namespace().unwrap_or_default();
    let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace);
    let bound = Patch::Merge(json!({
        "metadata": { "uid": claim.uid(), "annotations": { "pv.kubernetes.io/bind-completed": "yes" } },
        "spec": { "volumeName": name },
        "status": { "phase": "Bound", "accessModes": spec["accessModes"], "capacity": capacity },
    }));
    let (name, params) = (claim.name_any(), Default::default());
    claims.patch(&name, &params, &bound).await?;
    claims.patch_status(&name, &params, &bound).await.map(drop)
}
