# At scale-down this set leaves cordoned nodes first, then keeps its zones even.
apiVersion: apps.example.com/v1
kind: MyReplicaSet
metadata:
  name: zoned
spec:
  replicas: 6
  scaleDownPolicy:
    rules:
      - type: CordonedFirst
      - type: Spread
        topologyKey: topology.kubernetes.io/zone
  selector:
    matchLabels:
      app: zoned
  template:
    metadata:
      labels:
        app: zoned
    spec:
      containers:
        - name: nginx
          image: nginx:1.14.2
