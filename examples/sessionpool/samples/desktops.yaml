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
        # The program's webhook marks such a Pod as unsafe for Cluster Autoscaler to evict.
        apps.example.com/holds-sessions: "true"
    spec:
      # The scheduler's default spreading does not know a custom resource's Pods as one group.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: desktop
      containers:
        - name: desktop
          # Your own image, which serves GET /sessions and POST /drain.
          image: example.com/desktop:1
          ports:
            - containerPort: 8080
