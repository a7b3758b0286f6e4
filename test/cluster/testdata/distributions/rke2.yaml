name: rke2-coredns-rke2-coredns
service: rke2-coredns-rke2-coredns
labels: {k8s-app: kube-dns, app.kubernetes.io/name: rke2-coredns, app.kubernetes.io/instance: rke2-coredns}
exclusive: true
autoscaler: {enabled: true}
