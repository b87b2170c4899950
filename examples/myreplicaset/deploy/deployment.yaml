apiVersion: apps/v1
kind: Deployment
metadata:
  name: myreplicaset
  namespace: myreplicaset-system
  labels:
    app.kubernetes.io/name: myreplicaset
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: myreplicaset
  template:
    metadata:
      labels:
        app.kubernetes.io/name: myreplicaset
    spec:
      serviceAccountName: myreplicaset
      # Longer than --shutdown-timeout (25 s) and the last export of traces (3 s).
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: myreplicaset
      containers:
      - name: controller
        image: myreplicaset
        args:
        - run
        - --leader-elect
        - --log-format=json
        ports:
        - name: metrics
          containerPort: 8080
        - name: probes
          containerPort: 8081
        livenessProbe:
          httpGet:
            path: /healthz
            port: probes
          periodSeconds: 20
          timeoutSeconds: 5
        readinessProbe:
          httpGet:
            path: /readyz
            port: probes
          periodSeconds: 5
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 50m
            memory: 64Mi
          # Memory grows with the number of Pods in the cluster.
          limits:
            memory: 512Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
