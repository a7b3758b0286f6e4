# Stock CoreDNS with the settings that NodeLocal DNSCache has for cluster names.
apiVersion: v1
kind: ConfigMap
metadata: {name: node-cache}
data:
  Corefile: |
    cluster.local:53 {
        errors
        cache {
            success 9984 30
            denial 9984 5
        }
        bind ADDRESS
        forward . KUBE_DNS {
            force_tcp
        }
        prometheus ADDRESS:9253
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-cache}
spec:
  selector:
    matchLabels: {app: node-cache}
  template:
    metadata:
      labels: {app: node-cache}
    spec:
      hostNetwork: true
      containers:
        - name: node-cache
          image: IMAGE
          args: [-conf, /etc/coredns/Corefile]
          readinessProbe:
            tcpSocket: {host: ADDRESS, port: 53}
            periodSeconds: 1
          resources:
            requests: {cpu: 100m}
          volumeMounts: [{name: config, mountPath: /etc/coredns}]
      volumes: [{name: config, configMap: {name: node-cache}}]
