//! One run of one controller through all the compared work.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;
use workload_sdk_testkit::Signal;

use crate::{
    manifests,
    plane::{Plane, Requests},
    report::{Figures, median},
    subject::{Controller, Kind, Subject},
};

const REPLACEMENTS: usize = 200;
/// What follows one replacement must not delay the next.
const BETWEEN_REPLACEMENTS: Duration = Duration::from_millis(20);
const SETTLED_FOR: Duration = Duration::from_secs(3);

pub fn set_names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}-{n}")).collect()
}

pub async fn run(subject: Subject) -> Result<Figures> {
    let plane = Plane::start(subject, Kind::ReplicaSet).await?;
    let controller = subject
        .start(Kind::ReplicaSet, plane.cluster.kubeconfig())
        .await?;
    let mut run = Run {
        subject,
        plane,
        controller,
        sets: set_names("set", 100),
        figures: Figures::default(),
    };
    run.plane.warm_up().await?;
    run.fill().await?;
    run.fill_while_running().await?;
    run.one_large_set().await?;
    run.adopt().await?;
    run.plane.scale(&run.sets, 100).await?;
    run.plane.until_replicas(&run.sets, 100).await?.await?;
    run.plane.quiet().await?;
    let mut victims = run.plane.pod_names("app").await?;
    ensure!(
        victims.len() == 10_000,
        "{} Pods instead of 10,000",
        victims.len()
    );
    run.restart(&mut victims).await?;
    run.replace(&mut victims).await?;
    run.restart_with_a_new_set().await?;
    run.replace_young(
        "Replace a Pod that is 20 ms old: median latency (ms)",
        BETWEEN_REPLACEMENTS,
    )
    .await?;
    run.replace_young("The same at 60 ms", 3 * BETWEEN_REPLACEMENTS)
        .await?;
    run.stream_statuses().await?;
    run.relist().await?;
    Ok(run.figures)
}

struct Run {
    subject: Subject,
    plane: Plane,
    controller: Controller,
    sets: Vec<String>,
    figures: Figures,
}

/// What a piece of work cost.
struct Cost {
    wall: f64,
    /// With whatever the controller still did afterwards, such as sending events.
    cpu: f64,
    before: Requests,
    after: Requests,
}

impl Cost {
    fn requests(&self, labels: &[&str]) -> f64 {
        self.after.since(&self.before, labels)
    }

    fn status_writes(&self) -> f64 {
        self.after.status_writes_since(&self.before)
    }
}

impl Run {
    /// Gives the work to a stopped controller, so that only its own part is timed.
    async fn timed(
        &self,
        give: impl Future<Output = Result<()>>,
        sets: &[String],
        replicas: usize,
    ) -> Result<Cost> {
        self.controller.process.signal(Signal::Stop)?;
        give.await?;
        let done = self.plane.until_replicas(sets, replicas).await?;
        self.measure(async {
            self.controller.process.signal(Signal::Continue)?;
            done.await
        })
        .await
    }

    async fn measure(&self, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        let before = self.plane.requests().await?;
        let (cpu, started) = (self.controller.cpu()?, Instant::now());
        work.await?;
        let wall = started.elapsed().as_secs_f64();
        let after = self.plane.quiet().await?;
        Ok(Cost {
            wall,
            cpu: self.controller.cpu()? - cpu,
            before,
            after,
        })
    }

    async fn fill(&mut self) -> Result<()> {
        let cost = self
            .timed(self.plane.create_sets(&self.sets, 20), &self.sets, 20)
            .await?;
        let figures = &mut self.figures;
        figures.add_with_ratio("Fill 100 sets of 20: controller CPU (s)", cost.cpu, 0.15);
        figures.add_with_ratio("Fill 100 sets of 20: wall time (s)", cost.wall, 1.0);
        let pods = ",resource=\"pods\"";
        figures.add(
            "Fill 100 sets of 20: Pod creates",
            cost.requests(&[pods, "verb=\"POST\""]),
        );
        figures.add(
            "Fill 100 sets of 20: Pod deletes",
            cost.requests(&[pods, "verb=\"DELETE\""]),
        );
        let others = cost.status_writes() + cost.requests(&[",resource=\"events\""]);
        figures.add_with_ratio("Fill 100 sets of 20: status and event writes", others, 1.0);
        Ok(())
    }

    async fn fill_while_running(&mut self) -> Result<()> {
        let (plane, sets) = (&self.plane, set_names("submitted", 100));
        let (full, before) = (
            plane.until_replicas(&sets, 20).await?,
            self.controller.cpu()?,
        );
        tokio::try_join!(plane.create_sets(&sets, 20), full)?;
        let cpu = self.controller.cpu()? - before;
        self.figures.add_with_ratio(
            "Submit 100 sets of 20 to a running controller: CPU until they are full (s)",
            cpu,
            0.2,
        );
        self.remove_sets(&sets).await
    }

    /// No garbage collector runs, so the controller must delete the Pods first.
    async fn remove_sets(&self, sets: &[String]) -> Result<()> {
        self.plane.scale(sets, 0).await?;
        self.plane.until_replicas(sets, 0).await?.await?;
        for set in sets {
            self.plane.delete_set(set).await?;
        }
        self.plane.quiet().await.map(drop)
    }

    async fn one_large_set(&mut self) -> Result<()> {
        let (plane, large) = (&self.plane, set_names("large", 1));
        let up = self
            .timed(plane.create_sets(&large, 2000), &large, 2000)
            .await?;
        // One Pod stays, or neither controller would rank.
        plane.scale(&large, 2001).await?;
        plane.until_replicas(&large, 2001).await?.await?;
        let down = self.timed(plane.scale(&large, 1), &large, 1).await?;
        self.remove_sets(&large).await?;
        self.figures
            .add_with_ratio("One set of 2,000: wall time (s)", up.wall, 1.15);
        self.figures
            .add("Scale down by 2,000: wall time (s)", down.wall);
        self.figures
            .add("Scale down by 2,000: controller CPU (s)", down.cpu);
        Ok(())
    }

    /// The orphans are posted while the controller is stopped, which also gives the limit: what
    /// the API server needs for these Pods when nothing else goes on.
    async fn adopt(&mut self) -> Result<()> {
        let (plane, adopters) = (&self.plane, set_names("adopter", 20));
        self.controller.process.signal(Signal::Stop)?;
        let started = Instant::now();
        plane
            .create_pods(
                (0..2000).map(|n| manifests::pod(&format!("orphan-{n}"), &adopters[n % 20])),
            )
            .await?;
        let bare = started.elapsed();
        self.controller.process.signal(Signal::Continue)?;

        // The adopters take the place of as many sets, while the controller reads of the orphans.
        let replaced: Vec<_> = self.sets.splice(..20, adopters.clone()).collect();
        self.remove_sets(&replaced).await?;
        let cost = self
            .timed(plane.create_sets(&adopters, 100), &adopters, 100)
            .await?;
        let creates = cost.requests(&[",resource=\"pods\"", "verb=\"POST\""]);
        ensure!(
            creates == 0.0,
            "{creates} Pods were created instead of adopted"
        );
        self.figures.add(
            "The limit, a bare client posting 2,000 Pods (s)",
            bare.as_secs_f64(),
        );
        self.figures
            .add("Adopt 2,000 orphans: wall time (s)", cost.wall);
        self.figures
            .add("Adopt 2,000 orphans: controller CPU (s)", cost.cpu);
        Ok(())
    }

    async fn restart(&mut self, victims: &mut Vec<String>) -> Result<()> {
        self.controller.process.signal(Signal::Kill)?;
        self.controller.process.wait().await?;
        self.plane
            .delete_pod(&victims.pop().context("no Pods")?)
            .await?;
        let mut events = self.plane.watch_pods("").await?;
        let started = Instant::now();
        self.controller = self
            .subject
            .start(Kind::ReplicaSet, self.plane.cluster.kubeconfig())
            .await?;
        events.next_new().await?;
        let first_action = started.elapsed().as_secs_f64();

        let before = self.plane.quiet().await?;
        sleep(SETTLED_FOR).await;
        let requests = self.plane.requests().await?.since(&before, &[]);
        let resident = self.controller.resident_mib()?;
        let figures = &mut self.figures;
        figures.add_with_ratio(
            "Restart into 10,000 Pods: first action (s)",
            first_action,
            1.25,
        );
        figures.add_with_ratio(
            "Restart into 10,000 Pods: resident memory (MiB)",
            resident,
            0.06,
        );
        figures.add("Requests in 3 s once settled", requests);
        Ok(())
    }

    async fn replace(&mut self, victims: &mut [String]) -> Result<()> {
        let mut events = self.plane.watch_pods("").await?;
        let mut latencies = Vec::new();
        let cost = self.measure(async {
            for victim in victims
                .iter()
                .step_by(victims.len() / REPLACEMENTS)
                .take(REPLACEMENTS)
            {
                let (_, latency) = self.plane.replace_pod(victim, &mut events).await?;
                latencies.push(latency.as_secs_f64() * 1e3);
                sleep(BETWEEN_REPLACEMENTS).await;
            }
            Ok(())
        });
        let cpu = cost.await?.cpu * 1e3 / REPLACEMENTS as f64;
        self.figures.add_with_ratio(
            "Replace one of 10,000: median latency (ms)",
            median(latencies),
            1.25,
        );
        self.figures
            .add_with_ratio("Replace one of 10,000: controller CPU (ms)", cpu, 0.15);
        Ok(())
    }

    async fn restart_with_a_new_set(&mut self) -> Result<()> {
        self.controller.process.signal(Signal::Kill)?;
        self.controller.process.wait().await?;
        let new = set_names("new", 1);
        self.plane.create_sets(&new, 1).await?;
        let (done, started) = (self.plane.until_replicas(&new, 1).await?, Instant::now());
        self.controller = self
            .subject
            .start(Kind::ReplicaSet, self.plane.cluster.kubeconfig())
            .await?;
        done.await?;
        self.figures.add_with_ratio(
            "Restart into 10,000 Pods: until a new set has its Pod and status (s)",
            started.elapsed().as_secs_f64(),
            0.8,
        );
        self.plane.quiet().await.map(drop)
    }

    /// Each victim is the replacement of the one before.
    async fn replace_young(&mut self, work: &'static str, life: Duration) -> Result<()> {
        let mut events = self.plane.watch_pods("app=new-0").await?;
        let mut victim = self.plane.pod_names("app=new-0").await?.concat();
        let mut latencies = Vec::new();
        for _ in 0..REPLACEMENTS / 2 {
            let latency;
            (victim, latency) = self.plane.replace_pod(&victim, &mut events).await?;
            latencies.push(latency.as_secs_f64() * 1e3);
            sleep(life).await;
        }
        self.figures.add_with_ratio(work, median(latencies), 1.1);
        Ok(())
    }

    async fn stream_statuses(&mut self) -> Result<()> {
        let sets = &self.sets[..20];
        let pods = self
            .plane
            .pod_names(&format!("app in ({})", sets.join(",")))
            .await?;
        let done = self
            .plane
            .until_sets(sets, |status| status.ready_replicas == 100)
            .await?;
        let work = async {
            tokio::try_join!(self.plane.patch_pods(&pods, manifests::ready()), done).map(drop)
        };
        let cost = self.measure(work).await?;
        self.figures.add(
            "20 sets of 100 turn ready at once: controller CPU (s)",
            cost.cpu,
        );
        self.figures.add_with_ratio(
            "20 sets of 100 turn ready at once: status writes",
            cost.status_writes(),
            0.3,
        );
        Ok(())
    }

    /// Through the fault proxy, which can end a watch with the API server's own 410.
    async fn relist(&mut self) -> Result<()> {
        self.controller.process.signal(Signal::Kill)?;
        let proxy = self.plane.cluster.proxy().await?;
        self.controller = self
            .subject
            .start(Kind::ReplicaSet, proxy.kubeconfig())
            .await?;
        self.plane.warm_up().await?;
        proxy.force_relist("pods").await?;
        let peak = self.controller.peak_mib()?;
        self.figures
            .add_with_ratio("Peak memory through a forced relist (MiB)", peak, 0.2);
        Ok(())
    }
}
