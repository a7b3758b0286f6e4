kind: List
items:
- {kind: Namespace, metadata: {name: shop, labels: {team: a}}}
- {kind: Namespace, metadata: {name: empty, labels: {team: a}}}
- {kind: Namespace, metadata: {name: other}}

- kind: Service
  metadata: {name: web, namespace: shop, labels: {tier: front}}
  spec:
    type: LoadBalancer
    clusterIPs: [10.96.0.20, "fd00::20"]
    ports: [{name: http, port: 80}]
  status: {loadBalancer: {ingress: [{ip: 192.0.2.80}]}}
- kind: EndpointSlice
  metadata: {name: web-1, namespace: shop, labels: {kubernetes.io/service-name: web}}
  ports: [{name: http, port: 8080}]
  endpoints:
  - {addresses: [10.244.0.5], targetRef: {name: web-abc}}

- kind: Service
  metadata: {name: dns, namespace: other}
  spec:
    clusterIP: 10.96.0.10
    ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
- kind: EndpointSlice
  metadata: {name: dns-1, namespace: other, labels: {kubernetes.io/service-name: dns}}
  endpoints: [{addresses: [10.244.0.53]}]

- kind: Service
  metadata: {name: 1st, namespace: shop}
  spec: {type: NodePort, clusterIP: 10.96.0.21, ports: [{port: 80}]}

# db-0 is in both IPv4 slices, and its address is also in the Service "all".
- {kind: Service, metadata: {name: db, namespace: shop}, spec: {clusterIP: None, ports: [{name: sql, port: 1}]}}
- kind: EndpointSlice
  metadata: {name: db-a, namespace: shop, labels: {kubernetes.io/service-name: db}}
  ports: [{name: sql, port: 5432}]
  endpoints:
  - {addresses: [10.244.1.1], hostname: db-0, zone: East.example}
  - {addresses: [10.244.1.9], hostname: db-9, conditions: {ready: false, serving: true}}
- kind: EndpointSlice
  metadata: {name: db-b, namespace: shop, labels: {kubernetes.io/service-name: db}}
  ports: [{name: sql, port: 5432}]
  endpoints:
  - {addresses: [10.244.1.1], hostname: db-0, zone: East.example}
  - {addresses: [10.244.1.2], zone: west, targetRef: {name: "not..a name"}}
- kind: EndpointSlice
  metadata: {name: db-c, namespace: shop, labels: {kubernetes.io/service-name: db}}
  ports: [{name: sql, port: 5432}]
  endpoints:
  - {addresses: ["fd00:1::"], hostname: db-0, zone: East.example}

- {kind: Service, metadata: {name: all, namespace: shop}, spec: {clusterIP: None}}
- kind: EndpointSlice
  metadata: {name: all-1, namespace: shop, labels: {kubernetes.io/service-name: all}}
  endpoints: [{addresses: [10.244.1.1]}, {addresses: ["fd00:2::"]}]

- {kind: Service, metadata: {name: drained, namespace: shop}, spec: {clusterIP: None}}
- kind: EndpointSlice
  metadata: {name: drained-1, namespace: shop, labels: {kubernetes.io/service-name: drained}}
  addressType: FQDN
  endpoints: [{addresses: [example.org]}]
- kind: EndpointSlice
  metadata: {name: orphan-1, namespace: shop, labels: {kubernetes.io/service-name: orphan}}
  endpoints: [{addresses: [10.244.9.9]}]

- {kind: Service, metadata: {name: inside, namespace: shop}, spec: {type: ExternalName, externalName: web.shop.svc.cluster.local}}
- {kind: Service, metadata: {name: outside, namespace: shop}, spec: {type: ExternalName, externalName: example.org.}}
- {kind: Service, metadata: {name: dangling, namespace: shop}, spec: {type: ExternalName, externalName: gone.shop.svc.cluster.local}}
- {kind: Service, metadata: {name: failing, namespace: shop}, spec: {type: ExternalName, externalName: servfail.test}}
- {kind: Service, metadata: {name: self, namespace: shop}, spec: {type: ExternalName, externalName: self.shop.svc.cluster.local}}
- {kind: Service, metadata: {name: ping, namespace: shop}, spec: {type: ExternalName, externalName: pong.shop.svc.cluster.local}}
- {kind: Service, metadata: {name: pong, namespace: shop}, spec: {type: ExternalName, externalName: ping.shop.svc.cluster.local}}
- {kind: Service, metadata: {name: address, namespace: shop}, spec: {type: ExternalName, externalName: 192.0.2.1}}

# 10.240.0.1 is where the test harness's queries come from.
- kind: Pod
  metadata: {name: client, namespace: shop, labels: {app: cart}}
  status: {phase: Running, podIPs: [{ip: 10.240.0.1}, {ip: "fd00::5"}]}
- kind: Pod
  metadata: {name: a-leaving, namespace: other, deletionTimestamp: "2026-01-01T00:00:00Z"}
  status: {phase: Running, podIP: 10.240.0.1}
- kind: Pod
  metadata: {name: done, namespace: shop}
  status: {phase: Succeeded, podIP: 10.240.0.2}

- kind: ServiceImport
  metadata: {name: web, namespace: shop}
  spec: {type: ClusterSetIP, ips: [10.97.0.20], ports: [{name: http, port: 80}]}
- {kind: ServiceImport, metadata: {name: portless, namespace: other}, spec: {type: ClusterSetIP}}
- kind: EndpointSlice
  metadata: {name: portless-1, namespace: other, labels: {multicluster.kubernetes.io/service-name: portless}}
  endpoints: [{addresses: [10.245.0.2]}]
- {kind: ServiceImport, metadata: {name: db, namespace: shop}, spec: {type: Headless}}
- kind: EndpointSlice
  metadata:
    name: db-from-paris
    namespace: shop
    labels: {multicluster.kubernetes.io/service-name: db, multicluster.kubernetes.io/source-cluster: paris}
  ports: [{name: sql, port: 5432}]
  endpoints: [{addresses: [10.245.0.1], hostname: db-0}]
