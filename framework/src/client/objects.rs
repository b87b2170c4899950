//! Reads and preconditioned writes of single objects, decoded to a view.

use bytes::Bytes;
use http::Response;
use kube::{
    Client, Resource,
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
};
use parking_lot::Mutex;

use super::{
    ApiError,
    format::{for_view, object_in},
    lane::Repeatable,
    open,
    transport::collected,
};
use crate::{
    DecodeError, Filter, Meta, View,
    api::object::{Decoder, Edit, Encoded, Entry, Key, Style, json_as_yaml},
};

/// What came of a write that was meant for one version of an object.
pub(crate) enum Attempt<V> {
    /// It was applied and left this, or nothing.
    Applied(Option<Entry<V>>),
    /// The object had moved on. A live read found this under its name, or nothing.
    Conflict(Option<Entry<V>>),
}

impl<V> Attempt<V> {
    /// What the answer showed under the object's name.
    pub fn found(&self) -> Option<&Entry<V>> {
        let (Self::Applied(found) | Self::Conflict(found)) = self;
        found.as_ref()
    }
}

pub(crate) struct Objects<V> {
    client: Client,
    filter: Filter,
    decoder: Mutex<Decoder>,
    view: std::marker::PhantomData<fn() -> V>,
}

impl<V: View> Objects<V> {
    pub fn new(client: Client) -> Self {
        Self::filtered(client, Filter::default())
    }

    /// An object that does not pass `filter` is marked as [hidden](Meta::hidden).
    pub fn filtered(client: Client, filter: Filter) -> Self {
        Self {
            client,
            filter,
            decoder: Mutex::default(),
            view: std::marker::PhantomData,
        }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    pub fn decode_meta(&self, object: &Encoded<'_>) -> Result<Meta, DecodeError> {
        self.decoder.lock().meta(object)
    }

    fn decode(&self, reply: &Response<Bytes>) -> Result<Entry<V>, ApiError> {
        let object = object_in(reply)?;
        let mut meta = self.decode_meta(&object)?;
        let selector = self.filter.labels.as_ref();
        meta.hidden = selector.is_some_and(|selector| !selector.matches(meta.labels()));
        if self.filter.has_fields() {
            let whole = serde_json::from_slice(reply.body()).map_err(DecodeError::from)?;
            meta.hidden |= !self.filter.matches_fields(&whole);
        }
        Ok(Entry::new(meta, &object))
    }

    async fn send(&self, mut request: http::Request<Vec<u8>>) -> Result<Response<Bytes>, ApiError> {
        request.extensions_mut().insert(Repeatable);
        // Only in JSON can any field be looked up by its path.
        let needs_json = self.filter.has_fields();
        let request = if needs_json {
            request
        } else {
            for_view::<V>(request)
        };
        Ok(collected(open(&self.client, request).await?).await?)
    }

    fn collection(key: &Key) -> kube::core::Request {
        let namespace = Some(&*key.namespace).filter(|it| !it.is_empty());
        kube::core::Request::new(V::Resource::url_path(&(), namespace))
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Entry<V>>, ApiError> {
        let request = Self::collection(key).get(&key.name, &GetParams::default())?;
        match self.send(request).await {
            Ok(reply) => self.decode(&reply).map(Some),
            Err(error) if error.has_reason("NotFound") => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn create(&self, key: &Key, body: Vec<u8>) -> Result<Entry<V>, ApiError> {
        let request = Self::collection(key).create(&PostParams::default(), body)?;
        self.decode(&self.send(request).await?)
    }

    /// Creates an object by the server-side apply `edit`, or fails with 409 if one exists. No object has
    /// version 1, and the server ignores that precondition when it creates.
    pub async fn create_by_apply(&self, key: &Key, edit: Edit) -> Result<Entry<V>, ApiError> {
        let edit = edit.with_metadata("resourceVersion", "1".into());
        self.decode(&self.send(Self::patch_request(key, edit)?).await?)
    }

    fn patch_request(key: &Key, edit: Edit) -> Result<http::Request<Vec<u8>>, ApiError> {
        let (patch, params) = match edit.style {
            Style::Merge => (Patch::Merge(edit.body), PatchParams::default()),
            Style::MergeBy(manager) => (
                Patch::Merge(edit.body),
                PatchParams {
                    field_manager: Some(manager),
                    ..PatchParams::default()
                },
            ),
            Style::Strategic => (Patch::Strategic(edit.body), PatchParams::default()),
            Style::Apply(manager) => (
                Patch::Apply(edit.body),
                PatchParams::apply(&manager).force(),
            ),
        };
        let collection = Self::collection(key);
        let request = match &edit.subresource {
            Some(path) => collection.patch_subresource(path, &key.name, &params, &patch)?,
            None => collection.patch(&key.name, &params, &patch)?,
        };
        Ok(match patch {
            Patch::Apply(_) => {
                request.map(|json| json_as_yaml(&String::from_utf8_lossy(&json)).into())
            }
            _ => request,
        })
    }

    pub async fn patch(&self, target: &Meta, edit: Edit) -> Result<Attempt<V>, ApiError> {
        let edit = edit
            .with_metadata("uid", target.uid().into())
            .with_metadata("resourceVersion", target.resource_version().into());
        let subresource = edit.subresource.clone();
        let request = Self::patch_request(&target.key, edit)?;
        match self.send(request).await {
            Ok(reply) if matches!(subresource.as_deref(), None | Some("status" | "resize")) => {
                Ok(Attempt::Applied(Some(self.decode(&reply)?)))
            }
            // Other subresources answer with a kind of their own, such as `Scale`.
            Ok(_) => self.read_applied(target).await,
            Err(error) => self.explain(target, error).await,
        }
    }

    pub async fn delete(&self, target: &Meta) -> Result<Attempt<V>, ApiError> {
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: Some(target.uid().to_owned()),
            resource_version: Some(target.resource_version()),
        });
        let request = Self::collection(&target.key).delete(target.name(), &params)?;
        match self.send(request).await {
            Ok(reply) if object_in(&reply)?.lifecycle()?.lingers() => {
                Ok(Attempt::Applied(Some(self.decode(&reply)?)))
            }
            Ok(_) => Ok(Attempt::Applied(None)),
            Err(error) => self.explain(target, error).await,
        }
    }

    /// Like `get`, with all of the object's JSON beside the view.
    pub async fn get_with_json(
        &self,
        key: &Key,
    ) -> Result<Option<(Entry<V>, serde_json::Value)>, ApiError> {
        let request = Self::collection(key).get(&key.name, &GetParams::default())?;
        let reply = match open(&self.client, request).await {
            Err(error) if error.has_reason("NotFound") => return Ok(None),
            reply => collected(reply?).await?,
        };
        let json = serde_json::from_slice(reply.body()).map_err(DecodeError::from)?;
        Ok(Some((self.decode(&reply)?, json)))
    }

    /// Deletes a Pod through the eviction API, with the preconditions of a delete. Give the answer to
    /// [`read_outcome`](Self::read_outcome).
    pub async fn evict(&self, target: &Meta, dry_run: bool) -> Result<(), ApiError> {
        let eviction = serde_json::json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": target.name() },
            "deleteOptions": {
                "preconditions": { "uid": target.uid(), "resourceVersion": target.resource_version() },
            },
        });
        let params = PostParams {
            dry_run,
            field_manager: None,
        };
        let body = eviction.to_string().into_bytes();
        let request = Self::collection(&target.key).create_subresource(
            "eviction",
            target.name(),
            &params,
            body,
        )?;
        self.send(request).await.map(drop)
    }

    /// What has become of `target` after an eviction that got this `answer`.
    pub async fn read_outcome(
        &self,
        target: &Meta,
        answer: Result<(), ApiError>,
    ) -> Result<Attempt<V>, ApiError> {
        match answer {
            Ok(()) => self.read_applied(target).await,
            Err(error) => self.explain(target, error).await,
        }
    }

    /// For a write whose reply does not show the object. Until it is read, its outcome is not known.
    async fn read_applied(&self, target: &Meta) -> Result<Attempt<V>, ApiError> {
        let read = self.get(&target.key).await;
        read.map(Attempt::Applied)
            .map_err(|error| ApiError::NoAnswer(error.to_string()))
    }

    /// A 404 or 409 is a conflict only if a live read agrees. A webhook can answer either.
    async fn explain(&self, target: &Meta, error: ApiError) -> Result<Attempt<V>, ApiError> {
        if !matches!(error.code(), Some(404 | 409)) {
            return Err(error);
        }
        match self.get(&target.key).await {
            Ok(Some(now)) if now.meta().is_same_version(target) => Err(error),
            Ok(now) => Ok(Attempt::Conflict(now)),
            // The conflict may be with an earlier sending of this very write.
            Err(unread) if error.may_have_committed() => {
                Err(ApiError::NoAnswer(unread.to_string()))
            }
            Err(unread) => Err(unread),
        }
    }
}
