//! What a cluster is made of, and the order in which its parts start.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, ResourceExt};
use tokio::sync::OnceCell;

use super::running::{Cluster, admit_pods};
use super::servers::Servers;
use crate::error::{Context, Result};
use crate::{Nodes, Program, eventually};

/// Options for a [`Cluster`]. By default it has the garbage collector, the scheduler and three
/// nodes, `node-1` to `node-3`.
///
/// The rate limits of the controller manager and the scheduler are raised to 10,000 requests a
/// second. The pinned etcd is too old for streaming lists.
#[derive(Clone, Debug)]
#[must_use]
pub struct ClusterBuilder {
    kubernetes_version: Option<String>,
    crds: Vec<CustomResourceDefinition>,
    controllers: Vec<String>,
    scheduler: bool,
    plain_nodes: usize,
    labelled_nodes: Vec<(String, Vec<(String, String)>)>,
    api_server_args: Vec<String>,
    controller_manager_args: Vec<String>,
}

impl Cluster {
    /// Starts describing a cluster.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder {
            kubernetes_version: None,
            crds: Vec::new(),
            controllers: vec!["garbagecollector".to_owned()],
            scheduler: true,
            plain_nodes: 3,
            labelled_nodes: Vec::new(),
            api_server_args: Vec::new(),
            controller_manager_args: Vec::new(),
        }
    }
}

impl ClusterBuilder {
    /// Runs the servers of this Kubernetes release, such as `1.32.3`, in place of the pinned one.
    /// `kubectl` keeps its version.
    ///
    /// If `WORKLOAD_TESTKIT_BIN` is set, they are taken from its subfolder of that name.
    pub fn kubernetes_version(mut self, version: impl Into<String>) -> Self {
        self.kubernetes_version = Some(version.into());
        self
    }

    /// Installs a CRD before `kube-controller-manager` starts. Its garbage collector takes up to
    /// 30 s to notice one that is installed later.
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.crds.push(crd);
        self
    }

    /// Sets all the controllers that `kube-controller-manager` runs, such as `garbagecollector`,
    /// `replicaset`, `resourcequota` and `namespace`. With none, it is not started.
    pub fn controllers<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.controllers = names.into_iter().map(str::to_owned).collect();
        self
    }

    /// Whether `kube-scheduler` runs. Without it, only a Pod that names its node leaves Pending.
    pub fn scheduler(mut self, run: bool) -> Self {
        self.scheduler = run;
        self
    }

    /// Sets the number of plain nodes, named `node-1` and up. It may be zero.
    pub fn nodes(mut self, count: usize) -> Self {
        self.plain_nodes = count;
        self
    }

    /// Adds a node with labels, such as a zone, beside the plain ones.
    pub fn node<'a>(
        mut self,
        name: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let labels = labels
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value.to_owned()));
        self.labelled_nodes
            .push((name.to_owned(), labels.collect()));
        self
    }

    /// Adds a flag for `kube-apiserver`, such as
    /// `--enable-admission-plugins=OwnerReferencesPermissionEnforcement`.
    pub fn api_server_arg(mut self, arg: impl Into<String>) -> Self {
        self.api_server_args.push(arg.into());
        self
    }

    /// Adds a flag for `kube-controller-manager`.
    pub fn controller_manager_arg(mut self, arg: impl Into<String>) -> Self {
        self.controller_manager_args.push(arg.into());
        self
    }

    /// Starts the cluster and waits until every part is ready.
    pub async fn start(self) -> Result<Cluster> {
        let (servers, admin) =
            Servers::start(self.kubernetes_version, self.api_server_args).await?;
        let cluster = Cluster {
            nodes: Nodes::new(admin.clone()),
            servers,
            admin,
        };
        let client = cluster.client()?;
        for crd in &self.crds {
            install(&client, crd).await?;
        }
        // The API server makes the `default` namespace in the background.
        eventually("the default namespace takes Pods", || {
            admit_pods(&client, "default")
        })
        .is(())
        .await?;

        for number in 1..=self.plain_nodes {
            cluster.nodes.add(&format!("node-{number}"), []).await?;
        }
        for (name, labels) in &self.labelled_nodes {
            cluster
                .nodes
                .add(
                    name,
                    labels
                        .iter()
                        .map(|(key, value)| (&**key, &**value))
                        .collect::<Vec<_>>(),
                )
                .await?;
        }

        let controller_manager = async {
            if self.controllers.is_empty() {
                return Ok(());
            }
            let mut args = vec![format!("--controllers={}", self.controllers.join(","))];
            args.extend(self.controller_manager_args);
            cluster
                .servers
                .start_component(Program::ControllerManager, &cluster.admin, args)
                .await
        };
        let scheduler = async {
            if !self.scheduler {
                return Ok(());
            }
            cluster
                .servers
                .start_component(Program::Scheduler, &cluster.admin, Vec::new())
                .await
        };
        tokio::try_join!(controller_manager, scheduler)?;
        Ok(cluster)
    }
}

/// Returns once discovery lists the kind, since that is where the garbage collector looks.
async fn install(client: &Client, crd: &CustomResourceDefinition) -> Result<()> {
    let name = crd.name_any();
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    crds.create(&Default::default(), crd)
        .await
        .cannot(format_args!("install the CRD {name}"))?;
    let discovered = || async {
        let groups = client.list_api_groups_aggregated().await?.items;
        let found = groups
            .iter()
            .filter(|group| {
                group.metadata.as_ref().and_then(|meta| meta.name.as_ref()) == Some(&crd.spec.group)
            })
            .flat_map(|group| &group.versions)
            .flat_map(|version| &version.resources)
            .any(|resource| resource.resource.as_ref() == Some(&crd.spec.names.plural));
        Ok::<_, kube::Error>(found)
    };
    eventually(format!("the CRD {name} is served"), discovered)
        .is(true)
        .await?;
    Ok(())
}

/// A cluster for a `static`, started by the first test that asks for it and removed when the
/// process ends. Tests keep apart by taking a [namespace](Cluster::namespace) each.
///
/// ```
/// use workload_sdk_testkit::{Cluster, SharedCluster};
///
/// static CLUSTER: SharedCluster = SharedCluster::new(|| Cluster::builder().nodes(5));
/// ```
#[derive(Debug)]
pub struct SharedCluster {
    options: fn() -> ClusterBuilder,
    started: OnceCell<Result<Cluster>>,
}

impl SharedCluster {
    /// Describes the cluster without starting it.
    pub const fn new(options: fn() -> ClusterBuilder) -> Self {
        Self {
            options,
            started: OnceCell::const_new(),
        }
    }

    /// The running cluster. If it could not start, every caller gets the reason.
    pub async fn get(&self) -> Result<&Cluster> {
        let started = self
            .started
            .get_or_init(|| Box::pin((self.options)().start()))
            .await;
        started.as_ref().map_err(Clone::clone)
    }
}
