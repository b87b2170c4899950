//! The declaration of a program: its controllers, custom resources, leader tasks and permissions.

use std::{
    fmt::Display,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    jiff::Timestamp,
};
use kube::{Client, CustomResourceExt, Resource, client::Body};
use prometheus::Registry;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;
use tower::{Layer, Service};

use super::{Addresses, addresses::Bound};
use crate::{
    BoxError, Connection, Owner,
    client::ExtraLayer,
    clock::Clock,
    controller::{Controller, Runnable},
    manifests::{self, Permission},
    migration::Kind,
    webhook::{Conversion, Webhook, Webhooks},
};

pub(super) type LeaderTask =
    Box<dyn FnOnce(Client) -> BoxFuture<'static, Result<(), BoxError>> + Send>;

/// Runs controllers, with metrics, probes, leader election and an orderly shutdown.
///
/// Building one does no I/O, so its manifests can be printed with no cluster.
///
/// ```no_run
/// use workload_sdk::{Manager, Options, kube::Config};
///
/// # async fn example() -> Result<(), workload_sdk::BoxError> {
/// let manager = Manager::new("fleet").leader_task("hello", |client| async move {
///     println!("leading on {}", client.apiserver_version().await?.git_version);
///     Ok(())
/// });
/// manager.run(Config::infer().await?, Options::default(), std::future::pending()).await?;
/// # Ok(()) }
/// ```
#[must_use]
#[derive(derive_more::Debug)]
#[debug("Manager({name})")]
pub struct Manager {
    pub(super) name: String,
    pub(super) controllers: Vec<Box<dyn Runnable>>,
    pub(super) leader_tasks: Vec<(String, LeaderTask)>,
    pub(super) registry: Registry,
    pub(super) bound: watch::Sender<Option<Bound>>,
    pub(super) layers: Vec<ExtraLayer>,
    pub(super) clock: Clock,
    /// A schema takes long to generate, so that is done only when it is first needed.
    pub(super) crds: Vec<LazyLock<CustomResourceDefinition>>,
    /// What is known of the CRDs without the cost of their schemas.
    pub(super) kinds: Vec<Kind>,
    pub(super) webhooks: Webhooks,
    pub(super) permissions: Vec<Permission>,
}

impl Manager {
    /// `name`, a lower-case DNS name, names the Lease, the RBAC objects and the User-Agent.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            controllers: Vec::new(),
            leader_tasks: Vec::new(),
            registry: Registry::new(),
            bound: watch::Sender::new(None),
            layers: Vec::new(),
            clock: Arc::new(Timestamp::now),
            crds: Vec::new(),
            kinds: Vec::new(),
            webhooks: Webhooks::default(),
            permissions: Vec::new(),
        }
    }

    /// Adds a controller. Those with the same view of their children share one watch.
    pub fn controller<O: Owner>(mut self, controller: Controller<O>) -> Self {
        self.controllers.push(Box::new(controller));
        self
    }

    /// Adds a custom resource to [`Manager::crd_yaml`]. Running does not install it.
    ///
    /// If the kind is namespaced, [`Manager::rbac_yaml`] also lets users of the built-in roles
    /// `view`, `edit` and `admin` use it, unless that manifest is otherwise all in one namespace.
    ///
    /// Versions of one kind become one CRD, and must have the same fields unless they are [converted](Self::converts). Objects
    /// are stored in the first version added that lacks `#[kube(storage = false)]`.
    pub fn crd<K: CustomResourceExt + JsonSchema>(mut self) -> Self {
        self.crds.push(LazyLock::new(manifests::crd::<K>));
        let resource = K::api_resource();
        match self.kinds.iter_mut().find(|kind| kind.crd == K::crd_name()) {
            Some(kind) if kind.versions.contains(&resource.version) => {}
            Some(kind) => kind.versions.push(resource.version),
            None => self.kinds.push(Kind {
                crd: K::crd_name().into(),
                versions: vec![resource.version.clone()],
                resource,
            }),
        }
        self
    }

    /// Adds two versions of a custom resource, as [`crd`](Self::crd) does, and converts between them with `From` or `TryFrom`.
    /// Objects are stored as `Stored`, and the leader rewrites those that are not. Call it once for each other version.
    ///
    /// The functions need not copy the metadata. What a round trip would lose is kept in an annotation, and put back.
    pub fn converts<Other, Stored>(mut self) -> Self
    where
        Other: CustomResourceExt
            + JsonSchema
            + Resource<DynamicType = ()>
            + Serialize
            + DeserializeOwned
            + TryFrom<Stored, Error: Display>,
        Stored: CustomResourceExt
            + JsonSchema
            + Resource<DynamicType = ()>
            + Serialize
            + DeserializeOwned
            + TryFrom<Other, Error: Display>,
    {
        self.webhooks
            .add_conversion(Conversion::between::<Other, Stored>());
        self.crd::<Stored>().crd::<Other>()
    }

    /// Adds an admission webhook, which every replica serves. Mutating ones are asked in the order in which they are added.
    pub fn webhook(mut self, webhook: Webhook) -> Self {
        self.webhooks.add(webhook);
        self
    }

    /// The admission and conversion webhooks, to be called without a server.
    pub fn webhooks(&self) -> &Webhooks {
        &self.webhooks
    }

    /// Runs `task` once this process leads, or at once if there is no election.
    ///
    /// It may finish. It is dropped when shutdown begins or the Lease is lost, and the client
    /// refuses writes once the manager has stopped. Its error or panic stops the manager.
    pub fn leader_task<F>(
        mut self,
        name: impl Into<String>,
        task: impl FnOnce(Client) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let task = Box::new(|client| task(client).boxed());
        self.leader_tasks.push((name.into(), task));
        self
    }

    /// Adds to [`Manager::rbac_yaml`] a permission that no controller declares.
    pub fn permit(mut self, permission: Permission) -> Self {
        self.permissions.push(permission);
        self
    }

    /// Puts a tower layer around the connection to the API server, as for a header or an audit log.
    ///
    /// It sees every request once the rate limit has let it through, and before the host and the
    /// credentials are added. A later layer wraps an earlier one. A layer must not send a write
    /// again by itself, because the first may have committed.
    pub fn layer<L, B>(mut self, layer: L) -> Self
    where
        L: Layer<Connection> + Send + 'static,
        L::Service: Service<
                Request<Body>,
                Response = Response<B>,
                Future: Send + 'static,
                Error: Into<BoxError>,
            > + Send
            + 'static,
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let wrap = move |inner| Client::new(layer.layer(inner), "default");
        self.layers.push(Box::new(wrap));
        self
    }

    /// Replaces the system's wall clock in reconciles: for [`Context::now`](crate::Context::now),
    /// the ages of children, conditions and events. Timers follow Tokio's clock.
    pub fn clock(mut self, now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(now);
        self
    }

    /// The registry served at `/metrics`, for metrics of your own.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Tells where the servers listen once the manager runs, as when they were given port 0.
    pub fn addresses(&self) -> Addresses {
        Addresses(self.bound.subscribe())
    }

    pub(super) fn has_cluster_scoped_owner(&self) -> bool {
        self.controllers
            .iter()
            .any(|it| it.has_cluster_scoped_owner())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::coordination::v1::Lease;
    use kube::Config;

    use super::*;
    use crate::Options;

    /// Nothing is sent to it.
    fn config() -> Config {
        let mut config = Config::new("https://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(Vec::new());
        config
    }

    #[tokio::test]
    async fn a_leader_tasks_error_or_panic_stops_the_manager() {
        let tasks = || Manager::new("fleet").leader_task("done", |_| async { Ok(()) });
        for manager in [
            tasks().leader_task("poll", |_| async { Err("broken".into()) }),
            tasks().leader_task("poll", |_| async { panic!("broken") }),
        ] {
            let run = manager.run(
                config(),
                Options::default().leader_elect(false),
                std::future::pending(),
            );
            let error = tokio::spawn(run).await.unwrap().unwrap_err().to_string();
            assert!(
                error.contains("\"poll\"") && error.contains("broken"),
                "{error}"
            );
        }
    }

    #[tokio::test]
    async fn a_client_that_outlives_its_manager_cannot_write() {
        let (send, receive) = tokio::sync::oneshot::channel();
        let manager = Manager::new("fleet").leader_task("leak", |client| async {
            send.send(client).map_err(|_| "no receiver".into())
        });
        let client = tokio::select! {
            outcome = manager.run(config(), Options::default().leader_elect(false), std::future::pending()) => {
                panic!("stopped: {outcome:?}")
            }
            client = receive => client.unwrap(),
        };
        let leases = kube::Api::<Lease>::default_namespaced(client);
        let error = leases.delete("a", &Default::default()).await.unwrap_err();
        assert!(error.to_string().contains("not the leader"), "{error}");
    }
}
