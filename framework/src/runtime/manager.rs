//! The declaration of a program: its controllers, custom resources, leader tasks and permissions.

use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use k8s_openapi::{
    api::core::v1::Event,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    jiff::Timestamp,
};
use kube::{Client, CustomResourceExt, client::Body};
use prometheus::Registry;
use schemars::JsonSchema;
use tokio::sync::watch;
use tower::{Layer, Service};

use super::{Addresses, Options, probes::Bound};
use crate::{
    BoxError, Connection, Owner,
    client::ExtraLayer,
    clock::Clock,
    controller::{Controller, Runnable},
    manifests::{self, ManifestError, Permission, Rbac},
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
    crds: Vec<fn() -> CustomResourceDefinition>,
    permissions: Vec<Permission>,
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
    /// Versions of one kind become one CRD, and must have the same fields, since nothing converts
    /// them. Objects are stored in the first version added that lacks `#[kube(storage = false)]`.
    pub fn crd<K: CustomResourceExt + JsonSchema>(mut self) -> Self {
        self.crds.push(manifests::crd::<K>);
        self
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

    /// The CustomResourceDefinitions, as YAML documents.
    pub fn crd_yaml(&self) -> Result<String, ManifestError> {
        manifests::merged_crds_yaml(&self.crds())
    }

    pub(super) fn has_cluster_scoped_owner(&self) -> bool {
        self.controllers
            .iter()
            .any(|it| it.has_cluster_scoped_owner())
    }

    pub(super) fn crds(&self) -> Vec<CustomResourceDefinition> {
        self.crds.iter().map(|crd| crd()).collect()
    }

    /// A ServiceAccount in `install_namespace`, with the roles and bindings that it needs to run
    /// with these [namespaces](Options::namespaces) and this [Lease name](Options::lease_name).
    ///
    /// The Lease is granted in [its namespace](Options::lease_namespace), whether or not
    /// `options` turns the election on. If all namespaces are watched, a FlowSchema follows, which
    /// gives requests for the Lease the priority that the control plane's own elections have. A manager with
    /// no controller and no leader task gets neither.
    ///
    /// With an [owner selector](Options::owner_selector) or a list of namespaces, all are named as the Lease is, so that
    /// each deployment has its own.
    pub fn rbac_yaml(
        &self,
        install_namespace: &str,
        options: &Options,
    ) -> Result<String, ManifestError> {
        let scope = &options.scope;
        let mut permissions = self.permissions.clone();
        permissions.extend(self.controllers.iter().flat_map(|it| it.permissions()));
        let events = Permission::on::<Event>(&["create", "patch"]);
        // The events of an object that has no namespace go there.
        if !scope.watched().is_empty() && self.has_cluster_scoped_owner() {
            permissions.push(events.clone().in_namespace("default"));
        }
        permissions.extend((!self.controllers.is_empty()).then_some(events));
        let leads = !self.controllers.is_empty() || !self.leader_tasks.is_empty();
        let rbac = Rbac {
            account: &scope.account_name(&self.name),
            install_namespace,
            installation: &scope.installation_name(&self.name, install_namespace),
            watched: scope.watched(),
            permissions: &permissions,
            lease_namespace: scope.lease_namespace(install_namespace),
            lease_name: leads.then(|| scope.lease_name(&self.name)),
            crds: &self.crds(),
        };
        rbac.yaml()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
    use kube::Config;
    use serde_json::{Value, json};

    use super::*;

    /// Nothing is sent to it.
    fn config() -> Config {
        let mut config = Config::new("https://127.0.0.1:1".parse().unwrap());
        config.root_cert = Some(Vec::new());
        config
    }

    fn leading(name: &str) -> Manager {
        Manager::new(name).leader_task("idle", |_| async { Ok(()) })
    }

    fn rbac_objects(options: Options) -> Vec<Value> {
        let manager = leading("pool")
            .permit(Permission::on::<Node>(&["list"]))
            .permit(Permission::on::<Event>(&["create"]));
        serde_saphyr::from_multiple(&manager.rbac_yaml("system", &options).unwrap()).unwrap()
    }

    /// Each role as `namespace/name`, which its binding must have too.
    fn roles(options: Options) -> String {
        let objects = rbac_objects(options);
        let mut roles = Vec::new();
        for [role, binding] in objects.array_windows() {
            if binding["roleRef"].is_object() {
                assert_eq!(role["metadata"], binding["metadata"]);
                let subject = &binding["subjects"][0];
                assert!(subject["namespace"] == "system" || subject["kind"] == "Group");
                let text = |field| role["metadata"][field].as_str().unwrap_or_default();
                roles.push(format!("{}/{}", text("namespace"), text("name")));
            }
        }
        roles.join(" ")
    }

    #[test]
    fn each_scope_keeps_the_names_of_its_roles_and_the_place_of_its_lease() {
        let all = Options::default;
        assert_eq!(roles(all()), "/pool system/pool-leader-election");
        assert_eq!(
            roles(all().namespace("team")),
            "team/pool /pool-team team/pool-leader-election team/pool-lease-reader"
        );
        assert_eq!(
            roles(
                all()
                    .namespace("other")
                    .namespaces(["team"])
                    .lease_name("pool")
            ),
            "team/pool /pool-in-system system/pool-leader-election system/pool-lease-reader"
        );
        assert_eq!(
            roles(
                all()
                    .namespaces(["b", "a"])
                    .lease_namespace("a")
                    .lease_name("pool")
            ),
            "a/pool b/pool /pool-in-system a/pool-leader-election a/pool-lease-reader"
        );
    }

    #[test]
    fn confined_account_gets_only_cluster_scoped_kinds_everywhere_and_only_its_own_lease() {
        let objects = rbac_objects(Options::default().namespace("team"));
        let nodes = json!([{ "apiGroups": [""], "resources": ["nodes"], "verbs": ["list"] }]);
        assert_eq!(objects[3]["rules"], nodes);
        assert_eq!(objects[5]["rules"][1]["resourceNames"], json!(["pool"]));
    }

    #[test]
    fn one_namespace_needs_no_cluster_role() {
        let manager = leading("fleet").permit(Permission::on::<Event>(&["create"]));
        let rbac = |options| manager.rbac_yaml("system", &options).unwrap();
        assert!(rbac(Options::default()).contains("ClusterRole"));
        let yaml = rbac(Options::default().namespace("games"));
        assert!(yaml.contains("leases") && yaml.contains("events") && !yaml.contains("Cluster"));
        assert!(!yaml.contains("FlowSchema"));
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
