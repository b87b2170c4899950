//! A certificate that someone else provides, as cert-manager does.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{BoxStream, unfold},
};
use openssl::x509::X509;

use super::certificate::Identity;
use crate::BoxError;

const READ_EVERY: Duration = Duration::from_secs(1);
const FILES: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];

/// The identity in `folder`, and the authorities if it has a file of them.
pub(super) fn read(folder: &Path) -> Result<(Identity, Vec<X509>), BoxError> {
    let [chain, key, authorities] = FILES.map(|name| std::fs::read(folder.join(name)));
    let named = |index: usize| move |error| format!("{}: {error}", FILES[index]);
    let read = || {
        let identity = Identity::from_pem(&chain.map_err(named(0))?, &key.map_err(named(1))?)?;
        match authorities {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok((identity, Vec::new())),
            text => Ok((identity, X509::stack_from_pem(&text.map_err(named(2))?)?)),
        }
    };
    read().map_err(|error: BoxError| {
        format!(
            "cannot load the certificate in {}: {error}",
            folder.display()
        )
        .into()
    })
}

/// Yields whenever one of the files has changed. The kubelet swaps a link to update them, which a notification would miss.
pub(super) fn changes(folder: PathBuf) -> BoxStream<'static, ()> {
    let contents = move || FILES.map(|name| std::fs::read(folder.join(name)).ok());
    let next = move |earlier| {
        let contents = contents.clone();
        async move {
            loop {
                let now = Some(contents());
                if now != earlier {
                    return Some(((), now));
                }
                tokio::time::sleep(READ_EVERY).await;
            }
        }
    };
    unfold(None, next).boxed()
}
