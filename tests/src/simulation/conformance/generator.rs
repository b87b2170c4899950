//! One case: random requests for a few objects of a few kinds, and then their watches.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};
use workload_sdk_testkit::Cluster;

use super::{
    kinds::{self, Kind, NAMESPACE},
    pair::{Call, Pair, SENTINEL, Side},
};

const REQUESTS: usize = 100;

struct Case {
    rng: Rng,
    pair: Pair,
    /// The UIDs and versions that each kind and name has had, oldest first.
    seen: HashMap<(&'static str, String), Vec<Value>>,
}

/// Returns the status code of each answer.
pub async fn play(cluster: &Cluster, seed: u64) -> Result<Vec<u16>> {
    let (rng, pair) = (Rng::with_seed(seed), Pair::new(cluster).await?);
    let mut case = Case {
        rng,
        pair,
        seen: HashMap::new(),
    };
    // Consecutive seeds go through all the kinds. The first three have the most rules.
    let mut chosen = vec![&kinds::ALL[seed as usize % kinds::ALL.len()]];
    let favoured: &[_] = if seed.is_multiple_of(2) {
        &["Widget"]
    } else {
        &["Pod", "PodDisruptionBudget"]
    };
    chosen.retain(|kind| !favoured.contains(&kind.name));
    chosen.extend(favoured.iter().map(|name| kinds::named(name)));

    let mut starts = Vec::new();
    for kind in &chosen {
        starts.push(case.create_sentinel(kind).await?);
    }
    for number in 0..REQUESTS {
        if number == REQUESTS * 4 / 5 && case.rng.u8(0..3) == 0 {
            case.terminate_namespace().await?;
        }
        let kind = case.rng.choice(&chosen).unwrap();
        case.send_one(kind).await?;
    }
    for (kind, start) in chosen.iter().zip(starts) {
        case.compare_watches(kind, &start).await?;
    }
    Ok(case.pair.codes)
}

impl Case {
    /// Returns the version that the kind's watches will start from.
    async fn create_sentinel(&mut self, kind: &Kind) -> Result<String> {
        self.pair.await_watch_cache(kind).await?;
        let mut sentinel = kind.sample(&self.full_name(kind, SENTINEL));
        sentinel["metadata"]["labels"] = json!({ "tier": "a" });
        if kind.name == "PodDisruptionBudget" {
            sentinel["spec"]["selector"] = Value::Null;
        }
        let created = self.pair.create(kind, sentinel).await?;
        Ok(created["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .into())
    }

    async fn compare_watches(&mut self, kind: &Kind, start: &str) -> Result<()> {
        // Other cases change the objects of a cluster-scoped kind too.
        if !kind.is_namespaced() {
            return Ok(());
        }
        let change = json!({ "metadata": { "annotations": { "note": "end" } } });
        self.pair
            .send(
                kind,
                Call::new(Method::PATCH, format!("/{SENTINEL}"), change),
            )
            .await?;
        for filter in [
            "",
            "labelSelector=tier%3Da",
            "fieldSelector=metadata.name!%3Da",
        ] {
            let query = format!("resourceVersion={start}&timeoutSeconds=120&{filter}");
            let events = self
                .pair
                .watch(kind, &query, self.rng.u8(0..4) == 0)
                .await?;
            ensure!(events > 0, "the watch of {} missed its sentinel", kind.name);
        }
        Ok(())
    }

    async fn terminate_namespace(&mut self) -> Result<()> {
        let delete = Call::new(Method::DELETE, "/#namespace", Value::Null);
        self.pair.send(&NAMESPACE, delete).await?;
        // The real server's admission reads namespaces from a cache.
        let maps = kinds::named("ConfigMap");
        let trial = Call::new(Method::POST, "?dryRun=All", maps.sample("trial"));
        self.pair.await_real_code(maps, &trial, 403).await
    }

    async fn send_one(&mut self, kind: &'static Kind) -> Result<()> {
        let names: &[_] = if kind.name == "PodDisruptionBudget" {
            &["a", "a", "a", "a", "b"]
        } else {
            &["a", "b"]
        };
        let short = *self.rng.choice(names).unwrap();
        let name = self.full_name(kind, short);
        let (path, status) = (format!("/{name}"), format!("/{name}/status"));
        let get = Call::new(Method::GET, &path, Value::Null);
        let exists = self.pair.send_to(Side::Simulated, kind, &get).await?.0 == 200;
        let choice = if exists || self.rng.u8(0..4) == 0 {
            self.rng.u8(0..26)
        } else {
            0
        };
        let has_status = !kind.statuses.is_empty();
        let call = match choice {
            0 => Call::new(Method::POST, "", self.new_object(kind, &name)),
            1 => return self.create_with_generated_name(kind).await,
            2 => Call {
                metadata_only: self.rng.bool(),
                ..get
            },
            3 if kind.is_namespaced() => return self.list(kind).await,
            4..7 => Call::new(Method::PUT, path, self.change(kind, &name, false)),
            // For a missing Service, the real server fails in its attempt to create one.
            7 if has_status && (exists || kind.name != "Service") => {
                Call::new(Method::PUT, status, self.change(kind, &name, true))
            }
            8..12 if has_status => Call::new(Method::PATCH, status, self.change(kind, &name, true)),
            12..15 => Call::new(Method::DELETE, path, self.delete_options(kind, &name)),
            15 => self.unusual_patch(&path),
            16..19 if kind.has_scale() => self.scale(kind, &name),
            16..22 if kind.name == "Pod" => self.evict(kind, &name),
            _ => Call::new(Method::PATCH, path, self.change(kind, &name, false)),
        };
        let answer = match call.method {
            Method::PUT if call.rest.ends_with("/scale") => {
                let absent = json!({ "apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": { "name": name } });
                self.pair.replace(kind, call, absent).await?
            }
            Method::PUT => self.pair.replace(kind, call, kind.sample(&name)).await?,
            _ => self.pair.send(kind, call).await?,
        };
        // The real server stores a new claim without its phase, so even an empty update changes it.
        if kind.name == "PersistentVolumeClaim" && answer["code"] == 201 {
            let change = json!({ "metadata": { "annotations": { "note": "created" } } });
            self.pair
                .send(kind, Call::new(Method::PATCH, format!("/{name}"), change))
                .await?;
        }
        let metadata = &answer["metadata"];
        if metadata.is_object() {
            let identity =
                json!({ "uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"] });
            self.seen
                .entry((kind.name, name))
                .or_default()
                .push(identity);
        }
        Ok(())
    }

    fn full_name(&self, kind: &Kind, name: &str) -> String {
        match kind.is_namespaced() {
            true => name.into(),
            false => format!("{}-{name}", self.pair.namespace),
        }
    }

    fn pick(&mut self, choices: &[Value]) -> Value {
        self.rng.choice(choices).cloned().unwrap_or(json!({}))
    }

    fn new_object(&mut self, kind: &Kind, name: &str) -> Value {
        let mut object = kind.sample(name);
        if kind.name == "Pod" && self.rng.u8(0..4) > 0 {
            object["spec"]["nodeName"] = json!("unattended");
        }
        for patch in [
            self.pick(&kind.edits),
            self.pick(&kind.statuses),
            self.metadata_change(),
        ] {
            if self.rng.bool() {
                json_patch::merge(&mut object, &patch);
            }
        }
        match self.rng.u8(0..40) {
            0 => object["metadata"]["name"] = json!("Not/Valid"),
            1 if kind.is_namespaced() => object["metadata"]["namespace"] = json!("elsewhere"),
            _ => {}
        }
        object
    }

    fn metadata_change(&mut self) -> Value {
        let owner = |name| json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": name, "controller": true });
        let choices = [
            json!({ "labels": { "tier": "a" } }),
            json!({ "labels": { "tier": "a" } }),
            json!({ "labels": { "tier": "b" } }),
            json!({ "labels": { "tier": null } }),
            json!({ "labels": { "tier": "not valid" } }),
            json!({ "annotations": { "note": "text" } }),
            json!({ "finalizers": ["example.com/hold"] }),
            json!({ "finalizers": [] }),
            json!({ "finalizers": null }),
            json!({ "finalizers": null }),
            json!({ "ownerReferences": [owner("one")] }),
            json!({ "ownerReferences": [owner("one"), owner("two")] }),
            json!({ "ownerReferences": null }),
        ];
        json!({ "metadata": self.pick(&choices) })
    }

    /// A merge patch, mostly of the part that the request can change, and perhaps with preconditions.
    fn change(&mut self, kind: &'static Kind, name: &str, of_status: bool) -> Value {
        let mut change = match self.rng.u8(0..8) {
            0 => self.pick(if of_status {
                &kind.edits
            } else {
                &kind.statuses
            }),
            // The real server would ignore other metadata too, but note it in `managedFields`.
            1 if !matches!(kind.name, "Widget" | "Deployment") => {
                json!({ "metadata": { "labels": { "tier": "b" } } })
            }
            _ if of_status => self.pick(&kind.statuses),
            2..5 => self.metadata_change(),
            _ => self.pick(&kind.edits),
        };
        json_patch::merge(
            &mut change,
            &json!({ "metadata": self.preconditions(kind, name) }),
        );
        change
    }

    /// None, or the UID, the version or both: mostly the latest that an answer has shown.
    fn preconditions(&mut self, kind: &'static Kind, name: &str) -> Value {
        let seen = self
            .seen
            .get(&(kind.name, name.into()))
            .cloned()
            .unwrap_or_default();
        let recent = if self.rng.u8(0..3) == 0 {
            0
        } else {
            seen.len().saturating_sub(1)
        };
        let mut identity = self.pick(&seen[recent..]);
        let left_out: &[_] = match self.rng.u8(0..8) {
            0..4 => &["uid", "resourceVersion"],
            4 => &["uid"],
            5 => &["resourceVersion"],
            _ => &[],
        };
        identity
            .as_object_mut()
            .unwrap()
            .retain(|field, _| !left_out.contains(&field.as_str()));
        identity
    }

    fn delete_options(&mut self, kind: &'static Kind, name: &str) -> Value {
        let policies = [
            None,
            None,
            Some("Background"),
            Some("Background"),
            Some("Orphan"),
            Some("Foreground"),
        ];
        json!({
            "propagationPolicy": self.rng.choice(policies),
            // No grace period runs out within a case.
            "gracePeriodSeconds": self.rng.choice([None, None, Some(0), Some(500), Some(900)]),
            "preconditions": self.preconditions(kind, name),
        })
    }

    fn unusual_patch(&mut self, path: &str) -> Call {
        let (content_type, body) = match self.rng.u8(0..3) {
            0 => (
                "application/strategic-merge-patch+json",
                json!({ "metadata": { "labels": { "tier": "b" } } }),
            ),
            1 => (
                "application/json-patch+json",
                json!([{ "op": "add", "path": "/metadata/finalizers", "value": [] }]),
            ),
            _ => (
                "application/json-patch+json",
                json!([{ "op": "test", "path": "/metadata/name", "value": "a" }]),
            ),
        };
        Call {
            content_type,
            ..Call::new(Method::PATCH, path, body)
        }
    }

    fn scale(&mut self, kind: &'static Kind, name: &str) -> Call {
        // An unchanged count could still move the real version, by changing `managedFields`.
        let replicas = 10 + self.pair.codes.len();
        let body =
            json!({ "metadata": self.preconditions(kind, name), "spec": { "replicas": replicas } });
        let path = format!("/{name}/scale");
        match self.rng.u8(0..3) {
            0 => Call::new(Method::GET, path, Value::Null),
            1 => Call::new(Method::PUT, path, body),
            _ => Call::new(Method::PATCH, path, body),
        }
    }

    fn evict(&mut self, kind: &'static Kind, name: &str) -> Call {
        let mut options = self.delete_options(kind, name);
        // The real server retries a failed UID precondition for ten seconds, unless there is a version too.
        if options["preconditions"]["resourceVersion"].is_null() {
            options["preconditions"] = Value::Null;
        }
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name }, "deleteOptions": options,
        });
        Call::new(Method::POST, format!("/{name}/eviction"), eviction)
    }

    /// The object is removed at once, since its name would sort differently on each side.
    async fn create_with_generated_name(&mut self, kind: &Kind) -> Result<()> {
        let mut object = kind.sample("");
        object["metadata"] = json!({ "generateName": "generated-" });
        let answer = self
            .pair
            .send(kind, Call::new(Method::POST, "", object))
            .await?;
        if let Some(name) = answer["metadata"]["name"].as_str() {
            let options = json!({ "propagationPolicy": "Background" });
            self.pair
                .send(kind, Call::new(Method::DELETE, format!("/{name}"), options))
                .await?;
        }
        Ok(())
    }

    /// Reads every page. An object changes after the first, which later pages must not show.
    async fn list(&mut self, kind: &Kind) -> Result<()> {
        let filters = [
            "",
            "",
            "labelSelector=tier%3Da",
            "labelSelector=!tier",
            "fieldSelector=metadata.name!%3Db",
            "labelSelector=%3D%3D",
        ];
        let filter = self.rng.choice(filters).unwrap();
        // With a filter, the real server may or may not add an empty last page.
        let limit = if filter.is_empty() {
            self.rng.u8(1..3)
        } else {
            0
        };
        let (metadata_only, mut next) = (self.rng.u8(0..4) == 0, String::new());
        loop {
            let call = Call::new(
                Method::GET,
                format!("?limit={limit}&{filter}&continue={next}"),
                Value::Null,
            );
            let page = self
                .pair
                .send(
                    kind,
                    Call {
                        metadata_only,
                        ..call
                    },
                )
                .await?;
            let Some(token) = page["continue"].as_str() else {
                return Ok(());
            };
            next = token.into();
            let change =
                json!({ "metadata": { "annotations": { "note": self.rng.u32(..).to_string() } } });
            self.pair
                .send(kind, Call::new(Method::PATCH, "/b", change))
                .await?;
        }
    }
}
