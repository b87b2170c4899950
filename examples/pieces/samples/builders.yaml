apiVersion: apps.example.com/v1
kind: Crew
metadata:
  name: builders
spec:
  replicas: 3
  selector:
    matchLabels:
      app: builders
  template:
    metadata:
      labels:
        app: builders
    spec:
      containers:
        - name: main
          image: nginx:1.14.2
