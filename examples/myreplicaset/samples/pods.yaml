# Two Pods without an owner, whose label matches the selector in frontend.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: pod1
  labels:
    tier: frontend
spec:
  containers:
    - name: nginx
      image: nginx:1.16.1
---
apiVersion: v1
kind: Pod
metadata:
  name: pod2
  labels:
    tier: frontend
spec:
  containers:
    - name: nginx
      image: nginx:1.16.1
