requests:
  cpu: 50m
  memory: 64Mi
# Memory grows with the number of cached objects.
limits:
  memory: 512Mi
