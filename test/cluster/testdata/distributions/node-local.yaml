# A cache with NodeLocal DNSCache's Service and forwarding, though on the pods' network.
apiVersion: v1
kind: Service
metadata: {name: kube-dns-upstream}
spec:
  clusterIP: 10.96.0.11
  selector: {k8s-app: kube-dns}
  ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: node-local-dns}
data:
  Corefile: |
    cluster.local:53 in-addr.arpa:53 ip6.arpa:53 {
        ready
        cache 30
        forward . 10.96.0.11 {
            force_tcp
        }
    }
    .:53 {
        cache 30
        forward . /etc/resolv.conf
    }
---
apiVersion: v1
kind: Pod
metadata: {name: node-local-dns, labels: {k8s-app: node-local-dns}}
spec:
  dnsPolicy: Default
  containers:
    - name: node-cache
      image: IMAGE
      args: [-conf, /etc/coredns/Corefile]
      resources: {requests: {cpu: 25m}}
      readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 1}
      volumeMounts: [{name: config, mountPath: /etc/coredns}]
  volumes: [{name: config, configMap: {name: node-local-dns}}]
