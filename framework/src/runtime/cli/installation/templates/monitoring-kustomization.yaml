# Optional. Needs the Prometheus Operator's CRDs. Without the operator, give Prometheus alerts.yaml as a rule file.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: "@NAMESPACE@"
resources:
- servicemonitor.yaml
- prometheusrule.yaml
# Grafana's dashboard sidecar loads ConfigMaps that have this label.
configMapGenerator:
- name: "@NAME@-dashboard"
  files:
  - "@NAME@.json=dashboard.json"
  options:
    disableNameSuffixHash: true
    labels:
      grafana_dashboard: "1"
