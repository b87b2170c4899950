# Optional. Needs the Prometheus Operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: myreplicaset-system
resources:
- servicemonitor.yaml
# Grafana's dashboard sidecar loads ConfigMaps that have this label.
configMapGenerator:
- name: myreplicaset-dashboard
  files:
  - myreplicaset.json=dashboard.json
  options:
    disableNameSuffixHash: true
    labels:
      grafana_dashboard: "1"
