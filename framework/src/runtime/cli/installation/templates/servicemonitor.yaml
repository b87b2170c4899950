# The scrape's `job` is the Service's name, which the alerts select.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: "@NAME@"
  namespace: "@NAMESPACE@"
  labels:
    app.kubernetes.io/name: "@NAME@"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "@NAME@"
  endpoints:
  - port: metrics
    interval: 30s@SECURE_SCRAPE@
