apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- crd.yaml
- rbac.yaml
- deployment.yaml
- service.yaml
# No image is published. Build ../Dockerfile, and name your copy here.
images:
- name: myreplicaset
  newName: myreplicaset
  newTag: 0.1.0
