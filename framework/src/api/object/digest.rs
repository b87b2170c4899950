//! Digests that stand in for content, so that a cache can tell a change without holding it.

use std::marker::PhantomData;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::View;

pub(crate) type Digest = [u8; SHA256_OUTPUT_LEN];

/// It does not depend on the order of the keys.
pub(crate) fn digest_of(mut json: Value) -> Digest {
    json.sort_all_objects();
    let digest = digest(&SHA256, json.to_string().as_bytes());
    digest.as_ref().try_into().unwrap_or_default()
}

/// A view of a Secret or a ConfigMap that keeps a digest of its data, and not the data.
///
/// Give it to [`Revision::with`](crate::rollout::Revision::with) to replace children when the data
/// changes. A change of the object's annotations wakes nobody, and the same data always has the same
/// digest, so restoring the object from a backup replaces nothing.
// The digest is not printed, because a weak password could be guessed from it.
#[derive(derive_more::Debug)]
#[debug("DataDigest")]
pub struct DataDigest<K> {
    digest: Digest,
    kind: PhantomData<fn() -> K>,
}

impl<K> AsRef<[u8]> for DataDigest<K> {
    fn as_ref(&self) -> &[u8] {
        &self.digest
    }
}

impl View for DataDigest<Secret> {
    type Resource = Secret;

    const MAY_REPORT_READINESS: bool = false;

    fn same_as(&self, earlier: &Self) -> bool {
        self.digest == earlier.digest
    }
}

impl View for DataDigest<ConfigMap> {
    type Resource = ConfigMap;

    const MAY_REPORT_READINESS: bool = false;

    fn same_as(&self, earlier: &Self) -> bool {
        self.digest == earlier.digest
    }
}

impl<'de, K> Deserialize<'de> for DataDigest<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Data {
            data: Option<serde_json::Map<String, Value>>,
            binary_data: Option<serde_json::Map<String, Value>>,
        }
        let Data { data, binary_data } = Data::deserialize(deserializer)?;
        // Stored revisions rest on this digest, so a change to it would restart Pods.
        let both = json!([data.unwrap_or_default(), binary_data.unwrap_or_default()]);
        Ok(Self {
            digest: digest_of(both),
            kind: PhantomData,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digest_of_data_is_the_same_in_every_release() {
        let secret = r#"{"metadata": {"name": "s"}, "data": {"b": "Mg==", "a": "MQ=="}}"#;
        let view: DataDigest<Secret> = serde_json::from_str(secret).unwrap();
        let expected = digest(&SHA256, br#"[{"a":"MQ==","b":"Mg=="},{}]"#);
        assert_eq!(view.as_ref(), expected.as_ref());
    }
}
