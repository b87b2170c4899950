# The scrape's `job` is the Service's name, which alerts.yaml selects.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: myreplicaset
  labels:
    app.kubernetes.io/name: myreplicaset
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: myreplicaset
  endpoints:
  - port: metrics
    interval: 30s
