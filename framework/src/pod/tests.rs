//! The slim view against the full type, and the replica counts.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use serde_json::{Value, json};

use super::{Phase, PodFacts, PodView, ReplicaCounts};
use crate::{Child, State, View, api::object::Decoder};

const NOON: &str = "2026-01-01T12:00:00Z";

fn facts(pod: &impl PodFacts) -> String {
    let place = (pod.node_name(), pod.phase(), pod.state());
    let restarts = (pod.restarts(), pod.sidecar_restarts());
    let ready = (pod.is_ready(), pod.ready_since());
    format!("{:?}", (place, restarts, ready, pod.deletion_cost()))
}

/// Decodes the view, and checks that the full type tells the same story.
fn view(pod: Value) -> PodView {
    let slim: PodView = serde_json::from_str(&pod.to_string()).unwrap();
    let full: Pod = serde_json::from_value(pod.clone()).unwrap();
    assert_eq!(facts(&slim), facts(&full));
    assert_eq!(slim, serde_json::from_value(pod).unwrap());
    slim
}

fn ready_at(time: impl Into<Value>) -> Value {
    json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": time.into()}]})
}

#[test]
fn view_reads_what_ranking_needs() {
    let pod = view(json!({
        "spec": {"nodeName": "n1", "containers": [], "initContainers": [
            {"name": "setup"}, {"name": "proxy", "restartPolicy": "Always"},
        ]},
        "status": {
            "phase": "Running",
            "podIP": "fd00::7",
            "conditions": [
                {"type": "ContainersReady", "status": "False"},
                {"type": "Ready", "status": "True", "lastTransitionTime": NOON},
            ],
            "containerStatuses": [{"name": "a", "restartCount": 3}, {"name": "b", "restartCount": 1}],
            "initContainerStatuses": [
                {"name": "setup", "restartCount": 9}, {"name": "proxy", "restartCount": 2},
            ],
        },
    }));
    assert_eq!((pod.node_name(), pod.phase()), (Some("n1"), Phase::Running));
    assert_eq!(pod.ready_since(), NOON.parse().ok());
    assert_eq!((pod.restarts(), pod.sidecar_restarts()), (3, 2));
    assert_eq!(pod.ip(), "fd00::7".parse().ok());
    assert!(size_of::<PodView>() < 100);
}

#[test]
fn absent_null_and_empty_fields_mean_the_same() {
    let bare = view(json!({}));
    assert_eq!((bare.node_name(), bare.is_ready()), (None, false));
    for pod in [
        json!({"metadata": {"annotations": null}, "spec": null, "status": null}),
        json!({"spec": {"nodeName": "", "initContainers": null}}),
        json!({"status": {"phase": "", "podIP": "", "conditions": null, "containerStatuses": []}}),
        json!({"status": {"phase": "Hibernating", "podIP": "not \"an\" address"}}),
    ] {
        assert!(view(pod).same_as(&bare));
    }
}

#[test]
fn deletion_cost_is_parsed_as_kubernetes_does() {
    let valid = [("7", 7), ("-008", -8), ("-2147483648", i32::MIN)];
    let zero = ["0", "+10", "008", " 5", "5 ", "", "-", "1.5", "2147483648"];
    for (text, cost) in valid.into_iter().chain(zero.map(|text| (text, 0))) {
        let annotations = json!({"controller.kubernetes.io/pod-deletion-cost": text});
        let pod = view(json!({"metadata": {"annotations": annotations}}));
        assert_eq!(pod.deletion_cost(), cost, "{text:?}");
    }
}

#[test]
fn only_finished_pods_are_inactive() {
    let states = ["Pending", "Unknown", "Running", "Succeeded", "Failed"]
        .map(|phase| view(json!({"status": {"phase": phase}})).state());
    assert_eq!(states[..3], [State::Active; 3]);
    assert_eq!(states[3..], [State::Succeeded, State::Failed]);
}

#[test]
fn readiness_and_its_time_change_the_view_but_a_first_false_condition_does_not() {
    let unready = |time| {
        let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": time});
        view(json!({"status": {"conditions": [condition]}}))
    };
    assert!(unready(NOON).same_as(&view(json!({"status": {}}))));
    // It has been ready in between, so it has not been unready for as long as it seemed.
    assert!(!unready(NOON).same_as(&unready("2020-01-01T00:00:00Z")));
    assert!(!unready(NOON).same_as(&view(json!({"status": ready_at(NOON)}))));
}

#[test]
fn conditions_of_a_running_pod_are_kept_only_while_its_result_is_awaited_and_are_no_news() {
    let running = |finalizer: &str, status: &str| {
        let conditions = json!([{"type": "DisruptionTarget", "status": status}]);
        view(json!({
            "metadata": {"finalizers": [finalizer]},
            "status": {"phase": "Running", "conditions": conditions},
        }))
    };
    let of_a_job = |status| running("myjob.apps.example.com/uncounted-result", status);
    let disrupted = of_a_job("True");
    assert_eq!(disrupted.last_condition("DisruptionTarget"), Some("True"));
    assert!(disrupted.same_as(&of_a_job("False")));
    let other = running("example.com/other", "True");
    assert_eq!(other.last_condition("DisruptionTarget"), None);
}

fn child(mut metadata: Value, status: Value) -> Child<PodView> {
    metadata["name"] = "pod".into();
    let json = json!({"metadata": metadata, "status": status}).to_string();
    let entry = Decoder::default().entry::<PodView>(&json).unwrap();
    entry.child().unwrap().clone()
}

fn count(pods: &[Child<PodView>], min_ready: i32, now: Timestamp) -> ReplicaCounts {
    let labels = BTreeMap::from([("tier".to_owned(), "web".to_owned())]);
    ReplicaCounts::of(pods, &labels, min_ready, now)
}

#[test]
fn counts_follow_the_replicaset() {
    let deleting = || json!({"deletionTimestamp": NOON});
    let pods = [
        child(json!({"labels": {"tier": "web", "more": "x"}}), json!({})),
        child(json!({"labels": {"tier": "db"}}), ready_at(Value::Null)),
        child(json!({}), ready_at("2026-01-01T11:59:00Z")),
        child(json!({}), ready_at("2026-01-01T11:59:50Z")),
        child(json!({}), ready_at("2026-01-01T11:59:20Z")),
        child(json!({}), json!({"phase": "Failed"})),
        child(deleting(), ready_at(NOON)),
        child(deleting(), json!({"phase": "Succeeded"})),
    ];
    let expected = ReplicaCounts {
        replicas: 5,
        fully_labeled: 1,
        ready: 4,
        available: 1,
        terminating: 1,
        next_available: Some(Duration::from_secs(20)),
    };
    assert_eq!(count(&pods, 60, NOON.parse().unwrap()), expected);
    let at_once = count(&pods, 0, Timestamp::UNIX_EPOCH);
    assert_eq!((at_once.available, at_once.next_available), (4, None));
}

#[test]
fn skewed_clocks_cause_no_overflow_or_hot_loop() {
    let day = Some(Duration::from_secs(86_400));
    for (since, now, available, next) in [
        ("9999-01-01T00:00:00Z", Timestamp::MIN, 0, day),
        ("0001-01-01T00:00:01Z", Timestamp::MAX, 1, None),
        ("9999-12-31T23:59:59Z", Timestamp::UNIX_EPOCH, 0, None),
    ] {
        for min_ready in [1, i32::MAX] {
            let counts = count(&[child(json!({}), ready_at(since))], min_ready, now);
            assert_eq!((counts.available, counts.next_available), (available, next));
        }
    }
}
