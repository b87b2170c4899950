//! A workload of four Pods, with the steps and waits that mean the same for every kind.

use std::ops::{Deref, DerefMut};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use super::{cases::Case, count, lose};
use crate::keyed::{
    NodePool,
    daemon_set::on,
    image, key,
    workload::{Workload, describe},
};

pub struct Release {
    workload: Workload,
    pub case: Case,
}

impl Deref for Release {
    type Target = Workload;

    fn deref(&self) -> &Workload {
        &self.workload
    }
}

impl DerefMut for Release {
    fn deref_mut(&mut self) -> &mut Workload {
        &mut self.workload
    }
}

impl Release {
    /// Neither the object nor a controller of ours exists yet. The case's spec asks for four Pods.
    pub async fn prepare(case: Case) -> Result<Self> {
        let workload = Workload::without_controller(&case.kind).await?;
        let size = if case.is("DaemonSet") {
            on(&NodePool::new(&workload, 4).await?)
        } else {
            json!({ "replicas": 4 })
        };
        let case = case.with(size);
        Ok(Self { workload, case })
    }

    /// Returns once four Pods of `v1` are ready.
    pub async fn start(case: Case) -> Result<Self> {
        let mut release = Self::prepare(case).await?;
        release.start_controller();
        release.create(release.case.spec.clone()).await?;
        release.rolls_out("v1").await?;
        Ok(release)
    }

    /// Returns once a rollout from `v1` to `broken` has come as far as it can.
    pub async fn stuck(case: Case) -> Result<Self> {
        let release = Self::start(case).await?;
        release.set_image("broken").await?;
        release.gets_stuck().await?;
        Ok(release)
    }

    /// Does nothing for a built-in kind.
    pub fn start_controller(&mut self) {
        if self.case.is_ours() {
            self.controller = Some(self.run(workloads::manager()));
        }
    }

    /// Replaces our controller with one that has only the permissions of its generated roles.
    pub async fn restart_under_roles(&mut self) -> Result<()> {
        self.controller = None;
        let running = self.run_with_roles(workloads::manager(), self.options());
        self.controller = Some(running.await?);
        Ok(())
    }

    /// Waits until the Pods are the words of `expected`, as for [`Workload::runs`]. Only a stateful
    /// set's words have keys, and the others' are in alphabetical order.
    pub async fn has(&self, expected: &str) -> Result<()> {
        if self.case.is("StatefulSet") {
            return self.runs(expected).await;
        }
        let words = || self.words(describe);
        eventually("the Pods", words).is(expected).await?;
        Ok(())
    }

    /// Each Pod's image and state, and its key if the kind has keys.
    pub async fn layout(&self) -> Result<String> {
        if self.case.is("Deployment") {
            return self.words(describe).await;
        }
        self.words(|pod| format!("{}:{}", key(pod), describe(pod)))
            .await
    }

    pub async fn returns_to(&self, layout: &str) -> Result<()> {
        eventually("the Pods", || self.layout()).is(layout).await?;
        Ok(())
    }

    async fn words(&self, word: impl Fn(&Pod) -> String) -> Result<String> {
        let mut words: Vec<_> = self.own_pods().await?.iter().map(word).collect();
        words.sort();
        Ok(words.join(" "))
    }

    pub async fn gets_stuck(&self) -> Result<()> {
        self.has(self.case.stuck).await?;
        self.another_pass().await?;
        self.has(self.case.stuck).await
    }

    /// Waits until there are just four Pods, which are ready and run `image`, and the status says so.
    pub async fn rolls_out(&self, image: &str) -> Result<Value> {
        let words = || self.words(describe);
        let expected = [image; 4].join(" ");
        eventually("the Pods", words).is(expected).await?;
        self.reports(|status| self.ready(status) == 4 && self.updated(status) == 4)
            .await
    }

    pub fn ready(&self, status: &Value) -> i64 {
        if self.case.is("DaemonSet") {
            return count(status, "numberReady");
        }
        count(status, "readyReplicas")
    }

    pub fn updated(&self, status: &Value) -> i64 {
        if self.case.is("DaemonSet") {
            return count(status, "updatedNumberScheduled");
        }
        count(status, "updatedReplicas")
    }

    /// In the order of their keys.
    pub async fn pods_of(&self, wanted: &str) -> Result<Vec<Pod>> {
        let mut pods = self.own_pods().await?;
        pods.retain(|pod| image(pod) == wanted);
        Ok(pods)
    }

    pub async fn first_of(&self, image: &str) -> Result<Pod> {
        let first = self.pods_of(image).await?.into_iter().next();
        first.with_context(|| format!("no Pod runs {image}"))
    }

    /// Deletes the Pod, and waits until one like it has taken its place.
    pub async fn heals(&self, pod: &Pod) -> Result<()> {
        let layout = self.layout().await?;
        lose(self, pod).await?;
        self.returns_to(&layout).await
    }
}
