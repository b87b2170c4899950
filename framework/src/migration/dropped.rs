//! The check that keeps a release from taking over objects which it cannot read.

use std::time::Duration;

use kube::{Client, ResourceExt};
use serde_json::Value;

use super::rewrite::{Kind, stored_versions};
use crate::{Error, client::Named, webhook::CONVERTED_BY};

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error(
    "some objects of {crd} may still be stored as {version}, which this program does not have. Run a release that has that \
     version until it is gone from the CRD's status.storedVersions"
)]
pub(crate) struct DroppedVersion {
    crd: String,
    version: String,
}

/// Only a CRD that this `program` converts can depend on it. One that cannot be read is passed over, since roles of the
/// user's own need not allow that.
pub(crate) async fn ensure_no_stored_version_is_dropped(
    client: &Client,
    program: &str,
    kinds: &[Kind],
) -> Result<(), DroppedVersion> {
    for kind in kinds {
        let crd = loop {
            let read = read_if_converted(&Named::crd(client, &kind.crd), program).await;
            if read
                .as_ref()
                .err()
                .and_then(Error::status)
                .is_none_or(|status| status.code != 429 && status.code < 500)
            {
                break read;
            }
            tokio::time::sleep(RETRY_AFTER).await;
        };
        let crd = crd.inspect_err(
            |error| tracing::debug!(%error, crd = kind.crd, "cannot check the stored versions"),
        );
        let stored = crd
            .ok()
            .flatten()
            .as_ref()
            .map(stored_versions)
            .unwrap_or_default();
        if let Some(version) = stored
            .into_iter()
            .find(|version| !kind.versions.contains(version))
        {
            return Err(DroppedVersion {
                crd: kind.crd.clone(),
                version,
            });
        }
    }
    Ok(())
}

async fn read_if_converted(crd: &Named, program: &str) -> Result<Option<Value>, Error> {
    let metadata = crd.api.get_metadata(&crd.name).await?;
    if metadata
        .annotations()
        .get(CONVERTED_BY)
        .is_some_and(|name| name == program)
    {
        crd.get().await
    } else {
        Ok(None)
    }
}
