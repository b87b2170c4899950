//! The `Authorization` header: from the kubeconfig, a token file or a credential plugin.
//!
//! kube's layer does the work, except for a token file, which it does not trim. Other tokens are
//! checked first, because kube panics on one that cannot be a header.

use std::{io, sync::Arc, time::Duration};

use http::{HeaderValue, Request, header::AUTHORIZATION};
use kube::{
    Config,
    client::{Body, ConfigExt, middleware::AuthLayer},
    config::AuthInfo,
};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

use super::transport::Transport;
use crate::BoxError;

/// The kubelet replaces a service account's token well before it expires.
const REREAD: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
enum TokenError {
    #[error("cannot read the token file {0}: {1}")]
    Unreadable(String, io::Error),
    #[error("the token file {0} must hold one token, on one line")]
    BadFile(String),
    #[error("the token must be on one line")]
    BadToken,
}

pub(super) enum Authorization {
    None,
    File(Arc<TokenFile>),
    Kube(AuthLayer),
}

impl Authorization {
    /// Blocks while a credential plugin runs. As for kubectl, a token stands in only for a token file that
    /// cannot be read.
    pub fn load(config: &Config) -> Result<Self, BoxError> {
        let user = &config.auth_info;
        let provider = user.auth_provider.as_ref();
        let id_token = provider.and_then(|it| it.config.get("id-token"));
        let token = user.token.as_ref().map(|it| it.expose_secret());
        if let Some(token) = id_token.map(String::as_str).or(token) {
            bearer(token).ok_or(TokenError::BadToken)?;
        }
        let has_password = user.username.is_some() && user.password.is_some();
        let is_outranked = provider.is_some() || has_password;
        let file = user.token_file.as_deref().filter(|_| !is_outranked);
        match file.map(TokenFile::open) {
            Some(Ok(file)) => Ok(Self::File(Arc::new(file))),
            Some(Err(error)) if token.is_none() => Err(error.into()),
            _ => Ok(config.auth_layer()?.map_or(Self::None, Self::Kube)),
        }
    }

    /// Adds the header to each request.
    pub fn wrap(self, inner: Transport) -> Transport {
        match self {
            Self::None => inner,
            Self::File(file) => {
                Transport::new(inner.map_request(move |mut request: Request<Body>| {
                    request.headers_mut().insert(AUTHORIZATION, file.header());
                    request
                }))
            }
            Self::Kube(layer) => Transport::new(layer.layer(inner)),
        }
    }
}

/// As for kubectl, an empty field is an absent one, and space around a token and line breaks in base64
/// mean nothing.
pub(super) fn tidy(user: &mut AuthInfo) {
    let unwrapped = |base64: &str| base64.replace(['\r', '\n'], "");
    user.token = user.token.take().map(|it| it.expose_secret().trim().into());
    user.client_key_data = user
        .client_key_data
        .take()
        .map(|it| unwrapped(it.expose_secret()).into());
    user.client_certificate_data = user.client_certificate_data.as_deref().map(unwrapped);

    user.token.take_if(|it| it.expose_secret().is_empty());
    user.token_file.take_if(|it| it.is_empty());
    user.client_key_data
        .take_if(|it| it.expose_secret().is_empty());
    user.client_key.take_if(|it| it.is_empty());
    user.client_certificate_data.take_if(|it| it.is_empty());
    user.client_certificate.take_if(|it| it.is_empty());
}

/// Whether loading `user`'s credentials again could give different ones.
pub(super) fn can_change(user: &AuthInfo) -> bool {
    user.token_file.is_some()
        || user.client_certificate.is_some()
        || user.exec.is_some()
        || user.auth_provider.is_some()
}

pub(super) fn are_absent(user: &AuthInfo) -> bool {
    !can_change(user)
        && user.token.is_none()
        && user.password.is_none()
        && user.client_certificate_data.is_none()
}

fn bearer(token: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

pub(super) struct TokenFile {
    path: String,
    last_read: Mutex<(HeaderValue, Instant)>,
}

impl TokenFile {
    fn open(path: &str) -> Result<Self, TokenError> {
        Ok(Self {
            path: path.into(),
            last_read: Mutex::new((Self::read(path)?, Instant::now())),
        })
    }

    fn read(path: &str) -> Result<HeaderValue, TokenError> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| TokenError::Unreadable(path.into(), error))?;
        let token = Some(text.trim()).filter(|token| !token.is_empty());
        token
            .and_then(bearer)
            .ok_or_else(|| TokenError::BadFile(path.into()))
    }

    /// The last good token is kept if the file has gone, or is being rewritten.
    fn header(&self) -> HeaderValue {
        let (header, read_at) = &mut *self.last_read.lock();
        if read_at.elapsed() >= REREAD {
            *read_at = Instant::now();
            if let Ok(fresh) = Self::read(&self.path) {
                *header = fresh;
            }
        }
        header.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_file_is_read_each_minute_and_its_last_good_token_is_kept() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "first\r\n").unwrap();
        let token = TokenFile::open(file.path().to_str().unwrap()).unwrap();
        std::fs::write(&file, " second\n").unwrap();
        assert_eq!(token.header(), "Bearer first");
        tokio::time::advance(REREAD).await;
        assert_eq!(token.header(), "Bearer second");
        std::fs::write(&file, "").unwrap();
        tokio::time::advance(REREAD).await;
        assert_eq!(token.header(), "Bearer second");
    }
}
