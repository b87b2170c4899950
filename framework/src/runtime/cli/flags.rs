//! The subcommands and their flags. Those that kube-controller-manager has keep its names.

use std::{path::PathBuf, time::Duration};

use clap::{ArgAction, Args, Subcommand};
use k8s_openapi::jiff::SignedDuration;

use crate::{
    LogFormat, Options, Selector,
    api::object::{check_dns_label, check_dns_subdomain},
    runtime::manager::Manager,
};

/// Where the manifests mount `--cert-secret`.
pub(super) const CERT_DIR: &str = "/etc/serving-certificate";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Print the CustomResourceDefinitions
    Crd(Place),
    /// Print a ServiceAccount, with the roles, bindings and FlowSchema that `run` needs
    Rbac(Rbac),
    /// Print the installation but for the CRDs, or write it as a kustomize folder or a Helm chart
    Manifests(Box<Manifests>),
    /// Run the controller
    Run(Box<Run>),
    /// Follow and steer the rollout of one object
    Rollout(Box<Rollout>),
}

#[derive(Debug, Args)]
pub(super) struct ScopeFlags {
    /// Watch only this namespace [default: all]
    #[arg(long, short)]
    namespace: Vec<String>,
    /// Watch only these namespaces, separated by commas
    #[arg(long, value_name = "NAMESPACES", conflicts_with = "namespace")]
    watch_namespaces: Option<String>,
    /// Reconcile only the owners whose labels match, under a Lease for that selector
    #[arg(long, value_name = "SELECTOR", value_parser = some_owners)]
    owner_selector: Option<Selector>,
    /// Name of the Lease [default: the program's]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,
}

#[derive(Debug, Args)]
pub(super) struct Place {
    /// Namespace that the controller runs in [default: the watched one, else NAME-system, or `default` for `rbac`]
    #[arg(long, value_name = "NAMESPACE")]
    pub install_namespace: Option<String>,
    #[command(flatten)]
    pub scope: ScopeFlags,
}

#[derive(Debug, Args)]
pub(super) struct Rbac {
    #[command(flatten)]
    pub place: Place,
    /// Put the metrics behind TLS and a token [default: true, unless that alone would need a ClusterRole]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    metrics_secure: Option<bool>,
    /// Serve the certificate in this Secret, such as cert-manager's, in place of the program's own
    #[arg(long, value_name = "NAME")]
    pub cert_secret: Option<String>,
}

#[derive(Debug, Args)]
pub(super) struct Manifests {
    /// Container image whose entry point is this program
    #[arg(long)]
    pub image: String,
    #[command(flatten)]
    pub rbac: Rbac,
    /// Add a ServiceMonitor, alerts and a Grafana dashboard, which need the Prometheus Operator
    #[arg(long)]
    pub monitoring: bool,
    /// Write a kustomize folder, and print nothing
    #[arg(long, value_name = "FOLDER")]
    pub kustomize: Option<PathBuf>,
    /// Write a Helm chart, which runs the controller in the release's namespace, and print nothing
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["kustomize", "install_namespace"])]
    pub helm: Option<PathBuf>,
    /// Further flags for `run`, such as --workers=16 or the program's own
    #[arg(last = true, value_name = "FLAGS")]
    pub run_flags: Vec<String>,
}

// The last of a repeated flag wins, so that a kustomize patch can append to a container's `args`.
#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub(super) struct Run {
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the Pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Kubeconfig context [default: the current one]
    #[arg(long)]
    pub context: Option<String>,
    /// Owners that each controller reconciles at once
    #[arg(long, default_value_t = Options::default().workers)]
    workers: usize,
    /// Requests per second to the API server; 0 or less lifts the limit
    #[arg(long, value_name = "QPS", default_value_t = Options::default().qps, allow_negative_numbers = true)]
    kube_api_qps: f64,
    /// Requests that may be sent at once after a lull
    #[arg(long, value_name = "COUNT", default_value_t = Options::default().burst)]
    kube_api_burst: u32,
    /// Address of /metrics; 0 turns it off
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    metrics_bind_address: String,
    /// Address of /healthz and /readyz; 0 turns them off
    #[arg(long, value_name = "ADDRESS", default_value = ":8081")]
    health_probe_bind_address: String,
    /// Serve /metrics over TLS, to accounts that may `get` that URL
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value_t, default_missing_value = "true")]
    metrics_secure: bool,
    /// Address of the webhooks; 0 turns them off [default: that of --webhook-url, else off]
    #[arg(long, value_name = "ADDRESS")]
    webhook_bind_address: Option<String>,
    /// Outside a cluster, where its API server reaches the webhooks, such as https://192.168.1.5:9443
    #[arg(long, value_name = "URL")]
    webhook_url: Option<String>,
    /// Folder with a tls.crt, a tls.key and perhaps a ca.crt [default: the program makes its own]
    #[arg(long, value_name = "FOLDER")]
    cert_dir: Option<PathBuf>,
    /// Export replica counts for each owner
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value_t, default_missing_value = "true")]
    per_object_metrics: bool,
    /// Format of the logs; RUST_LOG sets their level
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    /// Time that the API server has to answer; lists get four times as long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    request_timeout: Duration,
    /// Time that one reconcile may take
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    reconcile_timeout: Duration,
    /// Time that shutdown may take
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = duration)]
    shutdown_timeout: Duration,
    #[command(flatten)]
    pub scope: ScopeFlags,
    /// Work only while holding a Lease, so that several replicas can run
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, default_value_t = true, default_missing_value = "true")]
    leader_elect: bool,
    /// Namespace of the Lease [default: the watched one, else the Pod's or the context's]
    #[arg(long, value_name = "NAMESPACE")]
    leader_elect_resource_namespace: Option<String>,
    /// Time that a standby waits after the last renewal it saw; longer while writes are slow
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = duration)]
    leader_elect_lease_duration: Duration,
    /// Time that a leader goes on without a renewal
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    leader_elect_renew_deadline: Duration,
    /// Pause between tries to take or renew the Lease
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    leader_elect_retry_period: Duration,
}

#[derive(Debug, Args)]
pub(super) struct Rollout {
    #[command(subcommand)]
    pub verb: Verb,
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the Pod's service account]
    #[arg(long, value_name = "FILE", global = true)]
    pub kubeconfig: Option<PathBuf>,
    /// Kubeconfig context [default: the current one]
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// Namespace of the object [default: the context's]
    #[arg(long, short, global = true)]
    pub namespace: Option<String>,
    /// How long to wait for the controller; 0 is for ever [default: 0 for `status`, else 30s]
    #[arg(long, value_name = "TIME", global = true, value_parser = duration_or_zero)]
    pub timeout: Option<Duration>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Verb {
    /// Show the progress until the rollout is complete, and exit with 1 if it fails
    Status {
        #[command(flatten)]
        object: Object,
        /// With false, show the progress once
        #[arg(long, short, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = true, default_missing_value = "true")]
        watch: bool,
    },
    /// List the revisions, and what has changed with each
    History {
        #[command(flatten)]
        object: Object,
        /// Print the template of the revision with this number
        #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(i64).range(0..))]
        revision: Option<i64>,
    },
    /// Go back to an earlier revision, until the template is changed again
    Undo {
        #[command(flatten)]
        object: Object,
        /// Its number [default: the last that was rolled out]
        #[arg(long, value_name = "NUMBER", value_parser = clap::value_parser!(i64).range(0..))]
        to_revision: Option<i64>,
    },
    /// Replace all replicas by new ones of the same template
    Restart(Object),
    /// Replace no further replica
    Pause(Object),
    /// Go on after a pause
    Resume(Object),
    /// End the present step, or try again a revision that has been rolled back or undone
    Promote {
        #[command(flatten)]
        object: Object,
        /// Skip all the steps that are left
        #[arg(long)]
        full: bool,
    },
}

#[derive(Debug, Args)]
pub(super) struct Object {
    /// The object, where KIND may be a short name
    #[arg(value_name = "KIND/NAME")]
    pub kind: String,
    /// Its name, if the first argument is only a kind
    pub name: Option<String>,
}

impl Verb {
    pub fn object(&self) -> &Object {
        match self {
            Self::Status { object, .. }
            | Self::History { object, .. }
            | Self::Undo { object, .. }
            | Self::Promote { object, .. }
            | Self::Restart(object)
            | Self::Pause(object)
            | Self::Resume(object) => object,
        }
    }
}

impl ScopeFlags {
    /// The last `--namespace` wins, which is rarely what someone who gives several expects.
    pub fn repeated_namespace(&self) -> Option<&'static str> {
        let advice =
            "--namespace takes one namespace; to watch several, use --watch-namespaces=A,B";
        (self.namespace.len() > 1).then_some(advice)
    }

    /// For a command that generates manifests, where a doubtful flag is an error.
    pub fn checked_options(&self, manager: &str) -> Result<Options, String> {
        if let Some(advice) = self.repeated_namespace() {
            return Err(advice.into());
        }
        let options = self.options();
        options.check(manager).map(|()| options)
    }

    /// These flags again, for `run`.
    pub fn as_arguments(&self) -> Vec<String> {
        let flags = [
            ("namespace", self.namespace.last().cloned()),
            ("watch-namespaces", self.watch_namespaces.clone()),
            (
                "owner-selector",
                self.owner_selector.as_ref().map(Selector::to_string),
            ),
            (
                "leader-elect-resource-name",
                self.leader_elect_resource_name.clone(),
            ),
        ];
        let given = flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        given.collect()
    }

    pub fn options(&self) -> Options {
        let watching = match (&self.watch_namespaces, self.namespace.last()) {
            (Some(list), _) => Options::default().namespaces(list.split(',').map(str::trim)),
            (None, Some(namespace)) => Options::default().namespace(namespace),
            (None, None) => Options::default(),
        };
        watching
            .owner_selector(
                self.owner_selector
                    .clone()
                    .unwrap_or_else(Selector::everything),
            )
            .lease_name(self.leader_elect_resource_name.clone().unwrap_or_default())
    }
}

impl Place {
    /// `default` stands in if neither the flag nor the scope names one.
    pub fn namespace(&self, options: &Options, default: &str) -> Result<String, String> {
        let namespace = self
            .install_namespace
            .as_ref()
            .or(options.scope.home.as_ref())
            .map_or(default, String::as_str);
        check_dns_label("install namespace", namespace).map(|()| namespace.to_owned())
    }
}

impl Rbac {
    /// What the installed program will run with.
    pub fn options(&self, manager: &Manager) -> Result<Options, String> {
        let mut options = self.place.scope.checked_options(&manager.name)?;
        if let Some(name) = &self.cert_secret {
            check_dns_subdomain("name of the Secret", name)?;
            options = options.cert_dir(CERT_DIR);
        }
        let has_cluster_role = || {
            options.scope.watched().is_empty()
                || manager
                    .all_permissions("default", &options)
                    .iter()
                    .any(|permission| permission.cluster_scoped)
        };
        let is_secure = self.metrics_secure.unwrap_or_else(has_cluster_role);
        Ok(options.metrics_secure(is_secure))
    }
}

impl Run {
    pub fn options(self) -> Options {
        self.scope
            .options()
            .workers(self.workers)
            .kube_api_qps(self.kube_api_qps)
            .kube_api_burst(self.kube_api_burst)
            .metrics_bind_address(self.metrics_bind_address)
            .health_probe_bind_address(self.health_probe_bind_address)
            .metrics_secure(self.metrics_secure)
            .webhook_bind_address(self.webhook_bind_address.unwrap_or_default())
            .webhook_url(self.webhook_url.unwrap_or_default())
            .cert_dir(self.cert_dir.unwrap_or_default())
            .per_object_metrics(self.per_object_metrics)
            .request_timeout(self.request_timeout)
            .reconcile_timeout(self.reconcile_timeout)
            .shutdown_timeout(self.shutdown_timeout)
            .leader_elect(self.leader_elect)
            .lease_namespace(self.leader_elect_resource_namespace.unwrap_or_default())
            .lease_duration(self.leader_elect_lease_duration)
            .renew_deadline(self.leader_elect_renew_deadline)
            .retry_period(self.leader_elect_retry_period)
    }
}

/// An empty value usually comes from a variable that is not set.
fn some_owners(text: &str) -> Result<Selector, String> {
    match text.parse::<Selector>() {
        Ok(selector) if selector.is_everything() => {
            Err("it is empty; to reconcile all owners, leave the flag out".into())
        }
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = text.parse::<SignedDuration>().ok();
    signed
        .and_then(|signed| signed.try_into().ok())
        .ok_or("write a time with its unit, such as 500ms, 15s or 1m30s")
}

/// kubectl takes a zero without a unit.
fn duration_or_zero(text: &str) -> Result<Duration, &'static str> {
    if text == "0" {
        Ok(Duration::ZERO)
    } else {
        duration(text)
    }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;

    fn options(flags: &str) -> Result<Options, clap::Error> {
        let command = Run::augment_args(clap::Command::new("run").no_binary_name(true));
        let matches = command.try_get_matches_from(flags.split_whitespace())?;
        Ok(Run::from_arg_matches(&matches)?.options())
    }

    #[test]
    fn defaults_are_the_librarys_with_the_servers_on() {
        let expected = Options::default()
            .metrics_bind_address(":8080")
            .health_probe_bind_address(":8081");
        let parsed = options("").unwrap();
        assert_eq!(format!("{parsed:?}"), format!("{expected:?}"));
    }

    #[test]
    fn flags_are_read_as_go_programs_write_them() {
        let parsed = options("--leader-elect --kube-api-qps -1 --request-timeout=1m30s").unwrap();
        assert!(parsed.leader_elect);
        assert_eq!((parsed.qps, parsed.request_timeout.as_secs()), (-1.0, 90));
        assert!(
            !options("--leader-elect --leader-elect=false")
                .unwrap()
                .leader_elect
        );
        let error = options("--request-timeout 5").unwrap_err();
        assert!(error.to_string().contains("with its unit"));
    }
}
