apiVersion: v1
kind: ConfigMap
metadata:
  name: "@NAME@-dashboard"
  namespace: "@NAMESPACE@"
  labels:
    # Grafana's dashboard sidecar loads ConfigMaps that have this label.
    grafana_dashboard: "1"
data:
  "@NAME@.json": |@DASHBOARD@
