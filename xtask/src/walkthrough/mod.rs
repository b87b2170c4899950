//! Eight steps in the life of a MyReplicaSet, played with the real `kubectl` and checked. Two releases of a
//! MyDeployment follow.

mod observer;
mod releases;
mod terminal;

pub use releases::play_releases;

use std::io::Write;

use anyhow::{Context, Result, ensure};

use crate::target::Target;
use observer::{Names, Observer};
use terminal::Terminal;

const APPLY_SET: &str = "apply -f examples/myreplicaset/samples/frontend.yaml";
const APPLY_PODS: &str = "apply -f examples/myreplicaset/samples/pods.yaml";
const APPLY_GATED_PODS: &str = "apply -f examples/myreplicaset/samples/gated-pods.yaml";
const BARE_PODS: [&str; 2] = ["pod1", "pod2"];

/// Plays the walk-through in an empty `namespace`, writing each command and its output to `out`.
/// The error names the first step that went wrong.
///
/// The cluster needs the MyReplicaSet CRD, the garbage collector, the scheduler and a node. The
/// caller runs the controller.
pub async fn play(
    cluster: &impl Target,
    namespace: &str,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let mut walk = Walk {
        terminal: Terminal {
            cluster,
            namespace,
            out,
        },
        observer: Observer::new(cluster.client()?, namespace),
        pods: Names::new(),
    };
    let failed = |step| format!("step {step} of the walk-through went wrong");
    walk.create().await.context(failed(1))?;
    let released = walk.release().await.context(failed(2))?;
    walk.adopt(&released).await.context(failed(3))?;
    walk.surplus().await.context(failed(4))?;
    walk.cost().await.context(failed(5))?;
    walk.template().await.context(failed(6))?;
    walk.delete().await.context(failed(7))?;
    walk.pods_first().await.context(failed(8))
}

struct Walk<'a, T> {
    terminal: Terminal<'a, T>,
    observer: Observer,
    /// The set's Pods when they last settled.
    pods: Names,
}

impl<T: Target> Walk<'_, T> {
    async fn create(&mut self) -> Result<()> {
        self.terminal.heading("1. A set creates its Pods")?;
        self.terminal.kubectl(APPLY_SET).await?;
        self.pods = self.observer.settled(3, &[]).await?;
        let table = self.terminal.kubectl("get myreplicasets").await?;
        let cells: Vec<_> = table.split_whitespace().skip(5).take(4).collect();
        ensure!(cells == ["frontend", "3", "3", "3"], "not 3/3/3:\n{table}");

        for pod in &self.pods {
            let suffix = pod.strip_prefix("frontend-");
            ensure!(
                suffix.is_some_and(|it| it.len() == 5),
                "the set did not create {pod}"
            );
            let created = format!("Created pod: {pod}");
            self.observer.event("SuccessfulCreate", &created).await?;
        }
        self.terminal
            .say("`mrs` is the short name. There is an event for each Pod.")?;
        let described = self.terminal.kubectl("describe mrs frontend").await?;
        for pod in &self.pods {
            let shown = |line: &str| line.contains("SuccessfulCreate") && line.ends_with(pod);
            ensure!(described.lines().any(shown), "no event is shown for {pod}");
        }
        self.terminal.say("The set owns all three.")?;
        self.terminal.define_owners()?;
        self.terminal.show_pods().await.map(drop)
    }

    async fn release(&mut self) -> Result<String> {
        self.terminal
            .heading("2. A Pod that stops matching is released")?;
        let pod = self.take_one_out().await?;
        self.terminal.say(&format!(
            "{pod} keeps running without an owner, and has been replaced."
        ))?;
        self.terminal.show_pods().await?;
        self.observer
            .event("Released", &format!("Released pod: {pod}"))
            .await?;
        self.terminal.show_events("Released").await?;
        Ok(pod)
    }

    async fn adopt(&mut self, pod: &str) -> Result<()> {
        self.terminal
            .heading("3. A Pod that matches again is adopted")?;
        self.terminal
            .kubectl(&format!("label pod {pod} tier=frontend --overwrite"))
            .await?;
        self.observer
            .event("Adopted", &format!("Adopted pod: {pod}"))
            .await?;
        self.terminal.show_events("Adopted").await?;

        self.pods.insert(pod.to_owned());
        let (victim, rule) = self.one_goes().await?;
        self.terminal.say(&format!(
            "That made four, so one was deleted: {victim}, by the rule `{rule}`."
        ))?;
        self.terminal.show_events("SuccessfulDelete").await?;
        self.terminal.show_pods().await.map(drop)
    }

    async fn surplus(&mut self) -> Result<()> {
        self.terminal
            .heading("4. Bare Pods with the label are adopted, then deleted as surplus")?;
        self.terminal
            .say("A scheduling gate keeps these two Pending.")?;
        self.terminal.kubectl(APPLY_GATED_PODS).await?;
        for pod in BARE_PODS {
            self.observer
                .event("Adopted", &format!("Adopted pod: {pod}"))
                .await?;
            self.deciding_rule(pod).await?;
        }
        self.same_pods().await?;
        self.terminal.show_events("Adopted").await?;
        self.terminal
            .say("Pods that are not running go before those that are.")?;
        self.terminal.show_events("SuccessfulDelete").await?;
        self.terminal.show_pods().await.map(drop)
    }

    async fn cost(&mut self) -> Result<()> {
        self.terminal
            .heading("5. The Pod with the lowest deletion cost goes first")?;
        let cheap = self.any_pod()?;
        let cost = "controller.kubernetes.io/pod-deletion-cost=-100";
        self.terminal
            .kubectl(&format!("annotate pod {cheap} {cost}"))
            .await?;
        // Pods and sets reach the controller on separate watches, and a script types faster than a
        // person. A status that shows the new Pod as ready proves that the cost has arrived too.
        self.terminal
            .kubectl("scale mrs frontend --replicas=4")
            .await?;
        self.pods = self.observer.settled(4, &[]).await?;
        self.terminal.kubectl("get pods").await?;

        self.terminal
            .kubectl("scale mrs frontend --replicas=3")
            .await?;
        let (victim, rule) = self.one_goes().await?;
        ensure!(
            victim == cheap && rule == "deletion-cost",
            "{cheap} should have gone for its cost, but {victim} went by the rule {rule}"
        );
        self.terminal
            .say(&format!("{cheap} is the one that went."))?;
        self.terminal.kubectl("get pods").await?;
        self.terminal
            .show_events("SuccessfulDelete")
            .await
            .map(drop)
    }

    async fn template(&mut self) -> Result<()> {
        self.terminal
            .heading("6. A new template leaves running Pods as they are")?;
        let patch = r#"[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"nginx:1.16.1"}]"#;
        self.terminal
            .kubectl(&format!("patch mrs frontend --type=json -p '{patch}'"))
            .await?;
        self.same_pods().await?;
        let set = self.terminal.kubectl("get mrs -o wide").await?;
        ensure!(set.contains("nginx:1.16.1"), "the old image:\n{set}");
        let pods = self.terminal.show_pods().await?;
        let unchanged = pods.matches("nginx:1.14.2").count();
        ensure!(unchanged == 3, "an image changed:\n{pods}");
        Ok(())
    }

    async fn delete(&mut self) -> Result<()> {
        self.terminal
            .heading("7. Deleting the set, without and with its Pods")?;
        self.terminal
            .kubectl("delete mrs frontend --cascade=orphan")
            .await?;
        let orphans: Vec<_> = self.pods.iter().map(String::as_str).collect();
        self.observer.settled(0, &orphans).await?;
        self.terminal.show_pods().await?;

        self.terminal
            .say("A new set adopts them, and creates none.")?;
        self.terminal.kubectl(APPLY_SET).await?;
        self.same_pods().await?;
        for pod in &self.pods {
            self.observer
                .event("Adopted", &format!("Adopted pod: {pod}"))
                .await?;
        }
        let created = self.observer.events("SuccessfulCreate").await?;
        ensure!(created.is_empty(), "the new set has {created:?}");
        self.terminal.show_pods().await?;

        self.terminal.say(
            "A normal deletion takes the set's Pods along, but not one that it has released.",
        )?;
        let pod = self.take_one_out().await?;
        self.terminal.kubectl("delete mrs frontend").await?;
        self.observer.settled(0, &[&pod]).await?;
        self.terminal.show_pods().await?;
        self.terminal
            .kubectl(&format!("delete pod {pod}"))
            .await
            .map(drop)
    }

    async fn pods_first(&mut self) -> Result<()> {
        self.terminal
            .heading("8. Pods that were there first count towards the replicas")?;
        self.terminal.kubectl(APPLY_PODS).await?;
        self.observer.settled(0, &BARE_PODS).await?;
        self.terminal.kubectl(APPLY_SET).await?;
        let pods = self.observer.settled(3, &[]).await?;
        let adopted = BARE_PODS.iter().all(|pod| pods.contains(*pod));
        ensure!(adopted, "the set has {pods:?}, not pod1 and pod2");
        self.observer
            .event("SuccessfulCreate", "Created pod: ")
            .await?;
        let created = self.observer.events("SuccessfulCreate").await?;
        ensure!(created.len() == 1, "the set has {created:?}");
        self.terminal
            .say("The set adopted both, and created only one.")?;
        self.terminal.show_pods().await.map(drop)
    }

    /// Relabels a Pod, and waits until it is released and replaced.
    async fn take_one_out(&mut self) -> Result<String> {
        let pod = self.any_pod()?;
        self.terminal
            .kubectl(&format!("label pod {pod} tier=debug --overwrite"))
            .await?;
        let pods = self.observer.settled(3, &[&pod]).await?;
        let kept = pods.intersection(&self.pods).count();
        ensure!(kept == 2, "{:?} became {pods:?}", self.pods);
        self.pods = pods;
        Ok(pod)
    }

    /// Waits until one of the four Pods has gone. Returns it, and the rule that chose it.
    async fn one_goes(&mut self) -> Result<(String, String)> {
        let left = self.observer.settled(3, &[]).await?;
        ensure!(
            left.is_subset(&self.pods),
            "{:?} became {left:?}",
            self.pods
        );
        let gone = self.pods.difference(&left).next().cloned();
        let victim = gone.context("no Pod has gone")?;
        self.pods = left;
        let rule = self.deciding_rule(&victim).await?;
        Ok((victim, rule))
    }

    async fn deciding_rule(&self, pod: &str) -> Result<String> {
        let start = format!("Deleted pod: {pod} (rule: ");
        let message = self.observer.event("SuccessfulDelete", &start).await?;
        Ok(message[start.len()..].trim_end_matches(')').to_owned())
    }

    async fn same_pods(&self) -> Result<()> {
        let pods = self.observer.settled(3, &[]).await?;
        ensure!(pods == self.pods, "{:?} became {pods:?}", self.pods);
        Ok(())
    }

    fn any_pod(&self) -> Result<String> {
        self.pods.first().cloned().context("the set has no Pod")
    }
}
