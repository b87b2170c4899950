//! Why a connection could not be built or used, in words that are safe to log.
//!
//! kube's own errors can quote a credential plugin's output or the kubeconfig.

use std::error::Error;

use kube::{client::AuthError, config::KubeconfigError};

/// The root cause of `error`. kube's own text for some of these quotes a plugin's output.
pub(crate) fn cause(mut error: &(dyn Error + 'static)) -> String {
    loop {
        if let Some(error) = error.downcast_ref() {
            return of_credentials(error);
        }
        // The causes beneath these two do not say which file or setting they are about.
        if let Some(error) = error.downcast_ref::<KubeconfigError>() {
            return error.to_string();
        }
        if let Some(kube::Error::OpensslTls(error)) = error.downcast_ref() {
            return error.to_string();
        }
        // Only the error around a failed handshake says which check the certificate has failed.
        match error.source() {
            Some(source) if !source.is::<openssl::ssl::Error>() => error = source,
            _ => return error.to_string(),
        }
    }
}

fn of_credentials(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { out, .. } => {
            let status = out.status;
            format!("the credential plugin failed ({status}); run it to see why")
        }
        AuthError::AuthExecParse(_) | AuthError::ParseTokenKey(_) => {
            "the credential plugin did not print a valid ExecCredential".into()
        }
        AuthError::AuthExec(_) => "the auth provider gave no token".into(),
        other => other.to_string(),
    }
}
