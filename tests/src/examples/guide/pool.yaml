apiVersion: ci.example.com/v1
kind: RunnerPool
metadata:
  name: linux
spec:
  replicas: 3
  selector:
    matchLabels: { pool: linux }
  template:
    metadata:
      labels: { pool: linux }
    spec:
      containers:
        - { name: runner, image: "nginx:1.14.2" }
