groups:
- name: "@NAME@"
  rules:
  - alert: @ALERT@ControllerDown
    expr: absent(up{job="@NAME@"} == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of the controller can be scraped.
      description: Lost Pods may not be replaced. Check the controller's Deployment.
  - alert: @ALERT@NoLeader
    expr: max by (name) (leader_election_master_status{job="@NAME@"}) == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica holds the Lease {{ $labels.name }}.
      description: Nothing is reconciled. The standbys' logs say why they cannot take it.
  - alert: @ALERT@ReconcilesFailing
    expr: |
      sum by (controller) (rate(controller_runtime_reconcile_errors_total{job="@NAME@"}[10m]))
        / sum by (controller) (rate(controller_runtime_reconcile_total{job="@NAME@"}[10m])) > 0.25
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Over a quarter of the reconciles of {{ $labels.controller }} fail.
      description: The log names the objects, and their conditions give the cause.
  - alert: @ALERT@ReconcilePanics
    expr: sum by (controller) (increase(controller_runtime_reconcile_panics_total{job="@NAME@"}[10m])) > 0
    labels: {severity: warning}
    annotations:
      summary: A reconcile of {{ $labels.controller }} panicked.
      description: This is a bug in the controller. Its log has the panic's message.
  - alert: @ALERT@QueueSlow
    expr: |
      sum by (controller) (rate(workqueue_queue_duration_seconds_sum{job="@NAME@"}[5m]))
        / sum by (controller) (rate(workqueue_queue_duration_seconds_count{job="@NAME@"}[5m])) > 30
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Objects wait over 30 s for a worker of {{ $labels.controller }}.
      description: Raise --workers or --kube-api-qps, or look for a slow API server.
  - alert: @ALERT@WritesUnconfirmed
    expr: max by (kind) (workload_oldest_pending_write_seconds{job="@NAME@"}) > 300
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A write to a {{ $labels.kind }} has not been seen on the watch for five minutes.
      description: The watch lags, or the write's outcome is unknown. Check the API server.
  - alert: @ALERT@CacheStale
    expr: max by (kind) (workload_cache_stale_seconds{job="@NAME@"}) > 15
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: The controller has no working watch of {{ $labels.kind }} objects.
      description: The leader or a standby sees changes late or not at all. Its log has the cause, such as a missing watch permission.
  - alert: @ALERT@ReplicasMissing
    expr: |
      sum by (controller, kind) (workload_replicas_current{job="@NAME@"})
        < sum by (controller, kind) (workload_replicas_desired{job="@NAME@"})
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Fewer {{ $labels.kind }} objects exist than their owners ask for.
      description: Look for a ReplicaFailure condition, such as an exceeded quota.
  - alert: @ALERT@RankerFailing
    expr: sum by (controller) (increase(workload_ranker_failures_total{job="@NAME@"}[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The ranker of {{ $labels.controller }} keeps failing.
      description: Scale-down may be held up. Look for FailedRank events.
  - alert: @ALERT@ApiErrors
    expr: |
      sum(rate(rest_client_requests_total{job="@NAME@", code=~"429|5..|<error>"}[5m]))
        / sum(rate(rest_client_requests_total{job="@NAME@"}[5m])) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Over a tenth of the controller's API requests fail or are throttled.
      description: Check the API server, its admission webhooks, and its priority and fairness settings.
