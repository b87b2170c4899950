//! A manager that runs inside the test.

use anyhow::{Context, Result};
use tokio::{sync::oneshot, task::JoinHandle};
use workload_sdk::{Manager, Options, RunError, prometheus::Registry};

/// A running manager. Dropping it stops it at once, as a crash would.
pub struct Running {
    task: JoinHandle<Result<(), RunError>>,
    stop: Option<oneshot::Sender<()>>,
    pub registry: Registry,
}

impl Running {
    pub fn start(manager: Manager, config: kube::Config, options: Options) -> Self {
        let (stop, stopped) = oneshot::channel();
        let registry = manager.registry().clone();
        let task = tokio::spawn(manager.run(config, options, async { drop(stopped.await) }));
        Self {
            task,
            stop: Some(stop),
            registry,
        }
    }

    /// Shuts down gracefully.
    pub async fn stop(mut self) -> Result<()> {
        self.stop.take();
        (&mut self.task).await?.context("the manager failed")
    }

    /// The sum of a counter's series that carry all of `labels`.
    pub fn counter(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let families = self.registry.gather();
        let family = families.iter().find(|family| family.name() == name);
        let series = family
            .unwrap_or_else(|| panic!("no metric {name}"))
            .get_metric()
            .iter();
        let series = series.filter(|series| {
            let has = |pair| {
                series
                    .get_label()
                    .iter()
                    .any(|it| (it.name(), it.value()) == pair)
            };
            labels.iter().copied().all(has)
        });
        series
            .map(|series| series.get_counter().get_value() as u64)
            .sum()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
