# docs/install-helm.md says how to install this chart.

image:
  # Required. The name that you gave to "make push", such as registry.example.com/coredns.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # Such as sha256:1f0c... Set it, since the commits between two versions share a tag.
  digest: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry-login}].
imagePullSecrets: []

# Replaces the name that the objects take from the release.
fullnameOverride: ""

dns:
  # Turn this off for a release that runs only azuresync.
  enabled: true
  # Gives the pods the labels that joinService selects, so that it sends them queries. k8s-app is kube-dns unless it says otherwise.
  joinKubeDNS: true
  # The cluster's own DNS Service, in the release's namespace.
  joinService: kube-dns
  # That Service's selector, for tools such as Argo CD that render the chart without reading the cluster.
  joinLabels: {}

# The values from here to "service" are for the DNS pods.

# A DaemonSet runs a pod on each node that nodeSelector and affinity allow, whatever its taints. It has no use for
# replicaCount and tolerations. From Kubernetes 1.34 on, the chart's own Service then keeps a question on its node.
kind: Deployment

# A change is a rollout. Keep port 53, "health", "ready" and "prometheus :9153", which the pod counts on.
corefile: |
  .:53 {
      express
      admin
      errors
      health {
          # kube-proxy sends a stopping pod questions until its readiness probe has failed, which takes up to 9 s.
          lameduck 20s
      }
      ready
      prometheus :9153
      clusterrecords cluster.local in-addr.arpa ip6.arpa {
          pods insecure
          fallthrough in-addr.arpa ip6.arpa
          ttl 30
          snapshot /var/lib/fleetdns/snapshot
      }
      seqforward . /etc/resolv.conf {
          cache 30
          # As kubeadm has it.
          max_concurrent 1000
      }
      loop
      loadbalance
  }

# Zones with servers of their own, which are asked in order. Such as {corp.example: [10.0.0.53, "10.0.1.53:5353"]}.
stubDomains: {}
# Corefile text for the main block, such as "log".
extraStanzas: ""

# Set it to null if an autoscaler of your own sets the number.
replicaCount: 2
# A HorizontalPodAutoscaler, in place of replicaCount. It needs a metrics server.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # Of resources.requests.cpu.
  targetCPUUtilizationPercentage: 70
resources:
  requests: {cpu: 100m, memory: 70Mi}
  limits: {memory: 170Mi}

priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
# While this is empty, the pods prefer different nodes.
affinity: {}
topologySpreadConstraints: []

podLabels: {}
# Without this, the snapshot's emptyDir would keep the cluster autoscaler from removing the pod's node.
podAnnotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: snapshot}
extraEnv: []
extraVolumes: []
# A folder below /etc/coredns will do, such as /etc/coredns/custom.
extraVolumeMounts: []

serviceAccount:
  annotations: {}
rbac:
  # Further rules for the ClusterRole. "pods verified" needs [{apiGroups: [""], resources: [pods], verbs: [list, watch]}].
  extraRules: []
podDisruptionBudget:
  # Turn this off if another budget selects the pods. Kubernetes refuses to evict a pod that has two.
  enabled: true

# A Service that selects only this release's DNS pods.
service:
  enabled: false
  # The default is the name of the Deployment.
  name: ""
  # To be the cluster's DNS, this must be the kubelets' clusterDNS. It cannot be changed later.
  clusterIP: ""
  # Local drops the queries of a node that has no ready DNS pod. The default is Cluster.
  internalTrafficPolicy: ""
  annotations: {}

# A Deployment of its own that writes Cluster API clusters' records to Azure DNS.
azuresync:
  enabled: false
  # Required when enabled. Start from build/deploy/azuresync/Corefile.
  corefile: ""
  # The Secret with AZURE_SUBSCRIPTION_ID and, as the credential needs them, AZURE_TENANT_ID, AZURE_CLIENT_ID
  # and AZURE_CLIENT_SECRET. Set it to "" to give the variables in extraEnv.
  existingSecret: azuresync
  # The audience of the pod's token. It must be that of the federated credential in Microsoft Entra.
  tokenAudience: api://AzureADTokenExchange

  # The rest mean the same as for the DNS pods.
  replicaCount: 2
  resources:
    requests: {cpu: 50m, memory: 100Mi}
    limits: {memory: 512Mi}
  priorityClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
  affinity: {}
  # While this is empty, the pods prefer different nodes.
  topologySpreadConstraints: []
  podLabels: {}
  podAnnotations: {prometheus.io/scrape: "true", prometheus.io/port: "9153"}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  serviceAccount:
    annotations: {}
  rbac:
    extraRules: []
  podDisruptionBudget:
    enabled: true

# These two need the Prometheus Operator's CRDs. Give them the labels by which your Prometheus selects such objects.
podMonitor:
  enabled: false
  labels: {}
  # The alerts need a minute or less.
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
