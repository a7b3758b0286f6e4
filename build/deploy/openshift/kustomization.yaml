# Follow docs/distributions.md. "kubectl delete -k" on this would delete the cluster's DNS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: openshift-dns
resources:
  - rbac.yaml
  - daemonset.yaml
# The name gets a hash of the content. So an edit is a rollout, which a bad Corefile stalls while the old pods serve.
configMapGenerator:
  - name: fleetdns
    files: [Corefile]
    options:
      labels: {app.kubernetes.io/name: fleetdns}
