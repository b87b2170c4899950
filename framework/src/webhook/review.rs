//! What a webhook's function is told about a request, and how it answers.

use std::sync::Arc;

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::{
    Client,
    core::{admission::Operation, response::StatusCause},
};
use parking_lot::Mutex;

/// One request that a [`Webhook`](super::Webhook) is asked about. It is admitted unless the function
/// [refuses](Self::refuse) a field or fails.
#[derive(derive_more::Debug)]
#[debug("Review({:?})", call.operation)]
pub struct Review<K> {
    pub(super) old: Option<K>,
    pub(super) call: Arc<Call>,
}

/// The part of a review that does not depend on the kind.
pub(super) struct Call {
    pub operation: Operation,
    pub user: UserInfo,
    pub is_dry_run: bool,
    pub client: Client,
    pub remarks: Mutex<Remarks>,
}

#[derive(Default)]
pub(super) struct Remarks {
    pub refusals: Vec<StatusCause>,
    pub warnings: Vec<String>,
}

impl<K> Review<K> {
    /// Whether the object is being created, updated or deleted.
    pub fn operation(&self) -> Operation {
        self.call.operation.clone()
    }

    /// The stored object that an update would replace. It is also `None` if that does not decode, so that it can be repaired.
    pub fn old(&self) -> Option<&K> {
        self.old.as_ref()
    }

    /// Who has sent the request.
    pub fn user(&self) -> &UserInfo {
        &self.call.user
    }

    /// Whether nothing will be stored, whatever the answer.
    pub fn is_dry_run(&self) -> bool {
        self.call.is_dry_run
    }

    /// A client that reads from the API server, on a standby too, and can ask for access reviews. It refuses to write,
    /// since the request may yet fail.
    pub fn client(&self) -> Client {
        self.call.client.clone()
    }

    /// Refuses the request because of one `field`, such as `spec.ports[0].name`. The function goes on, so that the user
    /// hears of every mistake at once.
    pub fn refuse(&self, field: impl Into<String>, message: impl Into<String>) {
        self.call.refuse(field.into(), message.into());
    }

    /// Shows the user a warning, whether or not the request is admitted.
    pub fn warn(&self, message: impl Into<String>) {
        // The API server drops a warning that cannot go into a header.
        let line = message.into().replace(char::is_control, " ");
        self.call.remarks.lock().warnings.push(line);
    }
}

impl Call {
    pub fn refuse(&self, field: String, message: String) {
        let reason = "FieldValueInvalid".into();
        self.remarks.lock().refusals.push(StatusCause {
            reason,
            message,
            field,
        });
    }
}
