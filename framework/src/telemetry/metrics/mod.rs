//! Handles on the framework's Prometheus series, resolved once so that counting is one atomic add.
//!
//! Making a handle makes its series exist at zero, so that `rate` and `increase` see the first step.

mod children;
mod families;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus::{
    Gauge, GaugeVec, Histogram, IntCounter, IntCounterVec, IntGauge, Registry, TextEncoder,
};

pub(crate) use children::ChildMetrics;
use families::Families;

type Hook = Box<dyn Fn() + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Metrics {
    registry: Registry,
    families: Arc<Families>,
    hooks: Arc<Mutex<Vec<Hook>>>,
    per_object: bool,
}

impl Metrics {
    /// Fails if the registry already has a metric with one of the framework's names.
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            registry: registry.clone(),
            families: Arc::new(Families::register(registry)?),
            hooks: Arc::default(),
            per_object: false,
        })
    }

    /// Whether each owner gets replica series of its own.
    pub fn per_object(self, per_object: bool) -> Self {
        Self { per_object, ..self }
    }

    pub fn controller(&self, name: &str) -> ControllerMetrics {
        let all = &self.families;
        let controller = &[name];
        let queue = &[name, name];
        let result = |result| all.reconciles.with_label_values(&[name, result]);
        ControllerMetrics {
            reconcile_success: result("success"),
            reconcile_error: result("error"),
            reconcile_requeue: result("requeue"),
            reconcile_requeue_after: result("requeue_after"),
            errors: all.errors.with_label_values(controller),
            terminal_errors: all.terminal_errors.with_label_values(controller),
            panics: all.panics.with_label_values(controller),
            timeouts: all.timeouts.with_label_values(controller),
            reconcile_time: all.reconcile_time.with_label_values(controller),
            active_workers: all.active_workers.with_label_values(controller),
            max_workers: all.max_workers.with_label_values(controller),
            queue_adds: all.queue_adds.with_label_values(queue),
            queue_retries: all.queue_retries.with_label_values(queue),
            queue_duration: all.queue_duration.with_label_values(queue),
            work_duration: all.work_duration.with_label_values(queue),
            queue_depth: all.queue_depth.with_label_values(&[name, name, "0"]),
            unfinished_work: all.unfinished_work.with_label_values(queue),
            longest_running: all.longest_running.with_label_values(queue),
            name: name.into(),
            families: all.clone(),
            per_object: self.per_object,
            children: Arc::default(),
        }
    }

    pub fn cache(&self, kind: &str, view: &str) -> CacheMetrics {
        let all = &self.families;
        let labels = &[kind, view];
        CacheMetrics {
            objects: all.cache_objects.with_label_values(labels),
            owners: all.cache_owners.with_label_values(labels),
            pending_writes: all.pending_writes.with_label_values(labels),
            oldest_pending: all.oldest_pending.with_label_values(labels),
            relists: all.relists.with_label_values(labels),
            stale: all.cache_stale.clone(),
            labels: labels.map(str::to_owned),
        }
    }

    pub fn leading(&self, lease: &str) -> IntGauge {
        self.families.leading.with_label_values(&[lease])
    }

    pub fn slow_renewals(&self, lease: &str) -> IntCounter {
        self.families.slow_renewals.with_label_values(&[lease])
    }

    pub fn requests(&self, code: &str, method: &str, host: &str) -> IntCounter {
        let labels = [code, method, host];
        self.families.requests.with_label_values(&labels)
    }

    pub fn webhook(&self, path: &str) -> WebhookMetrics {
        let all = &self.families;
        for code in ["200", "500"] {
            all.webhook_requests.with_label_values(&[path, code]);
        }
        WebhookMetrics {
            in_flight: all.webhook_in_flight.with_label_values(&[path]),
            panics: all.webhook_panics.with_label_values::<&str>(&[]),
            latency: all.webhook_latency.with_label_values(&[path]),
            requests: all.webhook_requests.clone(),
            path: path.into(),
        }
    }

    pub fn certificate_expiry(&self) -> IntGauge {
        self.families
            .certificate_expiry
            .with_label_values::<&str>(&[])
    }

    pub fn objects_to_migrate(&self, crd: &str) -> IntGauge {
        self.families.objects_to_migrate.with_label_values(&[crd])
    }

    pub fn dropped_events(&self) -> IntCounter {
        self.families.dropped_events.clone()
    }

    /// Runs `hook` before each scrape, for gauges that are cheaper to read than to keep current.
    /// The hook lives as long as these metrics, so it must not hold a clone of them.
    pub fn on_scrape(&self, hook: impl Fn() + Send + Sync + 'static) {
        self.hooks.lock().push(Box::new(hook));
    }

    /// The whole registry in Prometheus' text format.
    pub fn scrape(&self) -> prometheus::Result<String> {
        self.hooks.lock().iter().for_each(|hook| hook());
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

#[derive(Clone)]
pub(crate) struct ControllerMetrics {
    pub reconcile_success: IntCounter,
    pub reconcile_error: IntCounter,
    pub reconcile_requeue: IntCounter,
    pub reconcile_requeue_after: IntCounter,
    pub errors: IntCounter,
    pub terminal_errors: IntCounter,
    pub panics: IntCounter,
    pub timeouts: IntCounter,
    pub queue_adds: IntCounter,
    pub queue_retries: IntCounter,
    pub reconcile_time: Histogram,
    pub queue_duration: Histogram,
    pub work_duration: Histogram,
    pub active_workers: IntGauge,
    pub max_workers: IntGauge,
    pub queue_depth: IntGauge,
    pub unfinished_work: Gauge,
    pub longest_running: Gauge,
    name: Arc<str>,
    families: Arc<Families>,
    per_object: bool,
    children: Arc<Mutex<HashMap<String, ChildMetrics>>>,
}

impl ControllerMetrics {
    /// Handles for the same kind share their record of each owner's replicas.
    pub fn children(&self, kind: &str) -> ChildMetrics {
        self.children
            .lock()
            .entry(kind.into())
            .or_insert_with(|| ChildMetrics::new(&self.families, &self.name, kind, self.per_object))
            .clone()
    }
}

#[derive(Clone)]
pub(crate) struct CacheMetrics {
    pub objects: IntGauge,
    pub owners: IntGauge,
    pub pending_writes: IntGauge,
    pub oldest_pending: Gauge,
    pub relists: IntCounter,
    stale: GaugeVec,
    labels: [String; 2],
}

impl CacheMetrics {
    /// The series exists only while the cache is stale, as Prometheus' own `ALERTS` does.
    pub fn set_stale(&self, age: Option<Duration>) {
        match age {
            Some(age) => self
                .stale
                .with_label_values(&self.labels)
                .set(age.as_secs_f64()),
            // This fails only if there is no series to remove.
            None => drop(self.stale.remove_label_values(&self.labels)),
        }
    }
}

pub(crate) struct WebhookMetrics {
    pub in_flight: IntGauge,
    pub panics: IntCounter,
    latency: Histogram,
    requests: IntCounterVec,
    path: String,
}

impl WebhookMetrics {
    pub fn answered(&self, code: &str, time: Duration) {
        self.requests.with_label_values(&[&self.path, code]).inc();
        self.latency.observe(time.as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metrics() -> Metrics {
        Metrics::new(&Registry::new()).unwrap()
    }

    #[track_caller]
    fn assert_line(metrics: &Metrics, line: &str) {
        let text = metrics.scrape().unwrap();
        assert!(text.lines().any(|l| l == line), "no {line} in\n{text}");
    }

    #[test]
    fn series_exist_from_zero() {
        let metrics = metrics();
        metrics.controller("c").children("Pod").deleted("requested");
        for line in [
            r#"controller_runtime_reconcile_total{controller="c",result="requeue_after"} 0"#,
            r#"workqueue_depth{controller="c",name="c",priority="0"} 0"#,
            r#"workload_children_deleted_total{controller="c",kind="Pod",rule="requested"} 0"#,
            "workload_events_dropped_total 0",
        ] {
            assert_line(&metrics, line);
        }
    }

    #[test]
    fn replica_sums_follow_each_owners_latest_counts() {
        let metrics = metrics();
        let controller = metrics.controller("c");
        let a = ("ns".into(), "a".into());
        let b = ("ns".into(), "b".into());
        controller.children("Pod").replicas(&a, 5, 1, 0);
        controller.children("Pod").replicas(&b, 3, 3, 3);
        controller.children("Pod").replicas(&a, 4, 2, 1);
        let desired = r#"workload_replicas_desired{controller="c",kind="Pod"}"#;
        assert_line(&metrics, &format!("{desired} 7"));
        controller.children("Pod").forget(&b);
        assert_line(&metrics, &format!("{desired} 4"));
        assert!(!metrics.scrape().unwrap().contains("owner_name"));
    }

    #[test]
    fn per_object_series_go_with_their_object() {
        let metrics = metrics().per_object(true);
        let pods = metrics.controller("c").children("Pod");
        pods.replicas(&("ns".into(), "a".into()), 3, 2, 1);
        assert_line(
            &metrics,
            r#"workload_object_replicas_ready{controller="c",kind="Pod",owner_name="a",owner_namespace="ns"} 1"#,
        );
        pods.forget(&("ns".into(), "a".into()));
        assert!(!metrics.scrape().unwrap().contains("owner_name"));
    }

    #[test]
    fn hooks_run_before_a_scrape() {
        let metrics = metrics();
        let cache = metrics.cache("Pod", "a\"b");
        metrics.on_scrape(move || cache.objects.set(7));
        let line = r#"workload_cache_objects{kind="Pod",view="a\"b"} 7"#;
        assert_line(&metrics, line);
    }
}
