apiVersion: serving.example.com/v1
kind: ModelServer
metadata:
  name: llama
spec:
  replicas: 2
  size: 3
  leaderTemplate:
    spec:
      containers:
        - name: leader
          image: nginx:1.16.1
  template:
    spec:
      containers:
        - name: worker
          image: nginx:1.14.2
