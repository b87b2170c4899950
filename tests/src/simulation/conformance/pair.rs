//! One namespace on each server. Every request goes to both, and the answers must agree.
//!
//! A UID or a version differs between the two, so each side numbers its own in the order in which
//! it first meets them. Answers are compared with these tokens, and requests are written with them.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use http::Method;
use http_body_util::BodyExt;
use kube::Client;
use serde_json::{Value, json};
use workload_sdk::Manager;
use workload_sdk_testkit::{
    Cluster, eventually,
    simulation::{Run, Simulation},
};

use super::{
    WIDGET_CRD,
    kinds::{Kind, NAMESPACE, named},
};

pub const MERGE: &str = "application/merge-patch+json";
/// A change to the object of this name ends a watch.
pub const SENTINEL: &str = "sentinel";

/// How many of the last requests a failure shows.
const LOG_LINES: usize = 6;

static SIMULATION: LazyLock<Simulation> =
    LazyLock::new(|| Simulation::new(|| Manager::new("idle")).apply(WIDGET_CRD));

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    /// What follows the kind's collection in the URL.
    pub rest: String,
    pub body: Value,
    pub content_type: &'static str,
    pub metadata_only: bool,
}

impl Call {
    pub fn new(method: Method, rest: impl Into<String>, body: Value) -> Self {
        let content_type = if method == Method::PATCH {
            MERGE
        } else {
            "application/json"
        };
        Self {
            method,
            rest: rest.into(),
            body,
            content_type,
            metadata_only: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Real,
    Simulated,
}

pub struct Pair {
    pub namespace: String,
    pub run: Run,
    /// The status code of each answer so far.
    pub codes: Vec<u16>,
    client: Client,
    tokens: [Vec<String>; 2],
    log: Vec<String>,
}

impl Pair {
    pub async fn new(cluster: &Cluster) -> Result<Self> {
        let (namespace, mut config) = (cluster.namespace("conformance").await?, cluster.config());
        config.default_retry = false;
        let mut run = SIMULATION.start()?;
        let mut simulated = NAMESPACE.sample(&namespace);
        simulated["metadata"]["generateName"] = json!("conformance-");
        run.world().create(simulated)?;
        let mut account = named("ServiceAccount").sample("default");
        account["metadata"]["namespace"] = json!(namespace);
        run.world().create(account)?;
        let (codes, tokens, log) = (Vec::new(), [Vec::new(), Vec::new()], Vec::new());
        Ok(Self {
            namespace,
            run,
            codes,
            client: config.try_into()?,
            tokens,
            log,
        })
    }

    /// Returns the answer that both gave.
    pub async fn send(&mut self, kind: &Kind, call: Call) -> Result<Value> {
        let real = self.send_to(Side::Real, kind, &call).await?;
        let simulated = self.send_to(Side::Simulated, kind, &call).await?;
        self.compare(kind, &call, real, simulated)
    }

    pub async fn create(&mut self, kind: &Kind, object: Value) -> Result<Value> {
        let answer = self.send(kind, Call::new(Method::POST, "", object)).await?;
        ensure!(
            answer["code"] == 201,
            "cannot create a {}: {answer}",
            kind.name
        );
        Ok(answer)
    }

    /// Reads the object from each side, merges the call's body into it, and sends that back.
    pub async fn replace(&mut self, kind: &Kind, call: Call, absent: Value) -> Result<Value> {
        let mut answers = Vec::new();
        for side in [Side::Real, Side::Simulated] {
            let read = Call::new(Method::GET, &call.rest, Value::Null);
            let (code, found) = self.send_to(side, kind, &read).await?;
            let mut body = if code == 200 { found } else { absent.clone() };
            json_patch::merge(&mut body, &call.body);
            answers.push(
                self.send_to(
                    side,
                    kind,
                    &Call {
                        body,
                        ..call.clone()
                    },
                )
                .await?,
            );
        }
        let simulated = answers.remove(1);
        self.compare(kind, &call, answers.remove(0), simulated)
    }

    /// Compares the events up to the sentinel's change or the watch's end. Returns how many there are.
    pub async fn watch(&mut self, kind: &Kind, query: &str, metadata_only: bool) -> Result<usize> {
        let call = Call::new(Method::GET, format!("?watch=true&{query}"), Value::Null);
        let call = Call {
            metadata_only,
            ..call
        };
        let request = self.request(Side::Real, kind, &call)?.map(Into::into);
        let (head, mut body) = self.client.send(request).await?.into_parts();
        let mut real = Vec::new();
        let ends = |text: &[u8]| {
            let last = text
                .strip_suffix(b"\n")
                .and_then(|it| it.rsplit(|&c| c == b'\n').next());
            let last: Value = serde_json::from_slice(last.unwrap_or_default()).unwrap_or_default();
            last["object"]["metadata"]["name"]
                .as_str()
                .is_some_and(|it| it.ends_with(SENTINEL))
        };
        while !ends(&real)
            && let Some(frame) = body.frame().await
        {
            real.extend(frame?.into_data().unwrap_or_default());
        }
        let request = self.request(Side::Simulated, kind, &call)?;
        let simulated = self.run.world().request(&request)?;
        let events = |text: &[u8]| -> Result<Value> {
            let events = serde_json::Deserializer::from_slice(text).into_iter::<Value>();
            Ok(json!({ "events": events.collect::<Result<Vec<_>, _>>()? }))
        };
        let real = (head.status.as_u16(), events(&real)?);
        let simulated = (simulated.status().as_u16(), events(simulated.body())?);
        let answer = self.compare(kind, &call, real, simulated)?;
        ensure!(answer["code"] == 200, "cannot watch: {answer}");
        Ok(answer["events"].as_array().map_or(0, Vec::len))
    }

    /// The real server fills a kind's watch cache on first use, and serves no version from before.
    pub async fn await_watch_cache(&self, kind: &Kind) -> Result<()> {
        let call = Call::new(Method::GET, "?watch=true&resourceVersion=0", Value::Null);
        self.await_real_code(kind, &call, 200).await
    }

    pub async fn await_real_code(&self, kind: &Kind, call: &Call, code: u16) -> Result<()> {
        let ask = || async {
            let request = self.request(Side::Real, kind, call)?.map(Into::into);
            anyhow::Ok(self.client.send(request).await?.status().as_u16())
        };
        eventually(format!("{call:?}"), ask).is(code).await?;
        Ok(())
    }

    /// What each side answers to `call`, which both must accept.
    pub async fn answers(&mut self, kind: &Kind, call: Call) -> Result<Vec<Value>> {
        let mut answers = Vec::new();
        for side in [Side::Real, Side::Simulated] {
            let (code, answer) = self.send_to(side, kind, &call).await?;
            ensure!(code < 300, "{call:?} is refused: {answer}");
            answers.push(answer);
        }
        Ok(answers)
    }

    /// The answer of one side, as it is.
    pub async fn send_to(&mut self, side: Side, kind: &Kind, call: &Call) -> Result<(u16, Value)> {
        if side == Side::Real {
            return self.ask_real(kind, call).await;
        }
        let request = self.request(side, kind, call)?;
        let response = self.run.world().request(&request)?;
        Ok((
            response.status().as_u16(),
            serde_json::from_slice(response.body())?,
        ))
    }

    pub async fn ask_real(&self, kind: &Kind, call: &Call) -> Result<(u16, Value)> {
        let request = self.request(Side::Real, kind, call)?.map(Into::into);
        let (head, body) = self.client.send(request).await?.into_parts();
        Ok((
            head.status.as_u16(),
            serde_json::from_slice(&body.collect_bytes().await?)?,
        ))
    }

    fn request(&self, side: Side, kind: &Kind, call: &Call) -> Result<http::Request<Vec<u8>>> {
        let fill_in = |text: String| {
            let tokens = self.tokens[side as usize].iter().enumerate();
            let text = text.replace("#namespace", &self.namespace);
            tokens.fold(text, |text, (number, value)| {
                text.replace(&format!("#{number}#"), value)
            })
        };
        let accept = match (call.metadata_only, call.rest.starts_with("?limit")) {
            (false, _) => "application/json",
            (true, false) => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
            (true, true) => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
        };
        let body = if call.body.is_null() {
            String::new()
        } else {
            call.body.to_string()
        };
        Ok(http::Request::builder()
            .method(&call.method)
            .uri(fill_in(kind.collection(&self.namespace) + &call.rest))
            .header("content-type", call.content_type)
            .header("accept", accept)
            .body(fill_in(body).into_bytes())?)
    }

    fn compare(
        &mut self,
        kind: &Kind,
        call: &Call,
        real: (u16, Value),
        simulated: (u16, Value),
    ) -> Result<Value> {
        let [expected, found] =
            [(Side::Real, &real), (Side::Simulated, &simulated)].map(|(side, it)| {
                let mut answer = normalise(kind, &it.1, &mut self.tokens[side as usize]);
                answer["code"] = json!(it.0);
                answer
            });
        let Call {
            method,
            rest,
            body,
            content_type,
            ..
        } = call;
        self.log.push(format!(
            "{} {method} {}{rest} {body} ({content_type})",
            real.0, kind.name
        ));
        self.codes.push(real.0);
        let said = [&real.1["message"], &simulated.1["message"]];
        let agreed = (expected == found).then_some(()).with_context(|| {
            let about_kind = self.log.iter().filter(|line| line.contains(kind.name));
            let log: Vec<_> = about_kind.cloned().collect();
            let log = log[log.len().saturating_sub(LOG_LINES)..].join("\n");
            let differences = json_differences("", &expected, &found).join("\n");
            format!(
                "{log}\nthe last answers differ (real, then simulated):\n{differences}\n{said:?}"
            )
        });
        agreed.map(|()| expected)
    }
}

fn json_differences(path: &str, real: &Value, simulated: &Value) -> Vec<String> {
    let nested =
        |step: &dyn std::fmt::Display, a, b| json_differences(&format!("{path}/{step}"), a, b);
    match (real, simulated) {
        _ if real == simulated => Vec::new(),
        (Value::Object(a), Value::Object(b)) => {
            let names = a
                .keys()
                .chain(b.keys().filter(|name| !a.contains_key(*name)));
            names
                .flat_map(|name| nested(name, &real[name], &simulated[name]))
                .collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => (0..a.len())
            .flat_map(|at| nested(&at, &a[at], &b[at]))
            .collect(),
        _ => vec![format!("{path}: {real}\n{path}: {simulated}")],
    }
}

/// What must be equal on both sides.
fn normalise(kind: &Kind, answer: &Value, tokens: &mut Vec<String>) -> Value {
    if let Some(events) = answer["events"].as_array() {
        let mut event = |it: &Value| json!([it["type"], normalise(kind, &it["object"], tokens)]);
        return json!({ "events": events.iter().map(&mut event).collect::<Vec<_>>() });
    }
    let name = answer["kind"].as_str().unwrap_or_default();
    if name.ends_with("List") {
        let items = answer["items"].as_array().into_iter().flatten();
        let items: Vec<_> = items.map(|it| normalise_object(kind, it, tokens)).collect();
        let next = token(&answer["metadata"]["continue"], tokens);
        return json!({ "kind": name, "items": items, "continue": next });
    }
    if name == "Status" {
        let causes = answer["details"]["causes"].as_array().into_iter().flatten();
        let mut causes = causes.map(|cause| &cause["reason"]);
        let cause = causes.find(|it| *it == "NamespaceTerminating" || *it == "DisruptionBudget");
        return json!({
            "status": answer["status"], "reason": answer["reason"].as_str().unwrap_or_default(),
            "cause": cause, "retryAfter": answer["details"]["retryAfterSeconds"],
        });
    }
    let mut object = normalise_object(kind, answer, tokens);
    object["kind"] = json!([answer["apiVersion"], name]);
    if name == "Scale" {
        object["scale"] = json!([answer["spec"], answer["status"]]);
    }
    object
}

fn normalise_object(kind: &Kind, object: &Value, tokens: &mut Vec<String>) -> Value {
    let mut metadata = object["metadata"].clone();
    let (labels, annotations) = (metadata["labels"].take(), metadata["annotations"].take());
    let changes = json!({
        "uid": token(&metadata["uid"], tokens),
        "resourceVersion": token(&metadata["resourceVersion"], tokens),
        "creationTimestamp": metadata["creationTimestamp"].is_string(),
        "deletionTimestamp": metadata["deletionTimestamp"].is_string(),
        // The real server adds labels and annotations of its own to some kinds.
        "labels": { "tier": labels["tier"] },
        "annotations": { "note": annotations["note"] },
        "managedFields": null,
    });
    json_patch::merge(&mut metadata, &changes);
    let owners = metadata
        .get_mut("ownerReferences")
        .and_then(Value::as_array_mut);
    for owner in owners.into_iter().flatten() {
        owner["uid"] = token(&owner["uid"], tokens);
    }
    if metadata["generateName"].is_string() {
        metadata["name"] = token(&metadata["name"], tokens);
    }
    let mut normal = json!({ "metadata": metadata });
    for &pointer in &kind.compared {
        normal[pointer] = match object.pointer(pointer) {
            // A built-in kind's counts are zero before anything has written them.
            Some(count) if *count == 0 && pointer == "/status/disruptionsAllowed" => Value::Null,
            Some(Value::Object(times)) if pointer == "/status/disruptedPods" => {
                times.keys().cloned().collect()
            }
            field => json!(field.map(|it| [it])),
        };
    }
    normal
}

fn token(value: &Value, tokens: &mut Vec<String>) -> Value {
    let Some(value) = value.as_str().filter(|it| !it.is_empty()) else {
        return Value::Null;
    };
    let number = tokens.iter().position(|it| it == value).unwrap_or_else(|| {
        tokens.push(value.into());
        tokens.len() - 1
    });
    json!(format!("#{number}#"))
}
