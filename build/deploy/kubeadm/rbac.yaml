apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleetdns
  labels: {app.kubernetes.io/name: fleetdns}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetdns
  labels: {app.kubernetes.io/name: fleetdns}
# Enough for clusterrecords and for kubernetes. "pods verified", "multicluster" and
# azuresync's "serve only" need more: see docs/install-kubeadm.md.
rules:
  - apiGroups: [""]
    resources: [namespaces, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetdns
  labels: {app.kubernetes.io/name: fleetdns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetdns}
subjects:
  - {kind: ServiceAccount, name: fleetdns}
