//! Writes queued events to the API server, one at a time and in order.
//!
//! They are core `v1` events with `count` and both timestamps, like the built-in controllers':
//! `kubectl describe` sorts by `lastTimestamp`, which `events.k8s.io` does not let a client set.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use hashlink::LruCache;
use http::{HeaderValue, StatusCode, header::ACCEPT};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Client,
    api::{Patch, PatchParams, PostParams},
    core::Request,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::queue::{Events, Notice, Repeats};
use crate::BoxError;

const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

impl Events {
    /// Sends events until `finish` is cancelled and the queue is empty.
    pub async fn deliver(&self, client: Client, finish: CancellationToken) {
        let mut sender = Sender::new(client);
        let mut failing = false;
        loop {
            let Some((notice, repeats)) = self.pop() else {
                tokio::select! {
                    biased;
                    () = self.published() => continue,
                    () = finish.cancelled() => return,
                }
            };
            let outcome = sender.record(&notice, repeats).await;
            if let Err(error) = &outcome {
                self.count_dropped(repeats.count);
                if !failing {
                    let object = notice.subject.name.as_deref();
                    tracing::warn!(object, reason = notice.reason, %error, "cannot record events");
                }
            }
            failing = outcome.is_err();
        }
    }
}

struct Sender {
    client: Client,
    hasher: RandomState,
    /// By the hash of the notice, so that the notes themselves are not kept.
    written: LruCache<u64, Series>,
    last_id: i128,
}

struct Series {
    id: i128,
    repeats: Repeats,
}

impl Sender {
    fn new(client: Client) -> Self {
        Self {
            client,
            hasher: RandomState::new(),
            written: LruCache::new(4096),
            last_id: 0,
        }
    }

    async fn record(&mut self, notice: &Notice, mut repeats: Repeats) -> Result<(), BoxError> {
        let key = self.hasher.hash_one(notice);
        let earlier = self.written.remove(&key);
        let id = if let Some(earlier) = &earlier {
            repeats.count = repeats.count.saturating_add(earlier.repeats.count);
            repeats.first = earlier.repeats.first;
            earlier.id
        } else {
            // Rising names keep the events of one second in order in a list.
            self.last_id = repeats.first.as_nanosecond().max(self.last_id + 1);
            self.last_id
        };
        self.written.insert(key, Series { id, repeats });

        // Sending again is safe: the name is fixed and the count is absolute.
        let name = event_name(notice.subject.name.as_deref().unwrap_or_default(), id);
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let error = match self.write(notice, &name, repeats, earlier.is_some()).await {
                Ok(status) if status.is_success() || status == StatusCode::CONFLICT => {
                    return Ok(());
                }
                Ok(StatusCode::FORBIDDEN) => {
                    return Err("forbidden: unless the namespace is being deleted, \
                                grant `create` and `patch` on `events`"
                        .into());
                }
                Ok(status) if status.is_client_error() => return Err(status.to_string().into()),
                Ok(status) => status.to_string().into(),
                Err(error) => error,
            };
            tokio::time::sleep(delays.next().ok_or(error)?).await;
        }
    }

    async fn write(
        &self,
        notice: &Notice,
        name: &str,
        repeats: Repeats,
        exists: bool,
    ) -> Result<StatusCode, BoxError> {
        // Events about a cluster-scoped object belong in `default`.
        let namespace = notice.subject.namespace.as_deref().unwrap_or("default");
        let events = Request::new(format!("/api/v1/namespaces/{namespace}/events"));
        if exists {
            let patch = json!({ "count": repeats.count, "lastTimestamp": Time(repeats.last) });
            let patch = events.patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
            let status = self.send(patch).await?;
            // The server expires events, after an hour by default.
            if status != StatusCode::NOT_FOUND {
                return Ok(status);
            }
        }
        let body = serde_json::to_vec(&event(notice, name, repeats))?;
        let create = events.create(&PostParams::default(), body)?;
        self.send(create).await
    }

    async fn send(&self, mut request: http::Request<Vec<u8>>) -> Result<StatusCode, BoxError> {
        let accept = HeaderValue::from_static(METADATA_ONLY);
        request.headers_mut().insert(ACCEPT, accept);
        let reply = self.client.send(request.map(Into::into)).await?;
        let (head, body) = reply.into_parts();
        // A connection is reused only once its reply has been read.
        body.collect().await?;
        Ok(head.status)
    }
}

fn event(notice: &Notice, name: &str, repeats: Repeats) -> Value {
    let subject = &notice.subject;
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": { "name": name },
        "involvedObject": {
            "apiVersion": subject.api_version,
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        },
        "type": if subject.warning { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "message": notice.note,
        "source": { "component": notice.controller },
        "reportingComponent": notice.controller,
        "count": repeats.count,
        "firstTimestamp": Time(repeats.first),
        "lastTimestamp": Time(repeats.last),
    })
}

/// A DNS subdomain of at most 253 characters, whatever the object is called.
fn event_name(object: &str, id: i128) -> String {
    let plain = |c: char| match c {
        'a'..='z' | '0'..='9' => c,
        _ => '-',
    };
    let prefix: String = object.chars().take(220).map(plain).collect();
    match prefix.trim_matches('-') {
        "" => format!("{id:x}"),
        prefix => format!("{prefix}.{id:x}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_object_name_gives_a_valid_event_name() {
        assert_eq!(event_name("frontend", 255), "frontend.ff");
        assert_eq!(event_name("system:a?b.", 255), "system-a-b.ff");
        assert_eq!(event_name(":", 255), "ff");
        assert_eq!(event_name(&"a".repeat(253), i128::MAX).len(), 253);
    }
}
