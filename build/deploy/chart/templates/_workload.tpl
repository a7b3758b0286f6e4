{{/* What the DNS pods and azuresync's have in common. Each template takes a component: see _helpers.tpl. */}}

{{/* The objects around a workload. The component also has rules, for its ClusterRole. */}}
{{- define "fleetdns.supportingObjects" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fleetdns.metadata" . | nindent 2 }}
  {{- with .values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .name | quote }}
  labels:
    {{- include "fleetdns.labels" . | nindent 4 }}
rules:
  {{- concat .rules (.values.rbac.extraRules | default list) | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .name | quote }}
  labels:
    {{- include "fleetdns.labels" . | nindent 4 }}
{{ include "fleetdns.binding" (merge (dict "kind" "ClusterRole") .) }}
{{- range $name, $corefile := set (include "fleetdns.corefilesInUse" . | fromJson) (include "fleetdns.configMapName" .) .corefile }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fleetdns.metadata" (merge (dict "name" $name) $) | nindent 2 }}
immutable: true
data:
  {{- dict "Corefile" $corefile | toYaml | nindent 2 }}
{{- end }}
{{- if .values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fleetdns.metadata" . | nindent 2 }}
spec:
  {{- /* For a DaemonSet, a budget can only be a whole number in minAvailable. */}}
  {{ ternary "minAvailable" "maxUnavailable" (eq .workload "DaemonSet") }}: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fleetdns.selectorLabels" . | nindent 6 }}
{{- end }}
{{- if .root.Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .name | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- merge (include "fleetdns.labels" . | fromYaml) (.root.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "fleetdns.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with .root.Values.podMonitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
{{- end }}

{{/* The component also has the kind of the role. */}}
{{- define "fleetdns.binding" -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .name | quote }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{- define "fleetdns.workloadSpec" -}}
selector:
  matchLabels:
    {{- include "fleetdns.selectorLabels" . | nindent 4 }}
{{- if eq .workload "DaemonSet" }}
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 0, maxSurge: 10%}
{{- else }}
strategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
{{- if (.values.autoscaling).enabled }}
{{- with include "fleetdns.autoscaledReplicas" . }}
replicas: {{ . }}
{{- end }}
{{- else if not (kindIs "invalid" .values.replicaCount) }}
replicas: {{ .values.replicaCount }}
{{- end }}
{{- end }}
{{- end }}

{{/* The component may also have further labels. None names the chart's version, which would make each upgrade a rollout. */}}
{{- define "fleetdns.podMetadata" -}}
labels:
  {{- merge (include "fleetdns.selectorLabels" . | fromYaml) (.labels | default dict) (include "fleetdns.nameLabels" . | fromYaml) (.values.podLabels | default dict) | toYaml | nindent 2 }}
{{- include "fleetdns.nonEmpty" (dict "annotations" .values.podAnnotations) }}
{{- end }}

{{- define "fleetdns.podSpec" -}}
serviceAccountName: {{ .name | quote }}
{{- include "fleetdns.nonEmpty" (pick .root.Values "imagePullSecrets") }}
{{- include "fleetdns.nonEmpty" (pick .values "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints") }}
{{- end }}

{{- define "fleetdns.container" -}}
image: {{ include "fleetdns.image" .root | quote }}
{{- include "fleetdns.nonEmpty" (dict "imagePullPolicy" .root.Values.image.pullPolicy "resources" .values.resources) }}
args: [-conf, /etc/coredns/Corefile]
terminationMessagePolicy: FallbackToLogsOnError
livenessProbe:
  httpGet: {path: /health, port: 8080}
  initialDelaySeconds: 60
  timeoutSeconds: 5
  failureThreshold: 5
readinessProbe:
  httpGet: {path: /ready, port: 8181}
  periodSeconds: 3
  timeoutSeconds: 3
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
  # The binary has this file capability, and does not start without it on any port.
  capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
{{- end }}
