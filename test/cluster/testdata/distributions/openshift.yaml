apiVersion: v1
kind: Namespace
metadata: {name: openshift-dns}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: dnses.operator.openshift.io}
spec:
  group: operator.openshift.io
  scope: Cluster
  names: {kind: DNS, plural: dnses, singular: dns}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {managementState: {type: string}}}}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: dns}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: openshift-dns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:coredns"}
subjects: [{kind: ServiceAccount, name: dns, namespace: openshift-dns}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: dns-default}
data:
  Corefile: |
    .:5353 {
        bufsize 1232
        health {
            lameduck 20s
        }
        ready
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
        }
        prometheus 127.0.0.1:9153
        forward . /etc/resolv.conf {
            policy sequential
        }
        cache 900 {
            denial 9984 30
        }
    }
    hostname.bind:5353 {
        chaos
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: dns-default}
spec:
  selector: {matchLabels: {dns.operator.openshift.io/daemonset-dns: default}}
  updateStrategy: {rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
  template:
    metadata: {labels: {dns.operator.openshift.io/daemonset-dns: default}}
    spec:
      serviceAccountName: dns
      dnsPolicy: Default
      containers:
        - name: dns
          image: IMAGE
          args: [-conf, /etc/coredns/Corefile]
          resources: {requests: {cpu: 50m}}
          ports: [{name: dns, containerPort: 5353, protocol: UDP}, {name: dns-tcp, containerPort: 5353}]
          readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 3}
          volumeMounts: [{name: config-volume, mountPath: /etc/coredns, readOnly: true}]
        - {name: kube-rbac-proxy, image: PAUSE}
      volumes: [{name: config-volume, configMap: {name: dns-default}}]
---
apiVersion: v1
kind: Service
metadata: {name: dns-default}
spec:
  clusterIP: 10.96.0.12
  selector: {dns.operator.openshift.io/daemonset-dns: default}
  ports: [{name: dns, port: 53, protocol: UDP, targetPort: dns}, {name: dns-tcp, port: 53, targetPort: dns-tcp}]
