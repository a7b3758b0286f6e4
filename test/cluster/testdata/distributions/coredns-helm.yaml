service: coredns
labels: {k8s-app: coredns, app.kubernetes.io/name: coredns, app.kubernetes.io/instance: coredns}
namedPorts: true
