apiVersion: apps.example.com/v1
kind: MyJob
metadata:
  name: shards
spec:
  completionMode: Indexed
  completions: 5
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox:1.36
        command: [sh, -c, "echo working on shard $JOB_COMPLETION_INDEX"]
