apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: "@NAME@"
  namespace: "@NAMESPACE@"
  labels:
    app.kubernetes.io/name: "@NAME@"
spec:@ALERTS@
