//! Asking the manager's webhooks, as its configurations would have a real API server do. They are always up.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
    thread,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Client, client::Body};
use serde::Deserialize;
use serde_json::{Value, json};

use workload_sdk::{BoxError, Selector};

use super::{
    answer::Answer,
    kinds::Kind,
    list,
    object::{Draft, Object},
    rejection::{Rejection, Result},
    request::{Request, Verb},
    state::{Server, Webhooks},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Mutating,
    Validating,
}

impl Webhooks {
    fn entries_for<'a>(&'a self, phase: Phase, kind: &'a Kind) -> impl Iterator<Item = &'a Value> {
        let is_of_phase = move |configuration: &&Value| {
            (configuration["kind"] == "MutatingWebhookConfiguration") == (phase == Phase::Mutating)
        };
        let entries = self
            .configurations
            .iter()
            .filter(is_of_phase)
            .filter_map(|configuration| configuration["webhooks"].as_array())
            .flatten();
        entries.filter(|entry| {
            entry["rules"][0]["apiGroups"][0] == kind.group()
                && entry["rules"][0]["resources"][0] == kind.plural
        })
    }
}

/// The entry that checks whether an object can be converted. Only a converted kind has one.
fn checks_conversion(entry: &Value) -> bool {
    entry["matchPolicy"] == "Exact"
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let selector = LabelSelector::deserialize(selector)
        .ok()
        .and_then(|selector| Selector::try_from(&selector).ok());
    selector.is_some_and(|selector| {
        selector.matches(&BTreeMap::deserialize(labels).unwrap_or_default())
    })
}

impl Server {
    /// Puts a write to the webhooks of one `phase`, which may change `new`. A delete has no `new`.
    pub(super) fn admit(
        &mut self,
        phase: Phase,
        request: &Request,
        old: Option<&Object>,
        mut new: Option<&mut Draft>,
    ) -> Result<()> {
        let Some(webhooks) = self
            .webhooks
            .clone()
            .filter(|_| request.subresource.is_none())
        else {
            return Ok(());
        };
        let kind = &request.kind;
        let operation = match (old, &new) {
            (None, _) => "CREATE",
            (_, None) => "DELETE",
            _ => "UPDATE",
        };
        let namespace = json!({ "kubernetes.io/metadata.name": request.key.namespace });
        for entry in webhooks
            .entries_for(phase, kind)
            .filter(|entry| !checks_conversion(entry))
        {
            let rule = &entry["rules"][0];
            let object = new.as_ref().map(|new| {
                let mut object = new.body.clone();
                object["metadata"] = json!(new.metadata);
                object
            });
            let versions = [object.as_ref(), old.map(Object::json)];
            let is_asked = rule["operations"]
                .as_array()
                .is_some_and(|all| all.contains(&operation.into()))
                && (!kind.namespaced || selects(&entry["namespaceSelector"], &namespace))
                && versions
                    .iter()
                    .flatten()
                    .any(|object| selects(&entry["objectSelector"], &object["metadata"]["labels"]));
            if !is_asked {
                continue;
            }
            let version = rule["apiVersions"][0].as_str().unwrap_or_default();
            let api_version = format!("{}/{version}", kind.group())
                .trim_start_matches('/')
                .to_owned();
            let [object, old] = versions.map(|object| {
                object
                    .map(|object| self.convert(kind, object.clone(), &api_version))
                    .transpose()
            });
            let mut object = object?;
            let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
                "uid": "simulated", "operation": operation, "name": request.key.name, "namespace": request.key.namespace,
                "kind": { "group": kind.group(), "version": version, "kind": kind.name },
                "resource": { "group": kind.group(), "version": version, "resource": kind.plural },
                "userInfo": { "username": self.user }, "dryRun": request.is_dry_run(), "object": object, "oldObject": old?,
            } });
            let response = self.post(
                &webhooks,
                entry["clientConfig"]["service"]["path"]
                    .as_str()
                    .unwrap_or_default(),
                &review,
            )?;
            if response["allowed"] != true {
                let message = format!(
                    "admission webhook {} denied the request: {}",
                    entry["name"],
                    response["status"]["message"].as_str().unwrap_or_default()
                );
                return Err(
                    match response["status"]["details"]["causes"][0]["field"].as_str() {
                        Some(field) => Rejection::new(422, "Invalid", message)
                            .because("FieldValueInvalid", field),
                        None => Rejection::new(500, "InternalError", message),
                    },
                );
            }
            if let (Ok(patch), Some(mut object), Some(new)) = (
                Vec::<u8>::deserialize(&response["patch"]),
                object.take(),
                &mut new,
            ) {
                let patch: json_patch::Patch =
                    serde_json::from_slice(&patch).map_err(Rejection::bad_request)?;
                json_patch::patch(&mut object, &patch).map_err(Rejection::bad_request)?;
                new.body = self.convert(kind, object, &kind.api_version)?;
                let metadata = new
                    .body
                    .as_object_mut()
                    .and_then(|fields| fields.remove("metadata"));
                new.metadata = serde_json::from_value(metadata.unwrap_or_default())
                    .map_err(Rejection::bad_request)?;
            }
        }
        Ok(())
    }

    /// `object` in another version. It stays as it is if the manager does not convert its `kind`.
    pub fn convert(&mut self, kind: &Kind, object: Value, api_version: &str) -> Result<Value> {
        let converts = |webhooks: &Arc<Webhooks>| {
            object["apiVersion"] != api_version
                && webhooks
                    .entries_for(Phase::Validating, kind)
                    .any(checks_conversion)
        };
        let Some(webhooks) = self.webhooks.clone().filter(converts) else {
            return Ok(object);
        };
        let request =
            json!({ "uid": "simulated", "desiredAPIVersion": api_version, "objects": [object] });
        let review = json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request });
        let response = self.post(&webhooks, "/convert", &review)?;
        let Some(converted) = response["convertedObjects"].get(0).cloned() else {
            return Err(Rejection::bad_request(&response["result"]["message"]));
        };
        if converted["spec"].is_null() {
            let record =
                converted["metadata"]["annotations"]["conversion.workload-sdk/unconverted"]
                    .as_str()
                    .unwrap_or_default();
            let record: Value = serde_json::from_str(record).unwrap_or_default();
            return Err(Rejection::invalid(
                kind,
                converted["metadata"]["name"].as_str().unwrap_or_default(),
                "spec",
                record["cause"].as_str().unwrap_or_default(),
            ));
        }
        Ok(converted)
    }

    /// This server is synchronous. So the function runs on a thread and a paused clock of its own, while this one answers its reads.
    fn post(&mut self, webhooks: &Webhooks, path: &str, review: &Value) -> Result<Value> {
        let (sender, reads) = mpsc::channel::<(
            http::Request<bytes::Bytes>,
            mpsc::Sender<http::Response<Vec<u8>>>,
        )>();
        let read = move |request: http::Request<Body>| {
            let sender = sender.clone();
            async move {
                let ((head, body), (reply, answer)) = (request.into_parts(), mpsc::channel());
                sender.send((
                    http::Request::from_parts(head, body.collect_bytes().await?),
                    reply,
                ))?;
                // It blocks, since waiting in the runtime would let its clock run on.
                Ok::<_, BoxError>(answer.recv()?.map(Body::from))
            }
        };
        let answer = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()
                .ok()?;
            let body = review.to_string();
            Some(runtime.block_on(async {
                webhooks
                    .functions
                    .answer(
                        path,
                        body.as_bytes(),
                        Client::new(tower::service_fn(read), "default"),
                    )
                    .await
            }))
        };
        let (response, unmodelled) = thread::scope(|scope| {
            let (answering, mut unmodelled) = (scope.spawn(answer), None);
            for (request, reply) in reads {
                let response =
                    self.serve_read(webhooks, &request)
                        .unwrap_or_else(|rejection| {
                            let response = rejection.to_response();
                            unmodelled =
                                unmodelled.take().or(Some(rejection)
                                    .filter(|it| matches!(it, Rejection::Unmodelled(_))));
                            response
                        });
                drop(reply.send(response));
            }
            (answering.join().ok().flatten(), unmodelled)
        });
        unmodelled.map_or(Ok(()), Err)?;
        let text = response.map(http::Response::into_body).unwrap_or_default();
        let mut review: Value = serde_json::from_str(&text).map_err(|_| {
            Rejection::new(
                500,
                "InternalError",
                format!("failed calling webhook: {text}"),
            )
        })?;
        Ok(review["response"].take())
    }

    fn serve_read(
        &mut self,
        webhooks: &Webhooks,
        request: &http::Request<bytes::Bytes>,
    ) -> Result<http::Response<Vec<u8>>> {
        let request = Request::parse(&self.kinds, request)?;
        if !(webhooks.may_read)(&request) {
            return Err(Rejection::new(
                403,
                "Forbidden",
                format!(
                    "the manager's roles do not allow {request}; add it with `Manager::permit`"
                ),
            ));
        }
        let answer = match request.verb {
            Verb::Get if request.subresource.is_none() => {
                Answer::Object(200, self.existing(&request.kind, &request.key)?)
            }
            Verb::List => list::page(&self.store, &request)?,
            _ => return Err(Rejection::unmodelled(format!("{request} in a webhook"))),
        };
        Ok(answer.into_response(&request, &self.store))
    }
}
