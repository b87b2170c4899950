//! The way to a real API server: credentials and connection pools, which can be replaced.
//!
//! kube loads credentials again only when they expire. Here a 401 does so too, and the request is then sent
//! once more, so that a rotation does not cost the Lease. If they cannot be read, the old ones stay in use.
//!
//! | Credential | Is read again |
//! |---|---|
//! | `tokenFile`, or a Pod's service account | Every minute, and after a 401 |
//! | A credential plugin's token | Shortly before it expires, and after a 401 |
//! | A credential plugin's certificate, or the `client-certificate` and `client-key` files | After a 401 |
//! | A token or certificate inside the kubeconfig | At a restart |
//! | A Pod's `ca.crt` | For each new connection |

use std::{sync::Arc, time::Duration};

use kube::{Config, client::ConfigExt};
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::Instant};
use tower::{Layer, ServiceExt, service_fn};

use super::{
    address,
    cause::cause,
    credentials::{self, Authorization},
    pool::Pools,
    transport::Transport,
};
use crate::BoxError;

/// While the server refuses every request, credentials are loaded no more often than this.
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Cluster {
    config: Config,
    session: Mutex<Session>,
    /// When the last reload ended. The lock is held for the length of one.
    last_reload: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

/// One reading of the credentials, and the connections that use it.
struct Session {
    transport: Transport,
    pools: Arc<Pools>,
    loaded_at: Instant,
}

impl Cluster {
    /// Loads credentials, but sends nothing.
    pub async fn new(mut config: Config) -> Result<Arc<Self>, BoxError> {
        address::complete(&mut config)?;
        credentials::tidy(&mut config.auth_info);
        if config.cluster_url.scheme_str() == Some("https")
            && credentials::are_absent(&config.auth_info)
        {
            tracing::warn!(
                "no credentials are sent; check that the kubeconfig's user exists and has some"
            );
        }
        let load = move || {
            Ok(Arc::new(Self {
                session: Mutex::new(Session::load(&config)?),
                config,
                last_reload: Arc::default(),
            }))
        };
        spawn_blocking(load).await?
    }

    /// Sends each request with the latest credentials.
    pub fn transport(self: Arc<Self>) -> Transport {
        Transport::new(service_fn(move |request| {
            self.session.lock().transport.clone().oneshot(request)
        }))
    }

    /// Makes later requests open new connections. Those under way keep theirs.
    pub fn reconnect(&self) {
        self.session.lock().pools.reconnect();
    }

    /// Loads the credentials again, after a request that was sent at `sent` got a 401. Returns
    /// whether they have been loaded since then, by this call or another.
    pub async fn reload_credentials(self: Arc<Self>, sent: Instant) -> bool {
        if !credentials::can_change(&self.config.auth_info) {
            return false;
        }
        let mut last_reload = self.last_reload.clone().lock_owned().await;
        if self.session.lock().loaded_at > sent {
            return true;
        }
        if last_reload.is_some_and(|ended| ended.elapsed() < RELOAD_PAUSE) {
            return false;
        }
        // This finishes even if the caller gives up, so a slow plugin's work is not lost.
        let reload = move || {
            let loaded = Session::load(&self.config);
            *last_reload = Some(Instant::now());
            match loaded {
                Ok(session) => {
                    tracing::info!("read the credentials again after a 401");
                    *self.session.lock() = session;
                    true
                }
                Err(error) => {
                    let error = cause(&*error);
                    tracing::warn!(error, "cannot read the credentials again after a 401");
                    false
                }
            }
        };
        spawn_blocking(reload).await.unwrap_or(false)
    }
}

impl Session {
    /// Blocks while a credential plugin runs.
    fn load(config: &Config) -> Result<Self, BoxError> {
        let authorization = Authorization::load(config)?;
        let mut config = config.clone();
        if !matches!(authorization, Authorization::None) {
            // kube would run the plugin a second time, to see whether it has a certificate.
            config.auth_info.exec = None;
            config.auth_info.auth_provider = None;
        }
        let pools = Arc::new(Pools::new(&config)?);
        let sender = pools.clone();
        let send = service_fn(move |request| sender.clone().send(request));
        let layers = (config.base_uri_layer(), config.extra_headers_layer()?);
        Ok(Self {
            transport: authorization.wrap(Transport::new(layers.layer(send))),
            pools,
            loaded_at: Instant::now(),
        })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_credential_plugins_output_is_never_quoted() {
        for script in ["echo 'token: hunter2'; exit 3", "echo '{status: hunter2}'"] {
            let mut config = Config::new("https://127.0.0.1:1".parse().unwrap());
            config.root_cert = Some(Vec::new());
            let exec = serde_json::json!({
                "command": "sh", "args": ["-c", script], "interactiveMode": "Never",
            });
            config.auth_info.exec = serde_json::from_value(exec).unwrap();
            let error = Cluster::new(config).await.err().unwrap();
            assert!(error.to_string().contains("hunter2"), "{error}");
            let cause = cause(&*error);
            assert!(cause.contains("credential plugin") && !cause.contains("hunter2"));
        }
    }
}
