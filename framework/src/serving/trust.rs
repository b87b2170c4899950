//! The `caBundle`s by which the API server trusts an installation's Service.

use k8s_openapi::ByteString;
use kube::Client;
use openssl::x509::X509;
use serde::Deserialize;
use serde_json::{Value, json};

use super::certificate::pem_of;
use crate::{
    Error,
    client::Named,
    webhook::{CONFIGURATION_KINDS, CONVERSION_PATH, CONVERTED_BY, Destination},
};

pub(super) const CONVERSION_CLIENT: &str = "/spec/conversion/webhook/clientConfig";

/// The admission configurations of this `name`.
pub(super) fn configurations(client: &Client, name: &str) -> [Named; 2] {
    CONFIGURATION_KINDS
        .map(|kind| Named::cluster_scoped(client, "admissionregistration.k8s.io", kind, name))
}

/// An admission configuration or a CRD, as it has been read.
pub(super) struct Target<'a> {
    pub object: &'a Named,
    pub read: Value,
}

/// The installation that a process belongs to.
pub(super) struct Installed<'a> {
    pub program: &'a str,
    pub namespace: &'a str,
    pub service: &'a str,
}

pub(super) fn bundle_of(client_config: &Value) -> Vec<X509> {
    let pem = ByteString::deserialize(&client_config["caBundle"]).unwrap_or_default();
    X509::stack_from_pem(&pem.0).unwrap_or_default()
}

pub(super) fn is_converted_by(crd: &Value, program: &str) -> bool {
    crd["metadata"]["annotations"][CONVERTED_BY] == program
        && crd.pointer(CONVERSION_CLIENT).is_some()
}

/// A merge patch that has a CRD's objects converted at `destination`.
pub(super) fn convert_at(destination: &Destination, bundle: Option<&str>) -> Value {
    let mut config = json!({ "url": null, "service": null, "caBundle": null });
    for (field, value) in destination
        .client_config(CONVERSION_PATH, bundle)
        .as_object()
        .into_iter()
        .flatten()
    {
        config[field] = value.clone();
    }
    json!({ "spec": { "conversion": { "webhook": { "clientConfig": config } } } })
}

impl Installed<'_> {
    fn is_named_in(&self, client_config: &Value) -> bool {
        client_config["service"]["namespace"] == self.namespace
            && client_config["service"]["name"] == self.service
    }

    /// The bundles in `target` that are for this installation.
    pub fn bundles_in(&self, target: &Target<'_>) -> Vec<Vec<X509>> {
        let of_admission = target.read["webhooks"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|webhook| &webhook["clientConfig"]);
        let all = of_admission.chain(target.read.pointer(CONVERSION_CLIENT));
        all.filter(|config| self.is_named_in(config))
            .map(bundle_of)
            .collect()
    }

    /// Gives each of this installation's bundles the authorities that `wanted` makes of it. Returns whether that took a write.
    pub async fn update(
        &self,
        target: &Target<'_>,
        wanted: impl Fn(&[X509]) -> Vec<X509>,
    ) -> Result<bool, Error> {
        let pem = |bundle: &[X509]| pem_of(bundle).map_err(Error::other);
        let patch = if let Some(config) = target.read.pointer(CONVERSION_CLIENT) {
            let (bundle, is_named) = (bundle_of(config), self.is_named_in(config));
            // The CRD is printed without knowing where the program will be installed. It is left only to another installation
            // that has taken it up, and not to a laptop.
            let is_free = bundle.is_empty()
                || config["url"].is_string()
                || wanted(&[]).iter().any(|ours| bundle.contains(ours));
            let is_due = if is_named {
                wanted(&bundle) != bundle
            } else {
                is_free && is_converted_by(&target.read, self.program)
            };
            if !is_due {
                return Ok(false);
            }
            let own = Destination::Service {
                namespace: self.namespace.into(),
                name: self.service.into(),
            };
            convert_at(
                &own,
                Some(&pem(&wanted(if is_named { &bundle } else { &[] }))?),
            )
        } else {
            let mut webhooks = target.read["webhooks"].clone();
            let configs = webhooks
                .as_array_mut()
                .into_iter()
                .flatten()
                .map(|webhook| &mut webhook["clientConfig"]);
            for config in configs.filter(|config| self.is_named_in(config)) {
                let bundle = bundle_of(config);
                if wanted(&bundle) != bundle {
                    config["caBundle"] = json!(ByteString(pem(&wanted(&bundle))?.into()));
                }
            }
            if webhooks == target.read["webhooks"] {
                return Ok(false);
            }
            json!({ "webhooks": webhooks })
        };
        target.object.patch(&target.read, patch).await?;
        tracing::info!(
            kind = target.read["kind"].as_str(),
            name = target.object.name,
            "updated the caBundle"
        );
        Ok(true)
    }
}
