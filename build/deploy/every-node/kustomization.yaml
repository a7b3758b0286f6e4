# The pods of ../kubeadm, as the DaemonSet fleetdns. It runs beside the Deployment coredns, and does not change it.
# The Service kube-dns stays the cluster's own, so give it service-patch.yaml by hand.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../kubeadm
patches:
  - target: {kind: Deployment}
    path: daemonset-patch.yaml
    options: {allowKindChange: true, allowNameChange: true}
  # For a DaemonSet, a budget can only be a whole number in minAvailable.
  - target: {kind: PodDisruptionBudget}
    patch: |
      - {op: move, from: /spec/maxUnavailable, path: /spec/minAvailable}
      - {op: replace, path: /spec/selector/matchLabels, value: {app.kubernetes.io/name: fleetdns}}
