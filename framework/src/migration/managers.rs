//! Taking a dropped version out of `managedFields`. The API server refuses every server-side apply to an object that still names one.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{Client, api::Patch};
use serde_json::json;
use tokio::time::sleep;

use super::rewrite::{Kind, TIME_PER_OBJECT};
use crate::Error;

const RETRY_AFTER: Duration = Duration::from_secs(30);

/// It cannot be a part of the migration, since clients may write in the old version for as long as that is served.
pub(crate) async fn forget_dropped_versions(client: Client, kind: Kind) {
    while let Err(error) = attempt(&client, &kind).await {
        tracing::warn!(crd = kind.crd, %error, "cannot take a dropped version out of managedFields; retrying");
        sleep(RETRY_AFTER).await;
    }
}

/// Each manager keeps the fields that have the same place in both versions.
async fn attempt(client: &Client, kind: &Kind) -> Result<(), Error> {
    let is_dropped = |entry: &ManagedFieldsEntry| {
        let version = entry
            .api_version
            .as_deref()
            .and_then(|text| text.rsplit('/').next());
        version.is_some_and(|version| kind.versions.iter().all(|known| known != version))
    };
    let due = kind
        .names(client, |object| {
            object.managed_fields.iter().flatten().any(is_dropped)
        })
        .await?;
    let mut outcome = Ok(());
    for (namespace, name) in due {
        sleep(TIME_PER_OBJECT).await;
        let api = kind.api(client, &namespace);
        let Some(object) = api.get_metadata_opt(&name).await? else {
            continue;
        };
        let mut entries = object.metadata.managed_fields.unwrap_or_default();
        for entry in entries.iter_mut().filter(|entry| is_dropped(entry)) {
            entry.api_version = Some(kind.resource.api_version.clone());
        }
        let patch = json!({ "metadata": { "resourceVersion": object.metadata.resource_version, "managedFields": entries } });
        outcome = outcome.and(
            api.patch_metadata(&name, &Default::default(), &Patch::Merge(patch))
                .await
                .map(drop),
        );
    }
    Ok(outcome?)
}
