# Has the FlowSchema follow the service account when an overlay changes its namespace or its name.
nameReference:
- kind: ServiceAccount
  version: v1
  fieldSpecs:
  - kind: FlowSchema
    group: flowcontrol.apiserver.k8s.io
    path: spec/rules/subjects/serviceAccount
# Has the webhooks go on sparing the controller's own namespace.
- kind: Namespace
  version: v1
  fieldSpecs:
  - kind: MutatingWebhookConfiguration
    group: admissionregistration.k8s.io
    path: webhooks/namespaceSelector/matchExpressions/values
  - kind: ValidatingWebhookConfiguration
    group: admissionregistration.k8s.io
    path: webhooks/namespaceSelector/matchExpressions/values
