apiVersion: apps.example.com/v1
kind: MyReplicaSet
metadata:
  name: frontend
spec:
  replicas: 3
  selector:
    matchLabels:
      tier: frontend
  template:
    metadata:
      labels:
        tier: frontend
      annotations:
        # Without this, Cluster Autoscaler by default keeps every node that runs one of these Pods.
        cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
    spec:
      containers:
        - name: nginx
          image: nginx:1.14.2
