apiVersion: v1
kind: ServiceAccount
metadata:
  name: azuresync
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: azuresync
rules:
  # Writes are to finalizers and to one annotation.
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch, patch]
  # For another infrastructure kind, add it here, and its status to the next rule.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [azureclusters, azureasomanagedclusters, azuremanagedclusters, vsphereclusters]
    verbs: [get, list, watch, patch]
  # The condition, which AKS's kinds do not have.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [azureclusters/status, vsphereclusters/status]
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [azureclusteridentities]
    verbs: [list, watch]
  # Identities' Secrets, workload clusters' kubeconfigs, and the labels that allowedNamespaces selects by.
  - apiGroups: [""]
    resources: [secrets, namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: azuresync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: azuresync}
subjects:
  - {kind: ServiceAccount, name: azuresync}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: azuresync
rules:
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [azuresync]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: azuresync
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: azuresync}
subjects:
  - {kind: ServiceAccount, name: azuresync}
