{{/* A name has 63 characters at most, and "-azuresync" may follow this one. */}}
{{- define "fleetdns.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-fleetdns" .Release.Name) (contains "fleetdns" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "fleetdns.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "image.repository is required: set it to the name that you gave to \"make push\"" $image.repository -}}
{{- if regexMatch "@|:[^/]*$" $repository -}}
{{- fail (printf "image.repository is %q: move its tag to image.tag, and its digest to image.digest" $repository) -}}
{{- end -}}
{{- $repository }}:{{ $image.tag | default .Chart.AppVersion }}{{ with $image.digest }}@{{ . }}{{ end -}}
{{- end }}

{{/*
The templates below, and those of _workload.tpl, take a component, which is a dict of:
  root      the chart's context
  app       the label app.kubernetes.io/name: fleetdns or azuresync
  name      the name of its objects
  workload  Deployment or DaemonSet
  values    its part of the values
  corefile  the text of its Corefile
  selector  the labels by which its pods are found, if not the two below
  live      its workload in the cluster, and as "replaced" one of the other kind: see _cluster.tpl
*/}}

{{- define "fleetdns.nameLabels" -}}
app.kubernetes.io/name: {{ .app }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- end }}

{{- define "fleetdns.selectorLabels" -}}
{{ .selector | default (include "fleetdns.nameLabels" . | fromYaml) | toYaml }}
{{- end }}

{{- define "fleetdns.labels" -}}
{{ include "fleetdns.nameLabels" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "fleetdns.metadata" -}}
name: {{ .name | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "fleetdns.labels" . | nindent 2 }}
{{- end }}

{{/*
The name has a hash of the Corefile, so an edit is a rollout. With a fixed name, a bad edit would also
reach the old pods, and stop each at its next restart.
*/}}
{{- define "fleetdns.configMapName" -}}
{{ .name }}-{{ sha256sum .corefile | trunc 10 }}
{{- end }}

{{/* Prints those entries of a dict that are not empty. */}}
{{- define "fleetdns.nonEmpty" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}
