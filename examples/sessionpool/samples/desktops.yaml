apiVersion: apps.example.com/v1
kind: SessionPool
metadata:
  name: desktops
spec:
  replicas: 3
  port: 8080
  selector:
    matchLabels:
      app: desktop
  template:
    metadata:
      labels:
        app: desktop
    spec:
      containers:
        - name: desktop
          # Your own image, which serves GET /sessions and POST /drain.
          image: example.com/desktop:1
          ports:
            - containerPort: 8080
