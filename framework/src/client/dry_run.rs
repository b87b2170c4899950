//! Asking the API server what it would make of a new object, without storing it.

use kube::{Client, Resource, api::PostParams};
use serde_json::Value;

use super::{ApiError, fetch, lane::Repeatable};
use crate::{DecodeError, api::error::status::exceeds_quota};

/// The object as it would be stored, after defaults and admission.
///
/// `None` if only a full quota or a taken name is in its way. The server looks at those last, so the
/// object is then valid and admitted, but is not shown.
pub(crate) async fn dry_run<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: &str,
    body: Vec<u8>,
) -> Result<Option<Value>, ApiError> {
    let params = PostParams {
        dry_run: true,
        field_manager: None,
    };
    let namespace = Some(namespace).filter(|name| !name.is_empty());
    let mut request =
        kube::core::Request::new(K::url_path(&(), namespace)).create(&params, body)?;
    request.extensions_mut().insert(Repeatable);
    match fetch(client, request).await {
        Ok(reply) => Ok(serde_json::from_slice(&reply).map_err(DecodeError::from)?),
        Err(ApiError::Status { status, .. }) if exceeds_quota(&status) => Ok(None),
        Err(error) if error.has_reason("AlreadyExists") => Ok(None),
        Err(error) => Err(error),
    }
}
