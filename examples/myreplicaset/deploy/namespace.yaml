apiVersion: v1
kind: Namespace
metadata:
  name: myreplicaset-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
