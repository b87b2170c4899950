//! kube's OpenSSL settings, and what its connector lacks: HTTP/2, an IPv6 address as the host, an
//! authority that is no root, and an authority file that changes.
//!
//! As with kubectl, an X.509 v1 client certificate works, as MicroK8s issues, and so does a P-521 key. The
//! server's own certificate may stand as the authority. Its name and dates are still checked.

use std::{net::IpAddr, path::PathBuf, sync::Arc};

use http::Uri;
use hyper_openssl::client::legacy::{HttpsConnector, HttpsLayer};
use kube::{Config, client::ConfigExt};
use openssl::x509::{X509, store::X509Store};
use openssl::{
    error::ErrorStack,
    ssl::{ConnectConfiguration, SslVerifyMode},
    x509::{
        store::X509StoreBuilder,
        verify::{X509CheckFlags, X509VerifyFlags},
    },
};
use parking_lot::Mutex;
use tower::Layer;

use crate::BoxError;

/// The protocols that a handshake offers, each after its length.
pub(super) type Protocols = &'static [u8];
pub(super) const HTTP1: Protocols = b"\x08http/1.1";
pub(super) const HTTP2_OR_HTTP1: Protocols = b"\x02h2\x08http/1.1";

pub(super) struct Tls {
    layer: HttpsLayer,
    verification: Verification,
}

impl Tls {
    /// Blocks while a credential plugin is asked for a certificate.
    pub fn new(config: &Config) -> Result<Self, BoxError> {
        let mut settings = config.openssl_ssl_connector_builder()?;
        // Otherwise each record takes two system calls, and the API server sends many small ones.
        settings.set_read_ahead(true);
        // OpenSSL takes a key of another type than its certificate, and then sends neither.
        let user = &config.auth_info;
        let has_key = user.client_key.is_some() || user.client_key_data.is_some();
        if has_key && settings.check_private_key().is_err() {
            return Err("client-key is not the key of client-certificate".into());
        }
        Ok(Self {
            layer: HttpsLayer::with_connector(settings)?,
            verification: Verification {
                is_off: config.accept_invalid_certs,
                name: config.tls_server_name.clone().filter(|it| !it.is_empty()),
                authority_file: config.root_cert_file.clone(),
                authorities: Arc::default(),
            },
        })
    }

    /// An `http` URL passes through unencrypted.
    pub fn over<C>(&self, connector: C, protocols: Protocols) -> HttpsConnector<C> {
        let verification = self.verification.clone();
        let mut connector = self.layer.layer(connector);
        connector.set_callback(move |handshake, url| {
            handshake.set_alpn_protos(protocols)?;
            verification.apply(handshake, url)
        });
        connector
    }
}

#[derive(Clone)]
struct Verification {
    is_off: bool,
    name: Option<String>,
    /// A Pod's `ca.crt`, which the kubelet replaces when the cluster's authority is rotated.
    authority_file: Option<PathBuf>,
    /// What that file last held. It stays in use while the file cannot be read.
    authorities: Arc<Mutex<Vec<X509>>>,
}

impl Verification {
    fn latest_authorities(&self) -> Result<Option<X509Store>, ErrorStack> {
        let mut authorities = self.authorities.lock();
        let read = |file| X509::stack_from_pem(&std::fs::read(file).ok()?).ok();
        let fresh = self.authority_file.as_ref().and_then(read);
        if let Some(fresh) = fresh.filter(|all| !all.is_empty()) {
            *authorities = fresh;
        }
        if authorities.is_empty() {
            return Ok(None);
        }
        let mut store = X509StoreBuilder::new()?;
        for authority in authorities.iter() {
            store.add_cert(authority.clone())?;
        }
        Ok(Some(store.build()))
    }

    fn apply(&self, handshake: &mut ConnectConfiguration, url: &Uri) -> Result<(), ErrorStack> {
        if self.is_off {
            handshake.set_verify(SslVerifyMode::NONE);
        } else if let Some(store) = self.latest_authorities()? {
            handshake.set_verify_cert_store(store)?;
        }
        // As for kubectl, any trusted certificate ends a chain, even the server's own.
        let checks = handshake.param_mut();
        checks.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        checks.set_hostflags(
            X509CheckFlags::NO_PARTIAL_WILDCARDS | X509CheckFlags::NEVER_CHECK_SUBJECT,
        );

        // These two would replace the name below with the URL's host, brackets and all.
        handshake.set_verify_hostname(false);
        handshake.set_use_server_name_indication(false);
        let name = self.name.as_deref().or(url.host()).unwrap_or_default();
        if let Ok(address) = name.trim_matches(['[', ']']).parse::<IpAddr>() {
            return handshake.param_mut().set_ip(address);
        }
        handshake.param_mut().set_host(name)?;
        handshake.set_hostname(name)
    }
}
