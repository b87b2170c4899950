//! The ways in which the server turns a request down.

use std::fmt;

use serde_json::{Value, json};

use super::{kinds::Kind, validation::PORT_NAME};

pub type Result<T> = std::result::Result<T, Rejection>;

#[derive(Clone, Debug)]
pub enum Rejection {
    /// What a real API server would answer.
    Status(Box<Status>),
    /// The simulation cannot tell what a real API server would answer to this.
    Unmodelled(String),
}

#[derive(Clone, Debug)]
pub struct Status {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
    pub retry_after: Option<u32>,
    /// A cause's reason and field.
    cause: Option<(&'static str, String)>,
    /// The resource that a conflict is over.
    resource: Option<String>,
}

impl Rejection {
    pub fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self::Status(Box::new(Status {
            code,
            reason,
            message: message.into(),
            retry_after: None,
            cause: None,
            resource: None,
        }))
    }

    pub fn unmodelled(what: impl fmt::Display) -> Self {
        Self::Unmodelled(what.to_string())
    }

    pub fn bad_request(message: impl fmt::Display) -> Self {
        Self::new(400, "BadRequest", message.to_string())
    }

    pub fn not_found(kind: &Kind, name: &str) -> Self {
        Self::new(
            404,
            "NotFound",
            format!("{} {name:?} not found", kind.plural),
        )
    }

    pub fn conflict(kind: &Kind, name: &str, why: &str) -> Self {
        let message = format!(
            "Operation cannot be fulfilled on {} {name:?}: {why}",
            kind.plural
        );
        let mut conflict = Self::new(409, "Conflict", message);
        if let Self::Status(status) = &mut conflict {
            status.resource = Some(kind.plural.to_string());
        }
        conflict
    }

    pub fn invalid(kind: &Kind, name: &str, field: &str, why: &str) -> Self {
        let message = format!("{} {name:?} is invalid: {field}: {why}", kind.name);
        let reason = if field == PORT_NAME {
            "FieldValueDuplicate"
        } else {
            "FieldValueInvalid"
        };
        Self::new(422, "Invalid", message).because(reason, field)
    }

    pub fn expired(version: u64, compacted: u64) -> Self {
        let message = format!("too old resource version: {version} ({compacted})");
        Self::new(410, "Expired", message)
    }

    pub fn because(mut self, reason: &'static str, field: &str) -> Self {
        if let Self::Status(status) = &mut self {
            status.cause = Some((reason, field.into()));
        }
        self
    }

    pub fn retry_after(mut self, seconds: u32) -> Self {
        if let Self::Status(status) = &mut self {
            status.retry_after = Some(seconds);
        }
        self
    }

    /// The `Status` object that goes to the client.
    pub fn to_json(&self) -> Value {
        let mut json = json!({ "kind": "Status", "apiVersion": "v1", "metadata": {} });
        json["status"] = json!("Failure");
        json["code"] = json!(self.code());
        let Self::Status(status) = self else {
            json["message"] = json!(self.to_string());
            return json;
        };
        json["reason"] = json!(status.reason);
        json["message"] = json!(status.message);
        if let Some((reason, field)) = &status.cause {
            let cause = json!({ "reason": reason, "field": field, "message": status.message });
            json["details"]["causes"] = json!([cause]);
        }
        if let Some(resource) = &status.resource {
            json["details"]["kind"] = json!(resource);
        }
        if let Some(seconds) = status.retry_after {
            json["details"]["retryAfterSeconds"] = json!(seconds);
        }
        json
    }

    pub fn to_response(&self) -> http::Response<Vec<u8>> {
        let mut response = json_response(self.code(), self.to_json().to_string());
        if let Self::Status(status) = self
            && let Some(seconds) = status.retry_after
        {
            let headers = response.headers_mut();
            headers.insert(http::header::RETRY_AFTER, seconds.into());
        }
        response
    }

    pub fn code(&self) -> u16 {
        match self {
            Self::Status(status) => status.code,
            Self::Unmodelled(_) => 501,
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(it) => write!(f, "{} {}: {}", it.code, it.reason, it.message),
            Self::Unmodelled(what) => write!(f, "the simulation does not model {what}"),
        }
    }
}

pub fn json_response(code: u16, body: String) -> http::Response<Vec<u8>> {
    let mut response = http::Response::new(body.into_bytes());
    *response.status_mut() = http::StatusCode::from_u16(code).unwrap_or_default();
    let json = http::HeaderValue::from_static("application/json");
    response
        .headers_mut()
        .insert(http::header::CONTENT_TYPE, json);
    response
}
