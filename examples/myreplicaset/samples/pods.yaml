# Two Pods without an owner, whose label matches the selector in frontend.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: pod1
  labels:
    tier: frontend
spec:
  containers:
    - name: httpd
      image: httpd:2.4
---
apiVersion: v1
kind: Pod
metadata:
  name: pod2
  labels:
    tier: frontend
spec:
  containers:
    - name: httpd
      image: httpd:2.4
