//! List and watch requests for one collection.
//!
//! This is not kube's `watcher`, which hides list and bookmark versions, skips events that do not
//! decode, and logs a bad list's whole body.

use std::{marker::PhantomData, time::Duration};

use http_body_util::BodyExt;
use kube::{
    Client, Resource,
    api::{ListParams, WatchParams},
    client::Body,
};
use tokio::time::timeout;

use super::{
    page::{ListMeta, Page},
    wire::{Frame, Frames},
};
use crate::{
    DecodeError, Filter, View,
    api::object::{Encoded, Entry, Format},
    client::{ApiError, Objects, Streamed, format::for_many, open},
};

const PAGE_SIZE: u32 = 500;
/// The server sends a bookmark about once a minute, so this much silence is a dead connection.
/// Over HTTP/2, a ping finds that out sooner.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// What the API server has in `namespace`, or in all if that is empty. It goes into no store.
pub(crate) async fn list_once<V: View>(
    client: &Client,
    namespace: &str,
    filter: Filter,
) -> Result<Vec<Entry<V>>, ApiError> {
    let objects = Objects::<V>::filtered(client.clone(), filter);
    let decode = |it: &Encoded<'_>| Ok(Entry::new(objects.decode_meta(it)?, it));
    Ok(Collection::new(&objects, namespace).list(decode).await?.0)
}

pub(super) struct Collection<V> {
    client: Client,
    requests: kube::core::Request,
    label_selector: Option<String>,
    field_selector: Option<String>,
    view: PhantomData<fn() -> V>,
}

impl<V: View> Collection<V> {
    /// The empty `namespace` stands for all.
    pub fn new(objects: &Objects<V>, namespace: &str) -> Self {
        let path = V::Resource::url_path(&(), Some(namespace).filter(|it| !it.is_empty()));
        Self {
            client: objects.client().clone(),
            requests: kube::core::Request::new(path),
            label_selector: objects.filter().labels.as_ref().map(ToString::to_string),
            field_selector: objects.filter().field_selector(),
            view: PhantomData,
        }
    }

    /// A consistent list and its version.
    pub async fn list<T>(
        &self,
        decode: impl Fn(&Encoded<'_>) -> Result<T, DecodeError>,
    ) -> Result<(Vec<T>, u64), ApiError> {
        let mut params = ListParams {
            label_selector: self.label_selector.clone(),
            field_selector: self.field_selector.clone(),
            ..ListParams::default().limit(PAGE_SIZE)
        };
        let mut objects = Vec::new();
        loop {
            let request = for_many::<V>(self.requests.list(&params)?, "PartialObjectMetadataList");
            let page = self.read_page(request, |item| decode(item).map(|it| objects.push(it)));
            let page = page.await?;
            if page.next_page.is_empty() {
                return Ok((objects, page.version()?));
            }
            params.continue_token = Some(page.next_page);
        }
    }

    async fn read_page(
        &self,
        mut request: http::Request<Vec<u8>>,
        mut take: impl FnMut(&Encoded<'_>) -> Result<(), DecodeError>,
    ) -> Result<ListMeta, ApiError> {
        request.extensions_mut().insert(Streamed);
        let reply = open(&self.client, request).await?;
        let mut page = Page::new(Format::of(reply.headers()));
        let mut body = reply.into_body();
        loop {
            let received = body.frame().await.transpose()?;
            let received = received.map(|it| it.into_data().unwrap_or_default());
            page.push(received.as_deref());
            while let Some(item) = page.pop()? {
                take(&item.object()?)?;
                // Lets a lease be renewed meanwhile, on a single thread too.
                tokio::task::coop::consume_budget().await;
            }
            if received.is_none() {
                return Ok(page.finish()?);
            }
        }
    }

    /// The version that storage is at. Only a list tells: the server accepts a watch from a
    /// version in the future, and then stays silent.
    pub async fn current_version(&self) -> Result<u64, ApiError> {
        let request = self
            .requests
            .list_metadata(&ListParams::default().limit(1))?;
        Ok(self.read_page(request, |_| Ok(())).await?.version()?)
    }

    /// Opens a watch that the server is to end after `seconds`.
    pub async fn watch(&self, version: u64, seconds: u32) -> Result<Events, ApiError> {
        let params = WatchParams {
            label_selector: self.label_selector.clone(),
            field_selector: self.field_selector.clone(),
            ..WatchParams::default().timeout(seconds)
        };
        let request = self.requests.watch(&params, &version.to_string())?;
        let request = for_many::<V>(request, "PartialObjectMetadata");
        let reply = unless_silent(open(&self.client, request)).await??;
        Ok(Events {
            frames: Frames::new(Format::of(reply.headers())),
            body: reply.into_body(),
        })
    }
}

/// The body of a watch.
pub(super) struct Events {
    body: Body,
    frames: Frames,
}

impl Events {
    /// `None` once the server has ended the watch. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Frame>, ApiError> {
        loop {
            if let Some(frame) = self.frames.pop()? {
                return Ok(Some(frame));
            }
            let Some(received) = unless_silent(self.body.frame()).await? else {
                return Ok(None);
            };
            if let Ok(data) = received?.into_data() {
                self.frames.push(&data);
            }
        }
    }
}

async fn unless_silent<F: Future>(waiting: F) -> Result<F::Output, ApiError> {
    let silent = |_| ApiError::NoAnswer(format!("nothing came for {LONGEST_SILENCE:?}"));
    timeout(LONGEST_SILENCE, waiting).await.map_err(silent)
}
