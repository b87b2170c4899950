//! Connects to the cluster, and carries out one verb.

use std::{sync::Arc, time::Duration};

use kube::{Client, Config};

use super::{history, kinds, status, steering, workload::Workload};
use crate::{
    BoxError,
    client::{Clients, Endpoint, Fence, Settings},
    runtime::{
        Manager, Options,
        cli::{
            flags::{Rollout, Verb},
            kubeconfig,
        },
    },
    telemetry::Metrics,
};

/// How long a command that changes something waits for the controller.
const PATIENCE: Duration = Duration::from_secs(30);

pub(in crate::runtime::cli) async fn execute(
    manager: Manager,
    flags: Rollout,
) -> Result<(), BoxError> {
    let (kind, name) = kinds::find(&manager.crds(), flags.verb.object())?;
    let config = kubeconfig::load(flags.kubeconfig.as_deref(), flags.context.as_deref()).await?;
    let namespace = flags
        .namespace
        .filter(|name| !name.is_empty())
        .unwrap_or(config.default_namespace.clone());
    let workload = Workload::new(connect(manager, config).await?, kind, &namespace, name)?;
    let limit =
        |default| Some(flags.timeout.unwrap_or(default)).filter(|time: &Duration| !time.is_zero());
    match flags.verb {
        Verb::Status { watch, .. } => status::follow(&workload, watch, limit(Duration::ZERO)).await,
        Verb::History { revision, .. } => {
            history::show(&workload, revision.filter(|number| *number > 0)).await
        }
        Verb::Undo { to_revision, .. } => {
            steering::undo(
                &workload,
                to_revision.filter(|number| *number > 0),
                limit(PATIENCE),
            )
            .await
        }
        Verb::Restart(_) => steering::restart(&workload, limit(PATIENCE)).await,
        Verb::Pause(_) => steering::pause(&workload, true, limit(PATIENCE)).await,
        Verb::Resume(_) => steering::pause(&workload, false, limit(PATIENCE)).await,
        Verb::Promote { full, .. } => steering::promote(&workload, full, limit(PATIENCE)).await,
    }
}

async fn connect(manager: Manager, config: Config) -> Result<Client, BoxError> {
    let Options {
        request_timeout,
        burst,
        ..
    } = Options::default();
    let settings = Settings {
        // This is the field manager too, so a spec's `paused` does not seem to be the controller's.
        name: format!("{}-rollout", manager.name),
        qps: 0.0,
        burst,
        request_timeout,
        lease_timeout: request_timeout,
        fence: Arc::new(Fence::new(false, request_timeout, Duration::ZERO)),
        metrics: Metrics::new(&manager.registry)?,
        layers: manager.layers,
    };
    Ok(Clients::new(Endpoint::Cluster(Box::new(config)), settings)
        .await?
        .work)
}
