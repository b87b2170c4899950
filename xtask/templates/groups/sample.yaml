apiVersion: ci.example.com/v1
kind: "RunnerPool"
metadata:
  name: sample
spec:
  replicas: 3
  size: 2
  template:
    spec:
      containers:
        - { name: main, image: "nginx:1.14.2" }
