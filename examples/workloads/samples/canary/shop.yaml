apiVersion: apps.example.com/v1
kind: MyDeployment
metadata:
  name: shop
spec:
  replicas: 4
  strategy:
    rollingUpdate:
      podUpdatePolicy: InPlaceIfPossible
      steps:
      - replicas: 25%
      - replicas: 50%
        pauseSeconds: 2
      rollbackOnFailure: true
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      containers:
      - name: nginx
        image: nginx:1.14.2
