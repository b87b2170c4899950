apiVersion: ci.example.com/v1
kind: "RunnerPool"
metadata:
  name: sample
spec:
  completions: 5
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - { name: main, image: "busybox:1.36", command: [sh, -c, "echo shard $JOB_COMPLETION_INDEX"] }
