//! `MyJob`: Pods that run to completion, with each result counted once.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::batch::v1::{PodFailurePolicy, SuccessPolicy};
use k8s_openapi::{
    api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use workload_sdk::work::{Work, WorkStatus};
use workload_sdk::{Action, Context, Controller, Error, PodView, Selector, SelectorError};
use workload_sdk::{manifests::rules, pod, ranking};

/// The work that is to be done, and how its failures are handled.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "apps.example.com", version = "v1", kind = "MyJob")]
#[kube(namespaced, status = "WorkStatus")]
#[kube(doc = "MyJob runs Pods until enough of them have succeeded.")]
#[kube(
    printcolumn = r#"{"name":"Active", "type":"integer", "jsonPath":".status.active"}"#,
    printcolumn = r#"{"name":"Succeeded", "type":"integer", "jsonPath":".status.succeeded"}"#,
    printcolumn = r#"{"name":"Failed", "type":"integer", "jsonPath":".status.failed"}"#,
    printcolumn = r#"{"name":"Age", "type":"date", "jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(transform = rules::work)]
#[schemars(transform = rules::selector_and_template("selector", "template"))]
#[schemars(transform = rules::immutable("manualSelector"), transform = rules::immutable("managedBy"))]
#[schemars(transform = rules::require(
    "selector",
    "has(self.selector) == self.manualSelector",
    "must be given exactly if manualSelector is true"
))]
#[schemars(transform = rules::name(
    "self.spec.completionMode == 'Indexed' ? self.metadata.name.matches('^[-a-z0-9]+$') \
     && size(self.metadata.name) <= 62 - [0, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000]\
     .filter(it, it < self.spec.?completions.orValue(1)).size() \
     : self.spec.manualSelector || size(self.metadata.name) <= 63",
    "must fit into a label, and with its highest index into a host name: 63 characters, and then no dot"
))]
#[serde(rename_all = "camelCase")]
pub struct MyJobSpec {
    /// What Pods are made from.
    pub template: PodTemplateSpec,
    /// How many Pods must succeed. Defaults to 1. If only parallelism is given, the Pods share a queue, and one must.
    pub completions: Option<i32>,
    /// How many Pods may run at once. Defaults to 1.
    pub parallelism: Option<i32>,
    /// Whether each Pod has an index, of which each must succeed once.
    #[serde(default)]
    pub completion_mode: CompletionMode,
    /// How many failures are tried again. Defaults to 6, or to no limit if each index has one.
    pub backoff_limit: Option<i32>,
    /// How many failures of one index are tried again.
    pub backoff_limit_per_index: Option<i32>,
    /// How many indexes may fail before the rest are given up.
    pub max_failed_indexes: Option<i32>,
    /// Which failures are ignored, and which end an index or the whole job.
    pub pod_failure_policy: Option<PodFailurePolicy>,
    /// Which indexes are enough for a success.
    pub success_policy: Option<SuccessPolicy>,
    /// When a Pod that is being deleted is replaced. Defaults to Failed with a podFailurePolicy.
    pub pod_replacement_policy: Option<PodReplacementPolicy>,
    /// How many seconds after it was started or resumed the job fails.
    pub active_deadline_seconds: Option<i64>,
    /// How many seconds after its end the job is deleted, with its Pods. By default it stays.
    pub ttl_seconds_after_finished: Option<i32>,
    /// While this is set, the job has no running Pods.
    #[serde(default)]
    pub suspend: bool,
    /// Whether the selector is your own. By default the Pods are labelled and selected by the job's UID.
    #[serde(default)]
    pub manual_selector: bool,
    /// With manualSelector, which Pods belong to it.
    pub selector: Option<LabelSelector>,
    /// Another controller that runs this job, in which case this one leaves it alone.
    pub managed_by: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CompletionMode {
    #[default]
    NonIndexed,
    Indexed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PodReplacementPolicy {
    TerminatingOrFailed,
    Failed,
}

pub fn controller() -> Controller<MyJob> {
    Controller::new(reconcile)
        .claims::<PodView>(own_pods)
        .counts_results_of::<PodView>()
}

fn own_pods(job: &MyJob) -> Result<Selector, SelectorError> {
    let uid = job.uid().unwrap_or_default();
    match &job.spec.selector {
        Some(selector) => Selector::try_from(selector),
        None => Selector::equals("batch.kubernetes.io/controller-uid", &uid),
    }
}

async fn reconcile(job: Arc<MyJob>, cx: Context<MyJob>) -> Result<Action, Error> {
    let (spec, ranker) = (&job.spec, ranking::stock());
    let manager = spec.managed_by.as_deref();
    if manager.is_some_and(|name| name != "kubernetes.io/job-controller") {
        return Ok(Action::await_change());
    }
    let work = match (spec.completion_mode, spec.completions, spec.parallelism) {
        (CompletionMode::Indexed, count, _) => Work::indexed(count.unwrap_or(1)),
        (_, None, Some(_)) => Work::queue(),
        (_, count, _) => Work::count(count.unwrap_or(1)),
    };
    let policy = spec.pod_failure_policy.as_ref();
    let waits = spec.pod_replacement_policy == Some(PodReplacementPolicy::Failed);
    let template = labelled_template(&job);
    let mut pods = cx.claim::<PodView>().await?;
    let report = pods
        .run_to(work, &template, &ranker)
        .parallelism(spec.parallelism)
        .adapt(|index, pod| pod::give_index(pod, &job.name_any(), index))
        .backoff_limit(spec.backoff_limit)
        .backoff_limit_per_index(spec.backoff_limit_per_index)
        .max_failed_indexes(spec.max_failed_indexes)
        .on_failure(|pod| pod::apply_failure_policy(policy, pod))
        .success_policy(&spec.success_policy)
        .count_terminating(waits || policy.is_some())
        .active_deadline_seconds(spec.active_deadline_seconds)
        .suspended(spec.suspend)
        .await;
    cx.set_status(report.work_status()).await?;
    announce_changes(&job, report.work_status(), &cx);
    report.into_result()?;
    expire(&job, &cx).await
}

fn labelled_template(job: &MyJob) -> PodTemplateSpec {
    let mut template = job.spec.template.clone();
    let metadata = template.metadata.get_or_insert_default();
    if !job.spec.manual_selector {
        let labels = metadata.labels.get_or_insert_default();
        let uid = job.uid().unwrap_or_default();
        for prefix in ["", "batch.kubernetes.io/"] {
            labels.insert(format!("{prefix}controller-uid"), uid.clone());
            labels.insert(format!("{prefix}job-name"), job.name_any());
        }
    }
    template
}

/// Sends a Job's events.
fn announce_changes(job: &MyJob, status: &WorkStatus, cx: &Context<MyJob>) {
    let earlier = job.status.clone().unwrap_or_default().conditions;
    for condition in status.conditions.iter() {
        match (condition.type_(), condition.is_true()) {
            (type_, holds) if earlier.get(type_).map(|it| it.is_true()) == Some(holds) => {}
            ("Complete", true) => cx.event("Completed", condition.message()),
            ("Failed", true) => cx.warning(condition.reason(), condition.message()),
            ("Suspended", true) => cx.event("Suspended", condition.message()),
            ("Suspended", false) => cx.event("Resumed", condition.message()),
            _ => {}
        }
    }
}

/// Deletes the job once its time to live is over. The preconditions protect one whose time has just been extended.
async fn expire(job: &MyJob, cx: &Context<MyJob>) -> Result<Action, Error> {
    let ending = job.status.as_ref().and_then(WorkStatus::ending);
    let ended_at = ending.and_then(|ending| ending.last_transition_time());
    let Some((ended_at, seconds)) = ended_at.zip(job.spec.ttl_seconds_after_finished) else {
        return Ok(Action::await_change());
    };
    let left = i64::from(seconds) - cx.now().duration_since(ended_at).as_secs();
    if left > 0 {
        return Ok(Action::requeue(Duration::from_secs(left.unsigned_abs())));
    }
    let as_read = Preconditions {
        uid: job.uid(),
        resource_version: job.resource_version(),
    };
    let jobs = Api::<MyJob>::namespaced(cx.client(), &job.namespace().unwrap_or_default());
    let params = DeleteParams::background().preconditions(as_read);
    jobs.delete(&job.name_any(), &params).await?;
    Ok(Action::await_change())
}
