# Keeps RKE2's own DNS pods stopped, and its Service in place. Follow docs/distributions.md.
apiVersion: helm.cattle.io/v1
kind: HelmChartConfig
metadata: {name: rke2-coredns, namespace: kube-system}
spec:
  valuesContent: |
    replicaCount: 0
    autoscaler: {enabled: false}
    # On the way back, its pods must be able to start on the nodes that have ours.
    affinity: null
