apiVersion: ci.example.com/v1
kind: "RunnerPool"
metadata:
  name: sample
spec:
  replicas: 3
  selector:
    matchLabels: { app: sample }
  template:
    metadata:
      labels: { app: sample }
    spec:
      containers:
        - { name: main, image: "nginx:1.14.2" }
