//! The `Warning` headers of the API server, such as for a field that it drops or has deprecated.
//!
//! Each is logged once, and handed to the reconcile whose request drew it.
//!
//! The environment values and Secret data of the object that was sent are replaced by `***`.

use std::{cell::RefCell, collections::BTreeSet};

use bytes::Bytes;
use http::{HeaderValue, header::WARNING};
use http_body_util::Full;
use parking_lot::Mutex;

use super::{
    format::object_in,
    secrets::Secrets,
    transport::{Reply, boxed, collected},
};
use crate::{BoxError, api::object::Encoded};

/// A warning can name an object, so there is no end to the different ones.
const REMEMBERED: usize = 1024;
const PER_RECONCILE: usize = 8;

tokio::task_local! {
    static COLLECTED: RefCell<BTreeSet<String>>;
}

/// Runs `work`, and also gives the different warnings that its requests drew.
pub(crate) async fn collect_warnings<F: Future>(work: F) -> (F::Output, BTreeSet<String>) {
    let collecting = async { (work.await, COLLECTED.with(RefCell::take)) };
    COLLECTED.scope(RefCell::default(), collecting).await
}

#[derive(Default)]
pub(super) struct Warnings {
    logged: Mutex<BTreeSet<String>>,
}

impl Warnings {
    /// Reports the warnings in `reply`, which answers a request with the body `sent`. The reply's
    /// own body is read only if it `has_end`.
    pub async fn report(
        &self,
        sent: &Bytes,
        reply: Reply,
        has_end: bool,
    ) -> Result<Reply, BoxError> {
        let headers = reply.headers().get_all(WARNING);
        let texts: Vec<_> = headers.iter().flat_map(parse).collect();
        if texts.is_empty() {
            return Ok(reply);
        }
        let sent = Encoded::json(sent).ok();
        if !has_end {
            self.pass_on(texts, &Secrets::of(sent));
            return Ok(reply);
        }
        let reply = collected(reply).await?;
        self.pass_on(
            texts,
            &Secrets::of(sent.into_iter().chain(object_in(&reply).ok())),
        );
        Ok(boxed(reply.map(Full::new)))
    }

    fn pass_on(&self, texts: Vec<String>, secrets: &Secrets) {
        for warning in texts.into_iter().map(|text| secrets.mask(text)) {
            if self.is_new(&warning) {
                tracing::warn!(warning, "the API server sent a warning");
            }
            // Outside a reconcile there is nobody to collect them.
            _ = COLLECTED.try_with(|collected| {
                let mut collected = collected.borrow_mut();
                if collected.len() < PER_RECONCILE {
                    collected.insert(warning);
                }
            });
        }
    }

    fn is_new(&self, text: &str) -> bool {
        let mut logged = self.logged.lock();
        if logged.len() >= REMEMBERED {
            logged.clear();
        }
        logged.insert(text.to_owned())
    }
}

/// The texts of a header of the form `299 AGENT "TEXT", ...`. Other codes come from caches.
fn parse(header: &HeaderValue) -> Vec<String> {
    let header = String::from_utf8_lossy(header.as_bytes());
    let mut letters = header.chars().peekable();
    let mut texts = Vec::new();
    while letters.peek().is_some() {
        let before: String = letters.by_ref().take_while(|it| *it != '"').collect();
        let mut text = String::new();
        while let Some(letter) = letters.next().filter(|it| *it != '"') {
            text.extend(if letter == '\\' {
                letters.next()
            } else {
                Some(letter)
            });
        }
        if before.trim_start_matches([',', ' ']).starts_with("299 ") && !text.is_empty() {
            texts.push(text);
        }
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_are_unquoted_and_other_codes_are_ignored() {
        for (header, texts) in [
            (
                r#"299 - "unknown field \"a\\b\"""#,
                &[r#"unknown field "a\b""#][..],
            ),
            (
                r#"299 - "a, b" "a date", 110 - "stale", 299 host:1 "é""#,
                &["a, b", "é"],
            ),
            (r#"299 - "cut off\"#, &["cut off"]),
            ("299 - unquoted", &[]),
        ] {
            assert_eq!(
                parse(&HeaderValue::from_bytes(header.as_bytes()).unwrap()),
                texts
            );
        }
    }
}
