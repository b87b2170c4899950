//! Every metric that the framework exports: name, help, labels and buckets.
//!
//! Those not named `workload_*` are controller-runtime's, so that its dashboards and alerts work.
//! No label is called `job`, `namespace`, `pod` or `instance`: a scrape sets those.

use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    Result, core::Collector, exponential_buckets,
};

const RECONCILE_BUCKETS: [f64; 40] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9,
    1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0,
    25.0, 30.0, 40.0, 50.0, 60.0,
];
const RANKER_BUCKETS: [f64; 10] = [0.0001, 0.001, 0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

const CONTROLLER: &[&str] = &["controller"];
const QUEUE: &[&str] = &["name", "controller"];
const CHILDREN: &[&str] = &["controller", "kind"];
const OBJECT: &[&str] = &["controller", "kind", "owner_namespace", "owner_name"];
const CACHE: &[&str] = &["kind", "view"];

pub(super) struct Families {
    pub reconciles: IntCounterVec,
    pub errors: IntCounterVec,
    pub terminal_errors: IntCounterVec,
    pub panics: IntCounterVec,
    pub timeouts: IntCounterVec,
    pub reconcile_time: HistogramVec,
    pub active_workers: IntGaugeVec,
    pub max_workers: IntGaugeVec,

    pub queue_depth: IntGaugeVec,
    pub queue_adds: IntCounterVec,
    pub queue_retries: IntCounterVec,
    pub queue_duration: HistogramVec,
    pub work_duration: HistogramVec,
    pub unfinished_work: GaugeVec,
    pub longest_running: GaugeVec,

    pub leading: IntGaugeVec,
    pub slow_renewals: IntCounterVec,
    pub requests: IntCounterVec,

    pub webhook_requests: IntCounterVec,
    pub webhook_latency: HistogramVec,
    pub webhook_in_flight: IntGaugeVec,
    pub webhook_panics: IntCounterVec,
    pub certificate_expiry: IntGaugeVec,
    pub objects_to_migrate: IntGaugeVec,

    pub created: IntCounterVec,
    pub deleted: IntCounterVec,
    pub evictions: IntCounterVec,
    pub adopted: IntCounterVec,
    pub released: IntCounterVec,
    pub ranker_failures: IntCounterVec,
    pub ranker_time: HistogramVec,
    /// Desired, current and ready.
    pub replicas: [IntGaugeVec; 3],
    pub object_replicas: [IntGaugeVec; 3],

    pub cache_objects: IntGaugeVec,
    pub cache_owners: IntGaugeVec,
    pub pending_writes: IntGaugeVec,
    pub oldest_pending: GaugeVec,
    pub cache_stale: GaugeVec,
    pub relists: IntCounterVec,
    pub dropped_events: IntCounter,
}

impl Families {
    #[rustfmt::skip]
    pub fn register(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, labels: &[&str], help: &str| add(registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name: &str, labels: &[&str], help: &str| add(registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let seconds = |name: &str, labels: &[&str], help: &str| add(registry, GaugeVec::new(Opts::new(name, help), labels));
        let histogram = |name: &str, labels: &[&str], buckets: &[f64], help: &str| {
            add(registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.to_vec()), labels))
        };
        let queue_buckets = exponential_buckets(1e-8, 10.0, 12)?;

        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;

        Ok(Self {
            reconciles: counter("controller_runtime_reconcile_total", &["controller", "result"], "Reconciles, by result.")?,
            errors: counter("controller_runtime_reconcile_errors_total", CONTROLLER, "Reconciles that failed.")?,
            terminal_errors: counter("controller_runtime_terminal_reconcile_errors_total", CONTROLLER, "Reconciles that failed and are not retried.")?,
            panics: counter("controller_runtime_reconcile_panics_total", CONTROLLER, "Reconciles that panicked.")?,
            timeouts: counter("controller_runtime_reconcile_timeouts_total", CONTROLLER, "Reconciles cut off at their time limit.")?,
            reconcile_time: histogram("controller_runtime_reconcile_time_seconds", CONTROLLER, &RECONCILE_BUCKETS, "Time that a reconcile takes.")?,
            active_workers: gauge("controller_runtime_active_workers", CONTROLLER, "Reconciles running now.")?,
            max_workers: gauge("controller_runtime_max_concurrent_reconciles", CONTROLLER, "Reconciles that may run at once.")?,

            queue_depth: gauge("workqueue_depth", &["name", "controller", "priority"], "Objects waiting for a worker.")?,
            queue_adds: counter("workqueue_adds_total", QUEUE, "Objects put in the queue.")?,
            queue_retries: counter("workqueue_retries_total", QUEUE, "Objects queued for another try.")?,
            queue_duration: histogram("workqueue_queue_duration_seconds", QUEUE, &queue_buckets, "Time that an object waits for a worker.")?,
            work_duration: histogram("workqueue_work_duration_seconds", QUEUE, &queue_buckets, "Time that a worker spends on an object.")?,
            unfinished_work: seconds("workqueue_unfinished_work_seconds", QUEUE, "Summed age of the reconciles running now.")?,
            longest_running: seconds("workqueue_longest_running_processor_seconds", QUEUE, "Age of the oldest reconcile running now.")?,

            leading: gauge("leader_election_master_status", &["name"], "1 while this process holds the named Lease, else 0.")?,
            slow_renewals: counter("leader_election_slowpath_total", &["name"], "Renewals that had to read the Lease first.")?,
            requests: counter("rest_client_requests_total", &["code", "method", "host"], "Requests sent to the API server.")?,

            webhook_requests: counter("controller_runtime_webhook_requests_total", &["webhook", "code"], "Requests to a webhook, by HTTP status.")?,
            webhook_latency: histogram("controller_runtime_webhook_latency_seconds", &["webhook"], prometheus::DEFAULT_BUCKETS, "Time that a webhook takes.")?,
            webhook_in_flight: gauge("controller_runtime_webhook_requests_in_flight", &["webhook"], "Requests that a webhook is answering now.")?,
            webhook_panics: counter("controller_runtime_webhook_panics_total", &[], "Requests in which a webhook panicked.")?,
            certificate_expiry: gauge("workload_certificate_expiry_timestamp_seconds", &[], "When the served certificate expires.")?,
            objects_to_migrate: gauge("workload_objects_to_migrate", &["crd"], "Objects that are yet to be rewritten in the stored version.")?,

            created: counter("workload_children_created_total", CHILDREN, "Children created.")?,
            deleted: counter("workload_children_deleted_total", &["controller", "kind", "rule"], "Children deleted, by the rule that chose them.")?,
            evictions: counter("workload_evictions_total", &["controller", "result"], "Evictions, by whether a disruption budget blocked them.")?,
            adopted: counter("workload_children_adopted_total", CHILDREN, "Orphans adopted.")?,
            released: counter("workload_children_released_total", CHILDREN, "Children released.")?,
            ranker_failures: counter("workload_ranker_failures_total", CHILDREN, "Rankings that failed, timed out or gave a wrong answer.")?,
            ranker_time: histogram("workload_ranker_duration_seconds", CHILDREN, &RANKER_BUCKETS, "Time taken to choose victims.")?,
            replicas: [
                gauge("workload_replicas_desired", CHILDREN, "Children wanted, over all owners.")?,
                gauge("workload_replicas_current", CHILDREN, "Active children, over all owners.")?,
                gauge("workload_replicas_ready", CHILDREN, "Ready children, over all owners.")?,
            ],
            object_replicas: [
                gauge("workload_object_replicas_desired", OBJECT, "Children that one owner wants.")?,
                gauge("workload_object_replicas_current", OBJECT, "Active children of one owner.")?,
                gauge("workload_object_replicas_ready", OBJECT, "Ready children of one owner.")?,
            ],

            cache_objects: gauge("workload_cache_objects", CACHE, "Objects in the cache.")?,
            cache_owners: gauge("workload_cache_owners", CACHE, "Owners that the cache keeps state for.")?,
            pending_writes: gauge("workload_pending_writes", CACHE, "Writes that the cache has not seen yet.")?,
            oldest_pending: seconds("workload_oldest_pending_write_seconds", CACHE, "Age of the oldest write that the cache has not seen yet.")?,
            cache_stale: seconds("workload_cache_stale_seconds", CACHE, "How long the cache has been without a working watch.")?,
            relists: counter("workload_cache_relists_total", CACHE, "Lists after the first.")?,
            dropped_events: add(registry, IntCounter::new("workload_events_dropped_total", "Kubernetes events that were not recorded."))?,
        })
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
