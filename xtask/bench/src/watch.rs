//! A watch that goes on where the API server ended it, as the server does when its reader falls behind.

use anyhow::{Result, bail};
use futures::{
    AsyncBufReadExt, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::{Client, api::WatchEvent};
use serde::de::DeserializeOwned;

pub type Events<T> = BoxStream<'static, Result<WatchEvent<T>>>;

/// Subscribes now. `request` makes the request for the changes after a resource version.
pub async fn after<T: DeserializeOwned + Send + 'static>(
    client: Client,
    version: String,
    version_of: fn(&T) -> &str,
    request: impl Fn(&str) -> Result<http::Request<Vec<u8>>> + Send + Sync + 'static,
) -> Result<Events<T>> {
    let lines = client.request_stream(request(&version)?).await?.lines();
    let state = (client, request, version, lines.boxed());
    let events = stream::try_unfold(
        state,
        move |(client, request, mut version, mut lines)| async move {
            loop {
                let Some(line) = lines.try_next().await? else {
                    lines = client
                        .request_stream(request(&version)?)
                        .await?
                        .lines()
                        .boxed();
                    continue;
                };
                let event = serde_json::from_str(&line)?;
                match &event {
                    WatchEvent::Added(it) | WatchEvent::Modified(it) | WatchEvent::Deleted(it) => {
                        version = version_of(it).to_owned();
                    }
                    WatchEvent::Bookmark(_) => continue,
                    WatchEvent::Error(error) => bail!("the watch failed: {error:?}"),
                }
                return Ok(Some((event, (client, request, version, lines))));
            }
        },
    );
    Ok(events.boxed())
}
