# The Pods of pods.yaml, with a scheduling gate that keeps them Pending.
apiVersion: v1
kind: Pod
metadata:
  name: pod1
  labels:
    tier: frontend
spec:
  schedulingGates:
    - name: example.com/hold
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
  schedulingGates:
    - name: example.com/hold
  containers:
    - name: nginx
      image: nginx:1.16.1
