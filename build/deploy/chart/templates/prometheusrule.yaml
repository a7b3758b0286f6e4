{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "fleetdns.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels := include "fleetdns.labels" (dict "root" . "app" "fleetdns") | fromYaml }}
    {{- merge $labels (.Values.prometheusRule.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- /* A chart can read only its own files, so this is a copy of build/deploy/alerts/rules.yaml. */}}
  {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
