# A cluster's DNS as a repository may keep it: among other objects, with its own additions in a second ConfigMap.
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: coredns
  namespace: kube-system
data:
  Corefile: |
    .:53 {
        errors
        kubernetes cluster.local in-addr.arpa ip6.arpa {
          pods insecure
          fallthrough in-addr.arpa ip6.arpa
        }
        import /etc/coredns/custom/*.override
        forward . 192.0.2.1 192.0.2.2 {
          policy sequential
        }
        cache 30
    }
    import /etc/coredns/custom/*.server
  NodeHosts: |
    192.0.2.10 node1
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: coredns-custom
  namespace: kube-system
data:
  shop.override: |
    rewrite name shop.example.org web.shop.svc.cluster.local
    forward lab.example.org 192.0.2.3
  corp.server: |
    corp.example.org:53 {
        forward . 192.0.2.4 # the office
    }
