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
