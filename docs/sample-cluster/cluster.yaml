# A small cluster for "make run". In a real one the API server allocates the
# cluster IPs and a controller writes the EndpointSlices.
apiVersion: v1
kind: Service
metadata:
  name: kubernetes
spec:
  clusterIP: 10.96.0.1
  ports:
    - {name: https, port: 443}
---
# Dual stack.
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
spec:
  clusterIPs: [10.96.0.20, "fd00:10:96::20"]
  ports:
    - {name: http, port: 80}
---
# Headless: the name gives the ready pods.
apiVersion: v1
kind: Service
metadata:
  name: db
  namespace: shop
spec:
  clusterIP: None
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: db-1
  namespace: shop
  labels:
    kubernetes.io/service-name: db
addressType: IPv4
ports:
  - {name: postgres, port: 5432}
endpoints:
  - {hostname: db-0, addresses: [10.244.1.10]}
  - {hostname: db-1, addresses: [10.244.2.11]}
  - {hostname: db-2, addresses: [10.244.3.12], conditions: {ready: false}}
---
apiVersion: v1
kind: Service
metadata:
  name: storefront
spec:
  type: ExternalName
  externalName: web.shop.svc.cluster.local
