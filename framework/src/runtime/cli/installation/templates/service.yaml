apiVersion: v1
kind: Service
metadata:
  name: "@NAME@"
  namespace: "@NAMESPACE@"
  labels:
    app.kubernetes.io/name: "@NAME@"
spec:
  selector:
    app.kubernetes.io/name: "@NAME@"
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics
  # It is here even without webhooks, so that the old replicas stay reachable in an upgrade that removes them.
  - name: webhooks
    port: 9443
    targetPort: webhooks
