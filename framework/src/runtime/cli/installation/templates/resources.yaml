requests:
  cpu: 50m
  memory: 64Mi
# MyReplicaSet needs about 25 MiB for 10,000 Pods, and under 128 MiB for 150,000.
# A controller that caches whole objects needs more.
limits:
  memory: 512Mi
