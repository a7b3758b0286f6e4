apiVersion: v1
kind: Namespace
metadata:
  name: azuresync
  labels: {pod-security.kubernetes.io/enforce: restricted}
