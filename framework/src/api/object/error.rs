//! Why an object did not decode.

/// An object does not fit the type that was asked for.
///
/// The message names the field and leaves out its value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub(super) String);

impl DecodeError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }

    pub(crate) fn without_values(error: &serde_json::Error) -> Self {
        Self::at(".", error)
    }

    pub(super) fn at(path: &str, error: &serde_json::Error) -> Self {
        let text = error.to_string();
        let text = text
            .rsplit_once(" at line ")
            .map_or(&*text, |(text, _)| text);
        let cause = match text.rsplit_once(", expected ") {
            Some((_, expected)) => format!("expected {expected}"),
            None if text.starts_with("missing field") || !error.is_data() => text.to_owned(),
            None => "invalid value".to_owned(),
        };
        Self(if path == "." {
            cause
        } else {
            format!("{path}: {cause}")
        })
    }
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::without_values(&error)
    }
}
