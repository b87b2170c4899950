//! A certificate with its key and its authority, and the one that is being served.

use std::net::IpAddr;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use openssl::{
    asn1::Asn1Time,
    bn::{BigNum, MsbOption},
    ec::{EcGroup, EcKey},
    error::ErrorStack,
    hash::MessageDigest,
    nid::Nid,
    pkey::{PKey, Private},
    ssl::{SslAcceptor, SslContext, SslMethod},
    x509::{
        X509, X509Builder, X509NameBuilder,
        extension::{
            AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage,
            SubjectAlternativeName, SubjectKeyIdentifier,
        },
    },
};
use tokio::sync::watch;

use crate::BoxError;

pub(super) const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
/// The API server's clock may be behind ours.
const BACKDATED_BY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone)]
pub(super) struct Identity {
    pub certificate: X509,
    /// Those who have signed it, the authority last if it is among them.
    pub issuers: Vec<X509>,
    key: PKey<Private>,
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.certificate == other.certificate
    }
}

impl Identity {
    /// A certificate for `hosts`, from an authority of its own. That signs nothing else, so its key is not kept.
    pub fn issue(hosts: &[String], now: Timestamp) -> Result<Self, ErrorStack> {
        let (mut authority, authority_key) = begin("authority", None, now)?;
        authority.append_extension(BasicConstraints::new().critical().ca().pathlen(0).build()?)?;
        authority.append_extension(KeyUsage::new().critical().key_cert_sign().build()?)?;
        let id = SubjectKeyIdentifier::new().build(&authority.x509v3_context(None, None))?;
        authority.append_extension(id)?;
        authority.sign(&authority_key, MessageDigest::sha256())?;
        let authority = authority.build();

        let (mut certificate, key) = begin("server", Some(&authority), now)?;
        let mut names = SubjectAlternativeName::new();
        for host in hosts {
            if host.parse::<IpAddr>().is_ok() {
                names.ip(host)
            } else {
                names.dns(host)
            };
        }
        let context = certificate.x509v3_context(Some(&authority), None);
        for extension in [
            names.build(&context)?,
            AuthorityKeyIdentifier::new().keyid(true).build(&context)?,
            KeyUsage::new().critical().digital_signature().build()?,
            ExtendedKeyUsage::new().server_auth().build()?,
        ] {
            certificate.append_extension(extension)?;
        }
        certificate.sign(&authority_key, MessageDigest::sha256())?;
        Ok(Self {
            certificate: certificate.build(),
            issuers: vec![authority],
            key,
        })
    }

    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, BoxError> {
        let mut chain = X509::stack_from_pem(chain)?.into_iter();
        let certificate = chain.next().ok_or("there is no certificate")?;
        // Without a passphrase, OpenSSL would ask for one on the terminal.
        let key = PKey::private_key_from_pem_passphrase(key, b"")?;
        if !certificate.public_key()?.public_eq(&key) {
            return Err("the key is not the certificate's".into());
        }
        Ok(Self {
            certificate,
            issuers: chain.collect(),
            key,
        })
    }

    /// The chain, and the key.
    pub fn to_pem(&self) -> Result<[String; 2], ErrorStack> {
        let key = String::from_utf8_lossy(&self.key.private_key_to_pem_pkcs8()?).into_owned();
        Ok([
            pem_of([&self.certificate].into_iter().chain(&self.issuers))?,
            key,
        ])
    }

    pub fn is_for(&self, host: &str) -> bool {
        let names = self.certificate.subject_alt_names();
        names
            .iter()
            .flatten()
            .any(|name| name.dnsname() == Some(host))
    }

    fn context(&self) -> Result<SslContext, ErrorStack> {
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
        acceptor.set_certificate(&self.certificate)?;
        acceptor.set_private_key(&self.key)?;
        for issuer in &self.issuers {
            acceptor.add_extra_chain_cert(issuer.clone())?;
        }
        Ok(acceptor.build().into_context())
    }
}

/// A certificate that lacks its extensions and its signature, and its new key.
fn begin(
    role: &str,
    issuer: Option<&X509>,
    now: Timestamp,
) -> Result<(X509Builder, PKey<Private>), ErrorStack> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
    let mut serial = BigNum::new()?;
    serial.rand(127, MsbOption::ONE, false)?;
    let mut name = X509NameBuilder::new()?;
    name.append_entry_by_nid(
        Nid::COMMONNAME,
        &format!("workload-sdk {role} {}", serial.to_hex_str()?),
    )?;
    let name = name.build();
    let time = |offset: SignedDuration| {
        Asn1Time::from_unix(now.as_second().saturating_add(offset.as_secs()) as _)
    };

    let mut builder = X509::builder()?;
    builder.set_version(2)?;
    builder.set_serial_number(&*serial.to_asn1_integer()?)?;
    builder.set_subject_name(&name)?;
    builder.set_issuer_name(issuer.map_or(&name, |issuer| issuer.subject_name()))?;
    builder.set_not_before(&*time(-BACKDATED_BY)?)?;
    builder.set_not_after(&*time(LIFETIME)?)?;
    builder.set_pubkey(&key)?;
    Ok((builder, key))
}

pub(super) fn expiry(certificate: &X509) -> Timestamp {
    let since_epoch = Asn1Time::from_unix(0).and_then(|epoch| epoch.diff(certificate.not_after()));
    let seconds = since_epoch.map_or(0, |time| {
        i64::from(time.days) * 86_400 + i64::from(time.secs)
    });
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX)
}

pub(super) fn pem_of<'a>(
    certificates: impl IntoIterator<Item = &'a X509>,
) -> Result<String, ErrorStack> {
    let each = certificates
        .into_iter()
        .map(|certificate| Ok(String::from_utf8_lossy(&certificate.to_pem()?).into_owned()));
    each.collect()
}

/// The certificate that new connections get.
#[derive(Clone, Default)]
pub(crate) struct Served(watch::Sender<State>);

#[derive(Default)]
struct State {
    context: Option<SslContext>,
    is_trusted: bool,
}

impl Served {
    pub(super) fn replace(&self, identity: &Identity) -> Result<(), ErrorStack> {
        let context = identity.context()?;
        self.0.send_modify(|state| state.context = Some(context));
        Ok(())
    }

    /// Waits for the first.
    pub(super) async fn context(&self) -> Option<SslContext> {
        let mut states = self.0.subscribe();
        states
            .wait_for(|state| state.context.is_some())
            .await
            .ok()?
            .context
            .clone()
    }

    pub(super) fn mark_trusted(&self) {
        self.0
            .send_if_modified(|state| !std::mem::replace(&mut state.is_trusted, true));
    }

    /// Whether the API server has been told to trust it. This stays so.
    pub fn is_trusted(&self) -> bool {
        self.0.borrow().is_trusted
    }
}
