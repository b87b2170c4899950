//! The answer to one AdmissionReview.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use kube::{
    Client,
    api::DynamicObject,
    core::{
        Status,
        admission::{AdmissionRequest, AdmissionResponse},
        response::{StatusCause, StatusDetails},
    },
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    cleanup::is_only_cleanup,
    conversion::Conversions,
    declaration::Webhook,
    leftovers,
    outcome::Panics,
    read_only::read_only,
    review::Call,
    stand_in::cause_of_stand_in,
    templates::{changed_by_the_webhook_alone, put_back},
};
use crate::api::error::describe;

/// Under the 10 s after which the API server gives up, so that the user hears why.
const TIME_FOR_A_FUNCTION: Duration = Duration::from_secs(8);

pub(super) type Request = AdmissionRequest<DynamicObject>;

pub(super) async fn admit(
    webhook: &Webhook,
    request: &Request,
    client: Client,
    panics: &Panics,
) -> AdmissionResponse {
    let mut response = AdmissionResponse::from(request);
    let Some(object) = request
        .object
        .as_ref()
        .or(request.old_object.as_ref())
        .filter(|_| !only_cleans_up(request))
    else {
        return response;
    };
    let old = request.object.as_ref().and(request.old_object.as_ref());
    let (new, old) = (json!(object), old.map(|old| json!(old)));
    let client = read_only(client);
    let call = new_call(request, &client);
    let asking = async {
        let changed = ask(webhook, &new, old.as_ref(), call.clone()).await?;
        let Some((mut changed, old)) = changed.clone().zip(old.as_ref()) else {
            return Ok(changed);
        };
        let mut unasked = changed_by_the_webhook_alone(old, &new, &changed);
        if !unasked.is_empty()
            && let Ok(Some(old_changed)) =
                ask(webhook, old, Some(old), new_call(request, &client)).await
        {
            unasked.retain(|pointer| changed.pointer(pointer) == old_changed.pointer(pointer));
            for pointer in &unasked {
                put_back(&mut changed, &new, pointer);
            }
        }
        Ok(Some(changed))
    };
    let outcome = match timeout(TIME_FOR_A_FUNCTION, AssertUnwindSafe(asking).catch_unwind()).await
    {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_panic)) => Err(panics.record()),
        Err(_) => Err(format!(
            "the function has not answered within {TIME_FOR_A_FUNCTION:?}"
        )),
    };

    let remarks = std::mem::take(&mut *call.remarks.lock());
    response.warnings = Some(remarks.warnings).filter(|warnings| !warnings.is_empty());
    match outcome {
        _ if !remarks.refusals.is_empty() => invalid(request, response, remarks.refusals),
        Err(cause) => failed(response, &cause),
        Ok(Some(changed)) if changed != new && request.object.is_some() => {
            let patched = response
                .clone()
                .with_patch(json_patch::diff(&new, &changed));
            patched.unwrap_or_else(|error| failed(response, &error.to_string()))
        }
        Ok(_) => response,
    }
}

/// A conversion cannot refuse a write, since it is not told that it serves one. So this refuses what could not be stored whole.
pub(super) fn admit_if_convertible(
    conversions: &Conversions,
    request: &Request,
    panics: &Panics,
) -> AdmissionResponse {
    let response = AdmissionResponse::from(request);
    let object = json!(request.object);
    let message = match cause_of_stand_in(&object) {
        Some(cause) => {
            format!("{cause}. Correct the object in that version, or give it a whole spec")
        }
        None if only_cleans_up(request) || request.sub_resource.is_some() => return response,
        None if let Some(key) = leftovers::newly_set(&object, &json!(request.old_object)) => {
            format!(
                "the annotation {key} holds fields that this version cannot validate. Remove it, or write in the version that it names"
            )
        }
        None => match conversions.ensure_storable(&object, panics) {
            Ok(()) => return response,
            Err(cause) => cause,
        },
    };
    let refusal = StatusCause {
        reason: "FieldValueInvalid".into(),
        field: "spec".into(),
        message,
    };
    invalid(request, response, vec![refusal])
}

fn only_cleans_up(request: &Request) -> bool {
    let versions = request.old_object.as_ref().zip(request.object.as_ref());
    versions.is_some_and(|(old, new)| is_only_cleanup(old, new))
}

fn new_call(request: &Request, client: &Client) -> Arc<Call> {
    Arc::new(Call {
        operation: request.operation.clone(),
        user: request.user_info.clone(),
        is_dry_run: request.dry_run,
        client: client.clone(),
        remarks: Default::default(),
    })
}

async fn ask(
    webhook: &Webhook,
    new: &Value,
    old: Option<&Value>,
    call: Arc<Call>,
) -> Result<Option<Value>, String> {
    match (webhook.function)(new, old, call.clone()) {
        Ok(answer) => answer.await.map_err(|error| describe(&*error)),
        Err(error) => {
            let text = error.to_string();
            let (field, message) = text.split_once(": ").unwrap_or(("<nil>", &text));
            call.refuse(field.into(), message.into());
            Ok(None)
        }
    }
}

/// In the words of the API server's own validation.
fn invalid(
    request: &Request,
    response: AdmissionResponse,
    causes: Vec<StatusCause>,
) -> AdmissionResponse {
    let each = Vec::from_iter(
        causes
            .iter()
            .map(|cause| format!("{}: {}", cause.field, cause.message)),
    );
    let all = match &each[..] {
        [one] => one.clone(),
        several => format!("[{}]", several.join(", ")),
    };
    let (kind, name) = (request.kind.kind.clone(), request.name.clone());
    let status =
        Status::failure(&format!("{kind} {name:?} is invalid: {all}"), "Invalid").with_code(422);
    let details = StatusDetails {
        name,
        group: request.kind.group.clone(),
        kind,
        uid: String::new(),
        causes,
        retry_after_seconds: 0,
    };
    refused(response, status.with_details(details))
}

fn failed(response: AdmissionResponse, cause: &str) -> AdmissionResponse {
    tracing::warn!(
        cause,
        "refusing a request that the webhook could not decide"
    );
    refused(
        response,
        Status::failure(cause, "InternalError").with_code(500),
    )
}

fn refused(mut response: AdmissionResponse, status: Status) -> AdmissionResponse {
    response.allowed = false;
    response.result = status;
    response
}
