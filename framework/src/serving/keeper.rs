//! Keeps the served certificate current, and the API server's trust in it. Every replica does, leader or not.
//!
//! A replica that has a certificate takes up another only once the API server has had time to trust that.

use std::{path::PathBuf, time::Duration};

use futures::{
    FutureExt, StreamExt,
    stream::{self, select_all},
};
use kube::Client;
use openssl::x509::X509;
use tokio::time::{Instant, sleep, timeout};

use super::{
    certificate::{Identity, Served, expiry, pem_of},
    files,
    keys::{Facts, Keys},
    laptop::Laptop,
    secret::{secret_name, shared_keys},
    trust::{Installed, Target, configurations},
};
use crate::{Error, client::Named, clock::Clock, telemetry::Metrics};

/// For a new `caBundle` to reach every API server.
const TIME_TO_TRUST: Duration = Duration::from_secs(5);
/// For a new certificate to reach every replica, after which the old authority goes.
const TIME_TO_RETIRE: Duration = Duration::from_secs(600);
const LOOK_EVERY: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// It bounds the requests if something else keeps undoing our writes.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

/// How the API server knows of this process's webhooks.
pub(crate) enum Registration {
    /// It has none, and serves only metrics.
    None,
    /// By the manifests, whose admission configurations have this name.
    Installed(String),
    Laptop(Box<Laptop>),
}

pub(crate) struct Keeper {
    pub served: Served,
    pub client: Client,
    pub clock: Clock,
    pub metrics: Metrics,
    pub program: String,
    /// The name of the installation's Service, in the client's own namespace.
    pub service: String,
    /// What a certificate of the program's own making is for.
    pub hosts: Vec<String>,
    pub cert_dir: Option<PathBuf>,
    pub registration: Registration,
    /// The CRDs that the program converts.
    pub crds: Vec<Named>,
}

#[derive(Default)]
struct Progress {
    serving: Option<Identity>,
    /// The certificate that is to be served, and from when the API server is taken to trust it.
    trusted_from: Option<(Identity, Instant)>,
    /// The shared certificate, and when it was first seen.
    shared_since: Option<(Identity, Instant)>,
}

impl Keeper {
    /// Loads or makes the first certificate. Files that cannot be loaded are an error only now.
    pub fn begin(&self) -> Result<impl Future<Output = ()> + Send, Error> {
        let first = match &self.cert_dir {
            Some(folder) => files::read(folder).map_err(Error::other)?.0,
            None => Identity::issue(&self.hosts, (self.clock)()).map_err(Error::other)?,
        };
        self.serve(&first)?;
        Ok(self.run(first))
    }

    async fn run(&self, first: Identity) {
        let mut changes = select_all([stream::pending().boxed()]);
        changes.extend(self.cert_dir.clone().map(files::changes));
        changes.extend(self.watched().iter().map(Named::changes));
        let (mut progress, mut last_error) = (Progress::default(), String::new());
        loop {
            let pause = match self.look(&first, &mut progress).await {
                Ok(pause) => {
                    last_error.clear();
                    pause
                }
                Err(error) if error.is_conflict() => Duration::ZERO,
                Err(error) => {
                    if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                        tracing::warn!(%error, "cannot bring the certificate up to date; retrying");
                    }
                    RETRY_AFTER
                }
            };
            sleep(SHORTEST_PAUSE).await;
            let _ = timeout(pause, changes.next()).await;
            while changes.next().now_or_never().is_some() {}
        }
    }

    fn watched(&self) -> Vec<Named> {
        let mut objects = self.targets();
        if self.cert_dir.is_none() && !matches!(self.registration, Registration::Laptop(_)) {
            objects.push(Named::nearby(&self.client, "Service", &self.service));
            objects.push(Named::nearby(
                &self.client,
                "Secret",
                &secret_name(&self.service),
            ));
        }
        objects
    }

    fn targets(&self) -> Vec<Named> {
        match &self.registration {
            Registration::None => Vec::new(),
            Registration::Installed(name) => {
                [&configurations(&self.client, name)[..], &self.crds].concat()
            }
            Registration::Laptop(_) => self.crds.clone(),
        }
    }

    /// Returns how long the next look can wait. `own` is the certificate that only this process has.
    async fn look(&self, own: &Identity, progress: &mut Progress) -> Result<Duration, Error> {
        let from_files = self
            .cert_dir
            .as_deref()
            .map(files::read)
            .transpose()
            .map_err(Error::other)?;
        let (identity, is_newly_trusted) = match (&self.registration, from_files) {
            (Registration::Laptop(laptop), from_files) => {
                let (identity, authorities) =
                    from_files.unwrap_or_else(|| (own.clone(), own.issuers.clone()));
                let bundle = Some(pem_of(&authorities).map_err(Error::other)?)
                    .filter(|bundle| !bundle.is_empty());
                let is_new = progress.serving.as_ref() != Some(&identity);
                self.serve(&identity)?;
                laptop
                    .register(&self.client, &self.crds, bundle.as_deref(), is_new)
                    .await?;
                progress.serving = Some(identity.clone());
                (identity, false)
            }
            (_, Some((identity, authorities))) => {
                (identity, self.add_authorities(&authorities).await?)
            }
            (_, None) => match self.share(progress).await? {
                Some(shared) => shared,
                None if matches!(self.registration, Registration::None) => return Ok(LOOK_EVERY),
                None => {
                    let (namespace, service) = (self.client.default_namespace(), &self.service);
                    return Err(Error::other(format!(
                        "there is no Service {namespace}/{service}; apply the output of `manifests`, or give --webhook-url"
                    )));
                }
            },
        };

        let now = Instant::now();
        let is_known = progress
            .trusted_from
            .as_ref()
            .is_some_and(|(known, _)| *known == identity);
        if is_newly_trusted || !is_known {
            // Another replica may have written the bundles a moment ago. But one that serves nothing yet has nothing to lose.
            let must_wait = is_newly_trusted
                || progress
                    .serving
                    .as_ref()
                    .is_some_and(|serving| *serving != identity);
            progress.trusted_from = Some((
                identity.clone(),
                if must_wait { now + TIME_TO_TRUST } else { now },
            ));
        }
        let left = progress
            .trusted_from
            .as_ref()
            .map_or(Duration::ZERO, |(_, from)| {
                from.saturating_duration_since(now)
            });
        if progress.serving.is_none()
            || (left.is_zero() && progress.serving.as_ref() != Some(&identity))
        {
            self.serve(&identity)?;
            tracing::info!(expires = %expiry(&identity.certificate), "serving a new certificate");
            progress.serving = Some(identity);
        }
        if !left.is_zero() {
            return Ok(left);
        }
        self.served.mark_trusted();
        Ok(LOOK_EVERY)
    }

    /// The certificate that the replicas share, and whether some bundle has lacked its authority until now.
    async fn share(&self, progress: &mut Progress) -> Result<Option<(Identity, bool)>, Error> {
        // These are read before the Secret, so that a write of older keys than another replica has seen fails its precondition.
        let objects = self.targets();
        let targets = read(&objects).await?;
        let bundles = Vec::from_iter(
            targets
                .iter()
                .flat_map(|target| self.installed().bundles_in(target)),
        );
        let is_in_use = |identity: &Identity| progress.serving.as_ref() == Some(identity);
        let facts = |stored: Option<&Keys>| Facts {
            hosts: &self.hosts,
            now: (self.clock)(),
            bundles: &bundles,
            has_settled: stored.zip(progress.shared_since.as_ref()).is_some_and(
                |(keys, (seen, since))| {
                    keys.current == *seen && is_in_use(seen) && since.elapsed() > TIME_TO_RETIRE
                },
            ),
        };
        let Some(keys) = shared_keys(&self.client, &self.service, facts).await? else {
            return Ok(None);
        };
        if progress
            .shared_since
            .as_ref()
            .is_none_or(|(seen, _)| *seen != keys.current)
        {
            progress.shared_since = Some((keys.current.clone(), Instant::now()));
        }
        for target in &targets {
            self.installed()
                .update(target, |_| keys.authorities())
                .await?;
        }
        let was_untrusted = bundles.iter().any(|bundle| {
            !keys
                .current
                .issuers
                .iter()
                .all(|authority| bundle.contains(authority))
        });
        Ok(Some((keys.current, was_untrusted)))
    }

    /// The replicas get new files at different times, so an authority goes only when it has expired. Returns whether one was missing.
    async fn add_authorities(&self, authorities: &[X509]) -> Result<bool, Error> {
        let objects = if authorities.is_empty() {
            Vec::new()
        } else {
            self.targets()
        };
        let wanted = |bundle: &[X509]| {
            let missing = Vec::from_iter(
                authorities
                    .iter()
                    .filter(|authority| !bundle.contains(authority)),
            );
            let stays =
                |authority: &&X509| missing.is_empty() || expiry(authority) > (self.clock)();
            bundle
                .iter()
                .filter(stays)
                .chain(missing.iter().copied())
                .cloned()
                .collect()
        };
        let adding = async {
            let mut was_missing = false;
            for target in read(&objects).await? {
                was_missing |= self.installed().update(&target, wanted).await?;
            }
            Ok(was_missing)
        };
        // Roles that lack these rights leave the bundles to whoever provides the files.
        adding.await.or_else(|error: Error| {
            if error.status().is_some_and(|status| status.code == 403) {
                Ok(false)
            } else {
                Err(error)
            }
        })
    }

    fn installed(&self) -> Installed<'_> {
        Installed {
            program: &self.program,
            namespace: self.client.default_namespace(),
            service: &self.service,
        }
    }

    fn serve(&self, identity: &Identity) -> Result<(), Error> {
        self.metrics
            .certificate_expiry()
            .set(expiry(&identity.certificate).as_second());
        self.served.replace(identity).map_err(Error::other)
    }

    /// Takes away what a laptop has registered.
    pub async fn end(&self) {
        if let Registration::Laptop(laptop) = &self.registration
            && let Err(error) = laptop.unregister(&self.client, &self.crds).await
        {
            tracing::warn!(%error, name = laptop.name, "cannot remove the webhook configurations; delete them, or run and stop the program again");
        }
    }
}

async fn read(objects: &[Named]) -> Result<Vec<Target<'_>>, Error> {
    let mut targets = Vec::new();
    for object in objects {
        targets.extend(object.get().await?.map(|read| Target { object, read }));
    }
    Ok(targets)
}
