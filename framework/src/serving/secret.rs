//! The Secret through which the replicas share their keys. Any of them may write it, since the leader may be the one that is stuck.

use k8s_openapi::api::core::v1::{Secret, Service};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::keys::{Facts, Keys};
use crate::Error;

pub(crate) fn secret_name(service: &str) -> String {
    format!("{service}-serving-certificate")
}

/// Brings the stored keys up to date, and returns them. There are none without the `service`, which owns the Secret so that an
/// uninstall takes it away. `facts` is given the stored keys.
pub(super) async fn shared_keys<'a>(
    client: &Client,
    service: &str,
    facts: impl FnOnce(Option<&Keys>) -> Facts<'a>,
) -> Result<Option<Keys>, Error> {
    let (secrets, name) = (
        Api::<Secret>::default_namespaced(client.clone()),
        secret_name(service),
    );
    let mut secret = match secrets.get_opt(&name).await? {
        Some(secret) => secret,
        None => {
            let Some(owner) = Api::<Service>::default_namespaced(client.clone())
                .get_opt(service)
                .await?
            else {
                return Ok(None);
            };
            // RBAC can limit an apply to one name, but not a create. It has no data, so that two replicas cannot overwrite each other.
            let owner = json!({ "apiVersion": "v1", "kind": "Service", "name": service, "uid": owner.uid() });
            let empty = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name, "ownerReferences": [owner] } });
            secrets
                .patch(
                    &name,
                    &PatchParams::apply("workload-sdk"),
                    &Patch::Apply(empty),
                )
                .await?
        }
    };
    let stored = secret.data.as_ref().and_then(Keys::from_data);
    let is_ours = secret
        .owner_references()
        .iter()
        .any(|owner| owner.kind == "Service" && owner.name == service);
    if stored.is_none() && !is_ours {
        return Err(Error::other(format!(
            "the Secret {name} is someone else's; rename it, or serve it with --cert-dir"
        )));
    }
    let keys = Keys::advance(stored.clone(), &facts(stored.as_ref())).map_err(Error::other)?;
    if stored.as_ref() != Some(&keys) {
        secret.data = Some(keys.to_data().map_err(Error::other)?);
        secrets.replace(&name, &Default::default(), &secret).await?;
        tracing::info!(secret = name, "stored new keys");
    }
    Ok(Some(keys))
}
