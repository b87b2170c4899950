//! Writing a manifest as YAML.

/// A manifest could not be generated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ManifestError {
    /// Writing YAML failed.
    #[error("cannot write the manifest as YAML: {0}")]
    Yaml(#[source] crate::BoxError),
    /// The versions of one kind cannot be served by one CustomResourceDefinition.
    #[error("cannot put the versions of {name} in one CRD: {reason}")]
    #[non_exhaustive]
    Versions {
        /// The name of the CustomResourceDefinition.
        name: String,
        /// What is wrong, and what to do about it.
        reason: String,
    },
    /// A webhook cannot be registered as it is declared.
    #[error("cannot register the webhook {name}: {reason}")]
    #[non_exhaustive]
    Webhook {
        /// What the API server would call it.
        name: String,
        /// What is wrong.
        reason: String,
    },
}

/// One YAML document for each manifest. It quotes what kubectl's YAML 1.1 would not read as a string, such as
/// `y`, `on` and `1e3`.
pub(crate) fn documents(manifests: &[impl serde::Serialize]) -> Result<String, ManifestError> {
    let documents: Result<Vec<_>, _> = manifests.iter().map(serde_saphyr::to_string).collect();
    let documents = documents.map_err(|error| ManifestError::Yaml(error.into()))?;
    Ok(documents.join("---\n"))
}
