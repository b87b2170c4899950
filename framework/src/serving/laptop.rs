//! Registering a process that runs outside the cluster, and taking that back.

use kube::{
    Client,
    api::{Patch, PatchParams},
};
use serde_json::Value;

use super::trust::{CONVERSION_CLIENT, bundle_of, configurations, convert_at, is_converted_by};
use crate::{
    Error,
    client::Named,
    webhook::{CONVERSION_PATH, Destination, Reach, Webhooks},
};

pub(crate) struct Laptop {
    pub webhooks: Webhooks,
    pub program: String,
    /// Of its admission configurations, which stand beside an installation's.
    pub name: String,
    pub reach: Reach,
    pub url: String,
    /// What the CRDs are given back to.
    pub service: Destination,
}

impl Laptop {
    pub fn name_beside(installation: &str) -> String {
        format!("{installation}-local")
    }

    /// Only the first call takes a CRD from another URL, so that two laptops do not take turns for ever.
    pub(super) async fn register(
        &self,
        client: &Client,
        crds: &[Named],
        bundle: Option<&str>,
        is_first: bool,
    ) -> Result<(), Error> {
        let destination = Destination::Url(self.url.clone());
        let wanted = self
            .webhooks
            .configurations(&self.name, &self.reach, &destination, bundle)
            .map_err(Error::other)?;
        for (object, wanted) in configurations(client, &self.name).iter().zip(wanted) {
            object
                .api
                .patch(
                    &self.name,
                    &PatchParams::apply(&self.program).force(),
                    &Patch::Apply(wanted),
                )
                .await
                .map_err(|error| {
                    Error::caused(
                        "FailedApply",
                        &format!("cannot apply the webhook configuration {}: ", self.name),
                        error.into(),
                    )
                })?;
        }
        for crd in crds {
            let Some((read, config)) = self.conversion_of(crd).await? else {
                continue;
            };
            let is_installed = config["service"].is_object() && !bundle_of(&config).is_empty();
            if is_installed && is_first {
                tracing::info!(
                    crd = crd.name,
                    "the installed program goes on converting; to do that here, remove the CRD's caBundle"
                );
            } else if !is_installed && (is_first || config["service"].is_object()) {
                crd.patch(&read, convert_at(&destination, bundle)).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn unregister(&self, client: &Client, crds: &[Named]) -> Result<(), Error> {
        for object in configurations(client, &self.name) {
            let url = object
                .get()
                .await?
                .map(|read| read["webhooks"][0]["clientConfig"]["url"].clone());
            if url.is_some_and(|url| {
                url.as_str()
                    .is_none_or(|url| url.starts_with(&format!("{}/", self.url)))
            }) {
                object.api.delete(&self.name, &Default::default()).await?;
            }
        }
        for crd in crds {
            if let Some((read, config)) = self.conversion_of(crd).await?
                && config["url"] == format!("{}{CONVERSION_PATH}", self.url)
            {
                crd.patch(&read, convert_at(&self.service, None)).await?;
            }
        }
        Ok(())
    }

    /// The CRD and its `clientConfig`, if this program is to convert it.
    async fn conversion_of(&self, crd: &Named) -> Result<Option<(Value, Value)>, Error> {
        let read = crd
            .get()
            .await?
            .filter(|read| is_converted_by(read, &self.program));
        let config = read
            .as_ref()
            .and_then(|read| read.pointer(CONVERSION_CLIENT))
            .cloned();
        Ok(read.zip(config))
    }
}
