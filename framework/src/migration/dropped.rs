//! The check that keeps a release from taking over objects which it cannot read.

use std::time::Duration;

use kube::{Client, ResourceExt};
use serde_json::Value;

use super::rewrite::{HAS_MIGRATED, Kind, stored_versions};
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
/// user's own need not allow that. Returns the kinds that have ever been migrated.
pub(crate) async fn ensure_no_stored_version_is_dropped(
    client: &Client,
    program: &str,
    kinds: &[Kind],
) -> Result<Vec<Kind>, DroppedVersion> {
    let mut migrated = Vec::new();
    for kind in kinds {
        let crd = loop {
            let read = read_if_concerned(&Named::crd(client, &kind.crd)).await;
            let status = read.as_ref().err().and_then(Error::status);
            if status.is_none_or(|status| status.code != 429 && status.code < 500) {
                break read;
            }
            tokio::time::sleep(RETRY_AFTER).await;
        };
        let crd = crd.inspect_err(
            |error| tracing::debug!(%error, crd = kind.crd, "cannot check the stored versions"),
        );
        let crd = crd.ok().flatten().unwrap_or_default();
        let annotations = &crd["metadata"]["annotations"];
        let dropped = stored_versions(&crd)
            .into_iter()
            .find(|version| !kind.versions.contains(version));
        if let Some(version) = dropped.filter(|_| annotations[CONVERTED_BY] == program) {
            return Err(DroppedVersion {
                crd: kind.crd.clone(),
                version,
            });
        }
        migrated.extend(annotations[HAS_MIGRATED].is_string().then(|| kind.clone()));
    }
    Ok(migrated)
}

/// Most CRDs have only ever had one version, and their schema need not be read.
async fn read_if_concerned(crd: &Named) -> Result<Option<Value>, Error> {
    let metadata = crd.api.get_metadata(&crd.name).await?;
    let is_concerned = [CONVERTED_BY, HAS_MIGRATED]
        .iter()
        .any(|key| metadata.annotations().contains_key(*key));
    if is_concerned {
        crd.get().await
    } else {
        Ok(None)
    }
}
