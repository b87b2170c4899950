apiVersion: apps/v1
kind: Deployment
metadata:
  name: "@NAME@"
  namespace: "@NAMESPACE@"
  labels:
    app.kubernetes.io/name: "@NAME@"
spec:
  replicas: @REPLICAS@
  selector:
    matchLabels:
      app.kubernetes.io/name: "@NAME@"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: "@NAME@"
    spec:
      serviceAccountName: "@ACCOUNT@"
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
            app.kubernetes.io/name: "@NAME@"
      containers:
      - name: controller
        image: @IMAGE@
        args: @ARGUMENTS@
        ports:
        - name: metrics
          containerPort: 8080
        - name: probes
          containerPort: 8081@WEBHOOK_PORT@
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
        resources:@RESOURCES@
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]@MOUNTS@@VOLUMES@
