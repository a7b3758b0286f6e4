# The operator's own account, whose other rights the metrics proxy in the same pod needs.
# It has no label of ours, so the way back leaves it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dns
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetdns-openshift
  labels: {app.kubernetes.io/name: fleetdns}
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
  name: fleetdns-openshift
  labels: {app.kubernetes.io/name: fleetdns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetdns-openshift}
subjects:
  - {kind: ServiceAccount, name: dns}
