//! A fresh etcd and API server, and cheap ways to drive and observe them.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject, ListParams, Patch, WatchEvent, WatchParams},
    core::Request,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use workload_sdk_testkit::Cluster;

use crate::{
    manifests,
    subject::{FEATURE_GATES, Kind, Subject},
    watch,
};

const PATIENCE: Duration = Duration::from_secs(600);
const CONCURRENCY: usize = 32;

pub struct Plane {
    pub cluster: Cluster,
    subject: Subject,
    resource: ApiResource,
    client: Client,
    sets: Request,
    pods: Request,
}

#[derive(Clone, Deserialize)]
pub struct Named {
    pub metadata: Metadata,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(default)]
    generation: u64,
    #[serde(default)]
    resource_version: String,
}

#[derive(Clone, Deserialize)]
pub struct Set {
    pub metadata: Metadata,
    #[serde(default)]
    pub status: Status,
}

impl Set {
    /// Whether the status answers the spec. A Job's does not say, but its end is final.
    pub fn is_current(&self) -> bool {
        self.status.observed_generation == self.metadata.generation
            || self.status.completion_time.is_some()
    }
}

pub struct PodEvents(watch::Events<Named>);

impl PodEvents {
    /// Waits for a new Pod. Returns its name, and how long after the first event of any kind it came.
    pub async fn next_new(&mut self) -> Result<(String, Duration)> {
        let mut first = None;
        loop {
            let event = tokio::time::timeout(PATIENCE, self.0.try_next()).await??;
            let event = event.context("no Pod was created")?;
            let first = *first.get_or_insert_with(Instant::now);
            if let WatchEvent::Added(pod) = event {
                return Ok((pod.metadata.name, first.elapsed()));
            }
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub replicas: usize,
    pub ready_replicas: usize,
    pub updated_replicas: usize,
    pub available_replicas: usize,
    /// These three are a DaemonSet's.
    pub current_number_scheduled: usize,
    pub updated_number_scheduled: usize,
    pub number_available: usize,
    pub completion_time: Option<String>,
    observed_generation: u64,
}

/// The API server's own count of requests for Pods, sets and events, watches aside.
pub struct Requests(Vec<(String, f64)>);

impl Requests {
    /// How many requests since `earlier` carry all of these labels.
    pub fn since(&self, earlier: &Self, labels: &[&str]) -> f64 {
        let sum = |it: &Self| -> f64 {
            let matching =
                it.0.iter()
                    .filter(|(series, _)| labels.iter().all(|l| series.contains(l)));
            matching.map(|(_, count)| count).sum()
        };
        sum(self) - sum(earlier) + 0.0
    }

    pub fn status_writes_since(&self, earlier: &Self) -> f64 {
        self.since(earlier, &["replicasets\"", "subresource=\"status\""])
    }
}

/// The series of one metric in Prometheus' text format, each with its value.
pub fn series<'a>(text: &'a str, metric: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    text.lines().filter_map(move |line| {
        let (labels, value) = line
            .strip_prefix(metric)?
            .strip_prefix('{')?
            .rsplit_once(' ')?;
        Some((labels, value.parse().ok()?))
    })
}

impl Plane {
    pub async fn start(subject: Subject, kind: Kind) -> Result<Self> {
        let cluster = Cluster::builder()
            .controllers([])
            .api_server_arg(FEATURE_GATES)
            .scheduler(kind == Kind::DaemonSet)
            .nodes(0)
            .start()
            .await?;
        let crd = cluster.temp_dir()?.join("crd.yaml");
        std::fs::write(&crd, kind.program()?.arg("crd").output()?.stdout)?;
        let crd = crd.to_string_lossy();
        cluster.kubectl(["create", "-f", &crd]).await?;
        let namespace = cluster.namespace("bench").await?;
        let resource = subject.resource(kind);
        let plane = Self {
            client: cluster.client()?,
            sets: Request::new(DynamicObject::url_path(&resource, Some(&namespace))),
            pods: Request::new(Pod::url_path(&(), Some(&namespace))),
            cluster,
            subject,
            resource,
        };
        let served = || async { plane.version(&plane.sets).await.map(|_| true) };
        workload_sdk_testkit::eventually("the sets are served", served)
            .is(true)
            .await?;
        Ok(plane)
    }

    /// Sends many requests at once, reading no more of the replies than their metadata.
    async fn send_all(
        &self,
        requests: impl Iterator<Item = Result<http::Request<Vec<u8>>, kube::core::request::Error>>,
    ) -> Result<()> {
        let send = |request: Result<http::Request<_>, _>| async move {
            let mut request = request?;
            let metadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
            request.headers_mut().insert("accept", metadata.parse()?);
            self.client.request_text(request).await?;
            anyhow::Ok(())
        };
        stream::iter(requests)
            .map(send)
            .buffer_unordered(CONCURRENCY)
            .try_collect()
            .await
    }

    async fn create(&self, collection: &Request, all: impl Iterator<Item = Value>) -> Result<()> {
        let request = |it: Value| collection.create(&Default::default(), it.to_string().into());
        self.send_all(all.map(request)).await
    }

    pub async fn create_sets(&self, names: &[String], replicas: usize) -> Result<()> {
        self.create_sets_as(names, |resource, name| {
            manifests::set(resource, name, replicas)
        })
        .await
    }

    pub async fn create_sets_as(
        &self,
        names: &[String],
        set: impl Fn(&ApiResource, &str) -> Value,
    ) -> Result<()> {
        let sets = names.iter().map(|name| set(&self.resource, name));
        self.create(&self.sets, sets).await
    }

    pub async fn create_pods(&self, pods: impl Iterator<Item = Value>) -> Result<()> {
        self.create(&self.pods, pods).await
    }

    /// Objects of a cluster-scoped kind.
    pub async fn create_all<K: Resource<DynamicType = ()>>(
        &self,
        objects: impl Iterator<Item = Value>,
    ) -> Result<()> {
        self.create(&Request::new(K::url_path(&(), None)), objects)
            .await
    }

    /// The length of a set's JSON as the API server sends it.
    pub async fn size_of_set(&self, name: &str) -> Result<usize> {
        let request = self.sets.get(name, &Default::default())?;
        Ok(self.client.request_text(request).await?.len())
    }

    /// Has the controller prove that it runs, and both sides open their first connections.
    pub async fn warm_up(&self) -> Result<()> {
        let name = ["warm-up".to_owned()];
        self.create_sets(&name, 0).await?;
        self.until_replicas(&name, 0).await?.await?;
        self.delete_set(&name[0]).await
    }

    pub async fn patch_sets(&self, names: &[String], patch: Value) -> Result<()> {
        let patch = Patch::Merge(patch);
        self.send_all(
            names
                .iter()
                .map(|name| self.sets.patch(name, &Default::default(), &patch)),
        )
        .await
    }

    pub async fn scale(&self, names: &[String], replicas: usize) -> Result<()> {
        self.patch_sets(names, json!({ "spec": { "replicas": replicas } }))
            .await
    }

    /// Through the status subresource, as a kubelet writes.
    pub async fn patch_pods(&self, names: &[String], patch: Value) -> Result<()> {
        let patch = Patch::Merge(patch);
        let request = |name: &String| {
            self.pods
                .patch_subresource("status", name, &Default::default(), &patch)
        };
        self.send_all(names.iter().map(request)).await
    }

    pub async fn delete_set(&self, name: &str) -> Result<()> {
        self.send_all([self.sets.delete(name, &Default::default())].into_iter())
            .await
    }

    /// Deletes a Pod. Returns the name of its replacement, and the time between their events.
    pub async fn replace_pod(
        &self,
        name: &str,
        events: &mut PodEvents,
    ) -> Result<(String, Duration)> {
        Ok(tokio::try_join!(self.delete_pod(name), events.next_new())?.1)
    }

    pub async fn delete_pod(&self, name: &str) -> Result<()> {
        self.client
            .request_text(self.pods.delete(name, &Default::default())?)
            .await?;
        Ok(())
    }

    async fn list<T: DeserializeOwned>(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> Result<(Vec<T>, String)> {
        #[derive(Deserialize)]
        struct List<T> {
            metadata: kube::api::ListMeta,
            items: Option<Vec<T>>,
        }
        let list: List<T> = self.client.request(request).await?;
        Ok((
            list.items.unwrap_or_default(),
            list.metadata.resource_version.context("no version")?,
        ))
    }

    async fn version(&self, collection: &Request) -> Result<String> {
        Ok(self
            .list::<Named>(collection.list_metadata(&ListParams::default().limit(1))?)
            .await?
            .1)
    }

    pub async fn pod_names(&self, selector: &str) -> Result<Vec<String>> {
        let request = self
            .pods
            .list_metadata(&ListParams::default().labels(selector))?;
        Ok(self
            .list::<Named>(request)
            .await?
            .0
            .into_iter()
            .map(|it| it.metadata.name)
            .collect())
    }

    /// Subscribes now. Gives each set as it is, and then each change to one.
    pub async fn watch_sets(&self) -> Result<impl Stream<Item = Result<Set>> + Unpin + use<>> {
        let (sets, version) = self
            .list::<Set>(self.sets.list(&ListParams::default())?)
            .await?;
        let collection = self.sets.clone();
        let request = move |version: &str| Ok(collection.watch(&WatchParams::default(), version)?);
        let version_of: fn(&Set) -> &str = |set| &set.metadata.resource_version;
        let events = watch::after(self.client.clone(), version, version_of, request).await?;
        let changes = events.try_filter_map(async |event| {
            anyhow::Ok(match event {
                WatchEvent::Added(set) | WatchEvent::Modified(set) => Some(set),
                _ => None,
            })
        });
        Ok(Box::pin(stream::iter(sets).map(Ok).chain(changes)))
    }

    /// Subscribes now. The future ends once each of `names` has a current status that is `done`.
    pub async fn until_sets(
        &self,
        names: &[String],
        done: impl Fn(&Status) -> bool,
    ) -> Result<impl Future<Output = Result<()>>> {
        let mut sets = self.watch_sets().await?;
        let mut reached: HashMap<_, _> = names.iter().map(|name| (name.clone(), false)).collect();
        let wait = async move {
            while let Some(set) = sets.try_next().await? {
                let is_done = set.is_current() && done(&set.status);
                reached
                    .entry(set.metadata.name)
                    .and_modify(|reached| *reached = is_done);
                if reached.values().all(|reached| *reached) {
                    return Ok(());
                }
            }
            bail!("the sets did not get there before the watch ended")
        };
        Ok(async { tokio::time::timeout(PATIENCE, wait).await? })
    }

    pub async fn until_replicas(
        &self,
        names: &[String],
        count: usize,
    ) -> Result<impl Future<Output = Result<()>>> {
        self.until_sets(names, move |status| status.replicas == count)
            .await
    }

    /// From now on, the events of the Pods that match `selector`.
    pub async fn watch_pods(&self, selector: &str) -> Result<PodEvents> {
        let (pods, version) = (self.pods.clone(), self.version(&self.pods).await?);
        let params = WatchParams::default().labels(selector);
        let request = move |version: &str| Ok(pods.watch_metadata(&params, version)?);
        let version_of: fn(&Named) -> &str = |pod| &pod.metadata.resource_version;
        Ok(PodEvents(
            watch::after(self.client.clone(), version, version_of, request).await?,
        ))
    }

    pub async fn requests(&self) -> Result<Requests> {
        let text = self
            .client
            .request_text(http::Request::get("/metrics").body(Vec::new())?)
            .await?;
        let resources = [
            "pods",
            "replicasets",
            "myreplicasets",
            "deployments",
            "mydeployments",
            "statefulsets",
            "mystatefulsets",
            "daemonsets",
            "mydaemonsets",
            "jobs",
            "myjobs",
            "events",
        ]
        .map(|it| format!(",resource=\"{it}\""));
        let ours = series(&text, "apiserver_request_total").filter(|(labels, _)| {
            resources.iter().any(|it| labels.contains(it)) && !labels.contains("verb=\"WATCH\"")
        });
        Ok(Requests(
            ours.map(|(labels, count)| (labels.to_owned(), count))
                .collect(),
        ))
    }

    /// Waits until half a second passes without a request, such as a queued event.
    pub async fn quiet(&self) -> Result<Requests> {
        let (mut earlier, started) = (self.requests().await?, Instant::now());
        while started.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let now = self.requests().await?;
            if now.since(&earlier, &[]) == 0.0 {
                return Ok(now);
            }
            earlier = now;
        }
        bail!("{} never stopped sending requests", self.subject)
    }
}
