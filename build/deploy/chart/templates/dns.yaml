{{- define "fleetdns.dnsRules" -}}
- apiGroups: [""]
  resources: [namespaces, services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- end }}

{{- if .Values.dns.enabled }}
{{- $values := deepCopy .Values }}
{{- /* "helm upgrade --reuse-values" gives the values of an older chart, which lack the newer ones. */}}
{{- $dns := dict "root" . "app" "fleetdns" "name" (include "fleetdns.fullname" .) "workload" (.Values.kind | default "Deployment") "values" $values }}
{{- $everyNode := eq $dns.workload "DaemonSet" }}
{{- if $everyNode }}
{{- $_ := set $values "tolerations" (list (dict "operator" "Exists")) }}
{{- end }}
{{- $_ := set $dns "rules" (include "fleetdns.dnsRules" . | fromYamlArray) }}
{{- $_ := set $dns "corefile" (include "fleetdns.corefile" .) }}
{{- include "fleetdns.findWorkload" $dns }}
{{- include "fleetdns.join" $dns }}
{{ include "fleetdns.supportingObjects" $dns }}
---
apiVersion: apps/v1
kind: {{ $dns.workload }}
metadata:
  {{- include "fleetdns.metadata" $dns | nindent 2 }}
spec:
  {{- include "fleetdns.workloadSpec" $dns | nindent 2 }}
  # No pod goes until its successor has been ready for a while.
  minReadySeconds: 10
  template:
    metadata:
      {{- include "fleetdns.podMetadata" $dns | nindent 6 }}
    spec:
      {{- include "fleetdns.podSpec" $dns | nindent 6 }}
      # /etc/resolv.conf is then the node's, and does not lead back here.
      dnsPolicy: Default
      {{- if not (or .Values.affinity $everyNode) }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "fleetdns.selectorLabels" $dns | nindent 20 }}
      {{- end }}
      containers:
        - name: coredns
          {{- include "fleetdns.container" $dns | nindent 10 }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: {{ quote $dns.portNames.UDP }}, containerPort: 53, protocol: UDP}
            - {name: {{ quote $dns.portNames.TCP }}, containerPort: 53, protocol: TCP}
            - {name: metrics, containerPort: 9153, protocol: TCP}
          volumeMounts:
            - {name: config-volume, mountPath: /etc/coredns, readOnly: true}
            - {name: snapshot, mountPath: /var/lib/fleetdns}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config-volume
          configMap:
            name: {{ include "fleetdns.configMapName" $dns }}
            items: [{key: Corefile, path: Corefile}]
        # This outlasts the container. It has no sizeLimit, since passing one would evict the pod.
        - name: snapshot
          emptyDir: {}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if (.Values.autoscaling).enabled }}
{{- if $everyNode }}
{{- fail "autoscaling.enabled needs kind: Deployment, since a DaemonSet has one pod for each node" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "fleetdns.metadata" $dns | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ quote $dns.name }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.targetCPUUtilizationPercentage }}}
{{- end }}
{{- if .Values.service.enabled }}
{{- $serviceName := .Values.service.name | default $dns.name }}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" $serviceName) }}
{{- fail (printf "%q cannot be the name of a Service, which starts with a letter and has no dot: set service.name" $serviceName) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleetdns.metadata" (merge (dict "name" $serviceName) $dns) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  {{- with .Values.service.internalTrafficPolicy }}
  internalTrafficPolicy: {{ . }}
  {{- end }}
  {{- /* An older API server refuses the value. */}}
  {{- if and $everyNode (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) }}
  trafficDistribution: PreferSameNode
  {{- end }}
  selector:
    {{- include "fleetdns.selectorLabels" $dns | nindent 4 }}
  ports:
    - {name: dns, port: 53, protocol: UDP, targetPort: 53}
    - {name: dns-tcp, port: 53, protocol: TCP, targetPort: 53}
    - {name: metrics, port: 9153, protocol: TCP, targetPort: 9153}
{{- end }}
{{- else if .Values.service.enabled }}
{{- fail "service.enabled needs dns.enabled, since the Service selects the DNS pods" }}
{{- end }}
