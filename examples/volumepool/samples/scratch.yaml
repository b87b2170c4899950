apiVersion: apps.example.com/v1
kind: VolumePool
metadata:
  name: scratch
spec:
  replicas: 3
  selector:
    matchLabels:
      pool: scratch
  template:
    metadata:
      labels:
        pool: scratch
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests:
          storage: 1Gi
