# Follow docs/install-azuresync.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: azuresync
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
configMapGenerator:
  # Were it named azuresync, Kustomize would add its hash to the Lease's name in the Role too.
  - name: corefile
    files: [Corefile]
