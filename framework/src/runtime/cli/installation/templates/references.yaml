# Has the FlowSchema follow the service account when an overlay changes its namespace or its name.
nameReference:
- kind: ServiceAccount
  version: v1
  fieldSpecs:
  - kind: FlowSchema
    group: flowcontrol.apiserver.k8s.io
    path: spec/rules/subjects/serviceAccount
