//! One object of any kind, for a role that is limited to its name.

use std::time::Duration;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, WatchEvent, WatchParams},
};
use serde_json::{Value, json};

use crate::Error;

const PAUSE_BETWEEN_WATCHES: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Named {
    pub api: Api<DynamicObject>,
    pub name: String,
}

impl Named {
    pub fn cluster_scoped(client: &Client, group: &str, kind: &str, name: &str) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        Self {
            api: Api::all_with(client.clone(), &resource),
            name: name.into(),
        }
    }

    pub fn crd(client: &Client, name: &str) -> Self {
        Self::cluster_scoped(
            client,
            "apiextensions.k8s.io",
            "CustomResourceDefinition",
            name,
        )
    }

    /// One of the core group, in the client's own namespace.
    pub fn nearby(client: &Client, kind: &str, name: &str) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        Self {
            api: Api::default_namespaced_with(client.clone(), &resource),
            name: name.into(),
        }
    }

    pub async fn get(&self) -> Result<Option<Value>, Error> {
        Ok(self
            .api
            .get_opt(&self.name)
            .await?
            .map(|object| json!(object)))
    }

    /// Sends a merge patch that holds only while the object is as it was `read`, and returns the result.
    pub async fn patch(&self, read: &Value, mut patch: Value) -> Result<Value, Error> {
        patch["metadata"]["resourceVersion"] = read["metadata"]["resourceVersion"].clone();
        Ok(json!(
            self.api
                .patch(&self.name, &Default::default(), &Patch::Merge(patch))
                .await?
        ))
    }

    /// Yields whenever the object may have changed, and never ends.
    pub fn changes(&self) -> BoxStream<'static, ()> {
        let watch = |(named, is_first): (Self, bool)| async move {
            if !is_first {
                tokio::time::sleep(PAUSE_BETWEEN_WATCHES).await;
            }
            let only_this = WatchParams::default()
                .fields(&format!("metadata.name={}", named.name))
                .disable_bookmarks()
                .timeout(100);
            let events = named.api.watch_metadata(&only_this, "0").await.ok();
            // A new watch begins with the object, but says nothing if it has gone since the last.
            let opened = stream::iter(events.is_some().then_some(()));
            let events = stream::iter(events).flatten().take_while(|event| {
                std::future::ready(!matches!(event, Err(_) | Ok(WatchEvent::Error(_))))
            });
            Some((opened.chain(events.map(drop)), (named, false)))
        };
        stream::unfold((self.clone(), true), watch)
            .flatten()
            .boxed()
    }
}
