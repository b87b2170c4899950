//! The servers of one manager, from its options.

use std::sync::{Arc, atomic::AtomicBool};

use kube::Client;

use super::{Manager, Options, addresses::Bound, error::Failure, webhook_url::WebhookUrl};
use crate::{
    client::{Clients, Named},
    clock::Clock,
    serving::{
        Keeper, Laptop, Readiness, Registration, Served, Server, Tokens, WebhookServer,
        serve_metrics, serve_probes,
    },
    telemetry::Metrics,
    webhook::{Destination, Webhooks},
};

/// Serves until dropped.
pub(super) struct Servers {
    /// Set once the caches are filled, or another process has been seen to lead.
    pub has_caches: Arc<AtomicBool>,
    served: Served,
    metrics: Option<Server>,
    probes: Option<Server>,
    webhooks: Option<WebhookServer>,
    url: Option<WebhookUrl>,
    tokens: Option<Arc<Tokens>>,
}

impl Servers {
    pub async fn start(
        declared: &Webhooks,
        options: &Options,
        metrics: &Metrics,
    ) -> Result<Self, Failure> {
        let (has_caches, served) = (Arc::<AtomicBool>::default(), Served::default());
        let url = options
            .webhook_url
            .as_deref()
            .map(WebhookUrl::parse)
            .transpose()
            .map_err(Failure::Option)?;
        let address = options
            .webhook_address
            .clone()
            .or(url.as_ref().map(WebhookUrl::bind_address));
        let webhooks = match address {
            _ if declared.is_empty() => None,
            Some(address) => {
                WebhookServer::start(&address, declared.clone(), served.clone(), metrics).await?
            }
            None => {
                tracing::warn!(
                    "the webhooks are not served: give --webhook-url, or --webhook-bind-address in a Pod"
                );
                None
            }
        };
        let readiness = Readiness {
            caches: (webhooks.is_none() || url.is_some()).then(|| has_caches.clone()),
            webhooks: webhooks.as_ref().map(|_| served.clone()),
        };
        let tokens = options.metrics_secure.then(Arc::<Tokens>::default);
        let secure = tokens.clone().map(|tokens| (served.clone(), tokens));
        Ok(Self {
            metrics: serve_metrics(&options.metrics_address, metrics.clone(), secure).await?,
            probes: serve_probes(&options.probe_address, readiness).await?,
            has_caches,
            served,
            webhooks,
            url,
            tokens,
        })
    }

    pub fn bound(&self) -> Bound {
        Bound {
            metrics: self.metrics.as_ref().map(|server| server.address),
            probes: self.probes.as_ref().map(|server| server.address),
            webhooks: self
                .webhooks
                .as_ref()
                .map(|webhooks| webhooks.server.address),
        }
    }

    /// Gives each server its client, and returns what keeps their certificate if any has one. Scrapes and reviews each have
    /// a rate limit of their own, since anyone can cause them.
    pub fn connect(
        &self,
        manager: &Manager,
        options: &Options,
        clients: &Clients,
        metrics: &Metrics,
    ) -> Result<Option<Keeper>, Failure> {
        let tokens = self.tokens.as_ref().filter(|_| self.metrics.is_some());
        tokens.inspect(|tokens| drop(tokens.client.set(clients.for_any_replica())));
        self.webhooks
            .as_ref()
            .inspect(|webhooks| webhooks.connect(clients.for_any_replica()));
        if tokens.is_none() && self.webhooks.is_none() {
            return Ok(None);
        }
        let client = clients.for_any_replica();
        let (namespace, service) = (
            client.default_namespace().to_owned(),
            options.scope.service_name(&manager.name),
        );
        let hosts = match &self.url {
            Some(url) => vec![url.host().to_owned()],
            None => vec![format!("{service}.{namespace}.svc"), service.clone()],
        };
        Ok(Some(Keeper {
            served: self.served.clone(),
            clock: Clock::clone(&manager.clock),
            metrics: metrics.clone(),
            program: manager.name.clone(),
            service,
            hosts,
            cert_dir: options.cert_dir.clone(),
            registration: self.registration(manager, options, &client)?,
            crds: manager
                .converted_crds()
                .iter()
                .map(|name| Named::crd(&client, name))
                .collect(),
            client,
        }))
    }

    fn registration(
        &self,
        manager: &Manager,
        options: &Options,
        client: &Client,
    ) -> Result<Registration, Failure> {
        let Some(webhooks) = &self.webhooks else {
            return Ok(Registration::None);
        };
        let name = options
            .scope
            .installation_name(&manager.name, client.default_namespace());
        // A mistake in the declaration is an error now, and not at each try to register it.
        manager.webhooks_yaml(&manager.own_namespace(), options)?;
        let Some(url) = &self.url else {
            return Ok(Registration::Installed(name));
        };
        let namespace = manager.install_namespace(options);
        Ok(Registration::Laptop(Box::new(Laptop {
            webhooks: manager.webhooks.clone(),
            program: manager.name.clone(),
            name: Laptop::name_beside(&name),
            reach: manager.reach(&manager.own_namespace(), options),
            url: url.with_port(webhooks.server.address.port()),
            service: Destination::Service {
                namespace,
                name: options.scope.service_name(&manager.name),
            },
        })))
    }

    /// Returns once a Service no longer sends this process any request.
    pub async fn drain(&self) {
        if let Some(webhooks) = self
            .webhooks
            .as_ref()
            .filter(|_| self.url.is_none() && self.served.is_trusted())
        {
            webhooks.drain().await;
        }
    }
}
