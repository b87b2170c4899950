//! What a controller needs installed: its CustomResourceDefinition and its permissions.

mod crd;
mod rbac;
pub mod rules;

pub use crd::{crd, crd_yaml};
pub(crate) use rbac::rbac;
pub use rbac::{Permission, rbac_yaml};

/// A manifest could not be generated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ManifestError {
    /// Writing YAML failed.
    #[error("cannot write the manifest as YAML: {0}")]
    Yaml(#[source] crate::BoxError),
}

/// Quotes what kubectl's YAML 1.1 would not read as a string, such as `y`, `on` and `1e3`.
fn yaml(manifest: &impl serde::Serialize) -> Result<String, ManifestError> {
    serde_saphyr::to_string(manifest).map_err(|error| ManifestError::Yaml(error.into()))
}
