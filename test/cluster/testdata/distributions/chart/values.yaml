image: ""
name: coredns
service: kube-dns
# What the Service selects, and what the Deployment selects beside that.
labels: {k8s-app: kube-dns}
moreLabels: {}
# Whether the Service finds the pods' ports by their names.
namedPorts: false
replicaCount: 1
# RKE2's pods keep other DNS pods off their node. This is a default, and not in rke2.yaml, since null removes only those.
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {k8s-app: kube-dns}
exclusive: false
autoscaler: {enabled: false, image: ""}
budget: false
env: []
# Further keys of the ConfigMap, and the keys of coredns-custom.
files: {}
custom: {}
# Text for the Corefile's main block, and for after it.
stanzas: |
  health {
      lameduck 5s
  }
blocks: ""
