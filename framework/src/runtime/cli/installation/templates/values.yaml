image: @IMAGE@
replicas: @REPLICAS@
# The roles were made for the namespaces and the Lease that these name.
args: @ARGUMENTS@
resources:@RESOURCES@
# A ServiceMonitor, alerts and a dashboard. They need the Prometheus Operator's CRDs.
monitoring: @MONITORING@
# Whether this release installs and upgrades the CRDs. Only one release in a cluster can. None deletes them.
crds: true
