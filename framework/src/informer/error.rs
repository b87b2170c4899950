//! The failures of a first list that only the operator can mend.

use crate::client::ApiError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FirstListError {
    #[error(
        "the cluster does not serve {0}; install its CRD, for example with the `crd` command \
         piped to `kubectl apply -f -`"
    )]
    NotServed(String),
    #[error("cannot list {resource}: {cause}; grant what the `rbac` command prints")]
    Denied { resource: String, cause: String },
    #[error("cannot list {resource}: {cause}; check the filter of its cache")]
    BadFilter { resource: String, cause: String },
    #[error("the API server did not accept the credentials; check the kubeconfig's user")]
    Unauthorized,
    #[error(
        "cannot list {resource}: {cause}; check the kubeconfig's server and \
         certificate-authority, and that the server is up"
    )]
    Unreachable { resource: String, cause: String },
}

impl FirstListError {
    /// `None` for a server that is only busy, which is worth waiting for.
    pub(super) fn of(resource: &str, error: &ApiError) -> Option<Self> {
        let resource = resource.to_owned();
        // A list passes no admission, so its refusal quotes no object.
        let cause = error.in_full();
        match error.code() {
            Some(400) if error.has_reason("BadRequest") => {
                Some(Self::BadFilter { resource, cause })
            }
            Some(401) => Some(Self::Unauthorized),
            Some(403) => Some(Self::Denied { resource, cause }),
            Some(404) => Some(Self::NotServed(resource)),
            Some(410 | 429 | 500..) => None,
            _ => Some(Self::Unreachable { resource, cause }),
        }
    }
}
