# A question stays on its node while that has a ready DNS pod. Kubernetes refuses this value before 1.34.
#
#   kubectl -n kube-system patch service kube-dns --patch-file build/deploy/every-node/service-patch.yaml
spec:
  trafficDistribution: PreferSameNode
