//! The watches of one resource: relays their events, subject to holds, cuts and expiry.

use std::io;

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kube::Client;
use kube::client::Body;
use tokio::sync::{mpsc, watch};

use super::reply::{Response, boxed};

/// The annotation of the bookmark that ends the objects of a streaming list.
const END_OF_LIST: &[u8] = b"k8s.io/initial-events-end";

/// How far clients have come since the last expiry.
#[derive(Clone, Copy, Default, PartialEq)]
enum Relist {
    /// No client has been told yet.
    Due,
    /// A client has had its 410. Resuming instead of listing gets it another.
    Told,
    Listed,
    #[default]
    Watching,
}

#[derive(Clone, Copy, Default)]
struct Orders {
    held: bool,
    /// Counters, so that each watch acts on exactly the orders given since it opened.
    cuts: u64,
    expiries: u64,
    relist: Relist,
}

#[derive(Clone, Default)]
pub(super) struct Watches(watch::Sender<Orders>);

type Sink = mpsc::Sender<io::Result<Frame<Bytes>>>;

impl Watches {
    pub fn hold(&self, held: bool) {
        self.0.send_modify(|orders| orders.held = held);
    }

    pub fn cut(&self) {
        self.0.send_modify(|orders| orders.cuts += 1);
    }

    pub fn expire(&self) {
        self.0.send_modify(|orders| {
            orders.expiries += 1;
            orders.relist = Relist::Due;
        });
    }

    pub fn note_list(&self) {
        self.advance(Relist::Told, Relist::Listed);
    }

    pub async fn renewed(&self) {
        self.until(|orders| orders.relist == Relist::Watching).await;
    }

    fn advance(&self, from: Relist, to: Relist) {
        self.0.send_if_modified(|orders| {
            (orders.relist == from)
                .then(|| orders.relist = to)
                .is_some()
        });
    }

    async fn until(&self, reached: impl FnMut(&Orders) -> bool) {
        // This value is the sender, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(reached).await;
    }

    pub async fn open(self, upstream: Client, head: Parts) -> Option<Response> {
        let opened = *self.0.borrow();
        let lists = is_streaming_list(&head);
        if opened.relist == Relist::Due || (opened.relist == Relist::Told && !lists) {
            return self.expired(&upstream, head).await.ok().map(boxed);
        }
        let response = upstream
            .send(http::Request::from_parts(head.clone(), Body::empty()))
            .await
            .ok()?;
        if !response.status().is_success() {
            return Some(boxed(response));
        }
        if !lists {
            self.advance(Relist::Listed, Relist::Watching);
        }
        let (reply, events) = response.into_parts();
        let protobuf = reply
            .headers
            .get(CONTENT_TYPE)
            .and_then(|it| it.to_str().ok())
            .is_some_and(|it| it.contains("protobuf"));
        let (sink, mut source) = mpsc::channel(1);
        tokio::spawn(async move {
            // Biased, so that an expiry followed at once by a release lets no held event out.
            let outcome = tokio::select! {
                biased;
                () = sink.closed() => Ok(()),
                () = self.until(|now| now.cuts != opened.cuts) => Err(io::ErrorKind::ConnectionAborted.into()),
                () = self.until(|now| now.expiries != opened.expiries) => self.end_with_410(&upstream, head, &sink).await,
                outcome = self.relay(events, protobuf, opened, &sink) => outcome,
            };
            if let Err(error) = outcome {
                let _ = sink.send(Err(error)).await;
            }
        });
        let frames = futures::stream::poll_fn(move |context| source.poll_recv(context));
        Some(Response::from_parts(
            reply,
            StreamBody::new(frames).boxed_unsync(),
        ))
    }

    /// Passes on whole events only, so that a 410 can follow at any moment.
    async fn relay(
        &self,
        mut events: Body,
        protobuf: bool,
        opened: Orders,
        sink: &Sink,
    ) -> io::Result<()> {
        let mut pending = BytesMut::new();
        loop {
            let frame = events.frame().await;
            // The stream's end is held too, or the client would resume past the hold in a busy loop.
            self.until(|now| {
                !now.held && (now.cuts, now.expiries) == (opened.cuts, opened.expiries)
            })
            .await;
            let Some(frame) = frame else { return Ok(()) };
            pending.extend_from_slice(
                &frame
                    .map_err(io::Error::other)?
                    .into_data()
                    .unwrap_or_default(),
            );
            let whole = pending.split_to(whole_events(&pending, protobuf)).freeze();
            if opened.relist != Relist::Watching
                && whole.windows(END_OF_LIST.len()).any(|it| it == END_OF_LIST)
            {
                self.note_list();
                self.advance(Relist::Listed, Relist::Watching);
            }
            if !whole.is_empty() {
                sink.send(Ok(Frame::data(whole)))
                    .await
                    .map_err(io::Error::other)?;
            }
        }
    }

    async fn end_with_410(&self, upstream: &Client, head: Parts, sink: &Sink) -> io::Result<()> {
        let response = self.expired(upstream, head).await?;
        if !response.status().is_success() {
            // Not an event. The client resumes, and gets this answer to its own request.
            return Ok(());
        }
        let event = response
            .into_body()
            .collect_bytes()
            .await
            .map_err(io::Error::other)?;
        sink.send(Ok(Frame::data(event)))
            .await
            .map_err(io::Error::other)
    }

    /// Repeats the client's watch from version 1, which is older than any of the API server's caches.
    async fn expired(
        &self,
        upstream: &Client,
        mut head: Parts,
    ) -> io::Result<http::Response<Body>> {
        let kept = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).filter(
            |(key, _)| {
                !matches!(
                    &**key,
                    "resourceVersion" | "resourceVersionMatch" | "sendInitialEvents"
                )
            },
        );
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(kept)
            .append_pair("resourceVersion", "1")
            .finish();
        head.uri = format!("{}?{query}", head.uri.path())
            .parse()
            .map_err(io::Error::other)?;
        let response = upstream
            .send(http::Request::from_parts(head, Body::empty()))
            .await
            .map_err(io::Error::other)?;
        if response.status().is_success() {
            self.advance(Relist::Due, Relist::Told);
        }
        Ok(response)
    }
}

/// client-go first tries to list by a watch that begins with every object. If the API server cannot do
/// that, it falls back to a plain list, but after a 410 it would only try the watch again.
fn is_streaming_list(watch: &Parts) -> bool {
    let mut query = watch.uri.query().unwrap_or_default().split('&');
    query.any(|pair| pair == "sendInitialEvents=true")
}

/// The length of the complete events at the start of `bytes`. A JSON event ends with a newline; a
/// protobuf one starts with its length.
fn whole_events(bytes: &[u8], protobuf: bool) -> usize {
    if !protobuf {
        return bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |last| last + 1);
    }
    let mut rest = bytes;
    while let Some((length, tail)) = rest.split_first_chunk()
        && let Some(next) = tail.get(u32::from_be_bytes(*length) as usize..)
    {
        rest = next;
    }
    bytes.len() - rest.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_event_is_kept_back() {
        assert_eq!(whole_events(b"{}\n{}\n{\"ty", false), 6);
        assert_eq!(whole_events(b"{\"ty", false), 0);
        assert_eq!(whole_events(b"\0\0\0\x02a\n\0\0\0\x02b", true), 6);
        assert_eq!(whole_events(b"\0\0\0\x01a\0\0", true), 5);
    }
}
