# IMAGE stands for an image that does nothing. The controllers and the kubelet write all addresses, slices and statuses.
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: db}
  ports: [{name: http, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{name: sql, port: 5432}]
---
apiVersion: v1
kind: Service
metadata: {name: db-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: db}
---
apiVersion: v1
kind: Service
metadata: {name: payments}
spec: {type: ExternalName, externalName: payments.example.org}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers: [{name: main, image: IMAGE}]
---
apiVersion: v1
kind: Pod
metadata:
  name: unready
  labels: {app: db}
spec:
  hostname: unready
  subdomain: db
  containers:
    - name: main
      image: IMAGE
      readinessProbe:
        tcpSocket: {port: 5432}
