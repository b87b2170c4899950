apiVersion: v1
kind: Service
metadata:
  name: myreplicaset
  namespace: myreplicaset-system
  labels:
    app.kubernetes.io/name: myreplicaset
spec:
  selector:
    app.kubernetes.io/name: myreplicaset
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics
