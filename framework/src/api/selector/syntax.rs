//! What Kubernetes allows in a label's key and value.

use super::error::{Cause, quoted};
use crate::api::object::check_dns_subdomain;

pub(super) fn key(key: &str) -> Result<String, Cause> {
    let fault = match key.split_once('/') {
        Some((prefix, _)) if check_dns_subdomain("prefix", prefix).is_err() => {
            Some("must have a lower-case DNS name of at most 253 characters before '/'")
        }
        Some((_, name)) if name.contains('/') => Some("may hold only one '/'"),
        Some((_, name)) => name_fault(name),
        None => name_fault(key),
    };
    match fault {
        Some(fault) => Err(Cause::Key(quoted(key), fault)),
        None => Ok(key.to_owned()),
    }
}

pub(super) fn value(value: &str) -> Result<String, Cause> {
    match name_fault(value) {
        Some(fault) if !value.is_empty() => Err(Cause::Value(quoted(value), fault)),
        _ => Ok(value.to_owned()),
    }
}

/// The operand of `>` or `<`. It has to be a label value as well, which rules out a sign.
pub(super) fn bound(text: &str) -> Result<i64, Cause> {
    let number = value(text).ok().and_then(|value| value.parse().ok());
    number.ok_or_else(|| Cause::Value(quoted(text), "must be an integer from 0 to 2^63-1"))
}

fn name_fault(name: &str) -> Option<&'static str> {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    if name.is_empty() {
        Some("needs a name")
    } else if !name.chars().all(|c| alphanumeric(c) || "-_.".contains(c)) {
        Some("may hold only ASCII letters, digits, '-', '_' and '.'")
    } else if name.len() > 63 {
        Some("is longer than 63 characters")
    } else if !name.starts_with(alphanumeric) || !name.ends_with(alphanumeric) {
        Some("must start and end with a letter or digit")
    } else {
        None
    }
}
