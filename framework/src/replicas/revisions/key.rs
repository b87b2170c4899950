//! The key of the digests of a revision's inputs. It is in a Secret, so that those who may read revisions
//! but no Secrets cannot test guesses against them.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Error, View,
    api::object::{Edit, Entry, Key, Style},
    client::Objects,
    manifests::Permission,
};

/// One for each namespace. It has no owner, since an owner that is applied again must find the same key.
const SECRET: &str = "workload-sdk-revision-key";

#[derive(Deserialize)]
struct KeySecret {
    data: KeyData,
}

#[derive(Deserialize)]
struct KeyData {
    key: ByteString,
}

impl View for KeySecret {
    type Resource = Secret;
}

/// It is created by an apply, for which a role can name the object.
pub(crate) fn key_permission() -> Permission {
    Permission::on::<Secret>(&["create", "get", "patch"]).named(SECRET)
}

/// The key of the owner's namespace. If there is none, `known` is put back, or else a new one is made.
pub(super) async fn read_or_create(
    client: &kube::Client,
    owner: &Key,
    known: Option<Vec<u8>>,
) -> Result<Vec<u8>, Error> {
    let secrets = Objects::<KeySecret>::new(client.clone());
    let name = owner.sibling(SECRET);
    let failed = |cause: String| {
        Error::new(
            "FailedRevision",
            format!("cannot use the Secret {SECRET}: {cause}"),
        )
    };
    let secret = match secrets
        .get(&name)
        .await
        .map_err(|error| failed(error.to_string()))?
    {
        Some(secret) => secret,
        None => {
            let mut random = vec![0; 32];
            openssl::rand::rand_bytes(&mut random).map_err(Error::other)?;
            let mut edit = Edit::metadata("name", json!(SECRET));
            edit.style = Style::Apply("workload-sdk".into());
            edit.body.extend([
                ("apiVersion".into(), json!("v1")),
                ("kind".into(), json!("Secret")),
                ("immutable".into(), json!(true)),
                (
                    "data".into(),
                    json!({ "key": ByteString(known.unwrap_or(random)) }),
                ),
            ]);
            match secrets.create_by_apply(&name, edit).await {
                Err(error) if error.code() == Some(409) => {
                    return Err(Error::conflict(format!(
                        "the Secret {SECRET} has just been created"
                    )));
                }
                created => created.map_err(|error| failed(error.to_string()))?,
            }
        }
    };
    match secret {
        Entry::Decoded(secret) => Ok(secret.data.key.0.clone()),
        Entry::Undecodable(broken) => Err(failed(broken.1.to_string())),
    }
}
