{{/* What the chart reads from the cluster. Under "helm template", each lookup finds nothing. */}}

{{/* Gives a component its workload as the cluster has it now, or an empty dict, as "live". */}}
{{- define "fleetdns.findWorkload" -}}
{{- $_ := set . "live" (lookup "apps/v1" .workload .root.Release.Namespace .name) -}}
{{- $otherKind := ternary "Deployment" "DaemonSet" (eq .workload "DaemonSet") -}}
{{- $other := lookup "apps/v1" $otherKind .root.Release.Namespace .name -}}
{{- $annotations := dig "metadata" "annotations" dict $other -}}
{{- if and (eq (get $annotations "meta.helm.sh/release-name") .root.Release.Name) (ne (get $annotations "helm.sh/resource-policy") "keep") -}}
  {{- $old := printf "%s/%s" (lower $otherKind) .name -}}
  {{- fail (printf "Helm would delete %s before the %s is ready. Run \"kubectl -n %s annotate %s helm.sh/resource-policy=keep\", upgrade, and delete it once the new pods serve" $old .workload .root.Release.Namespace $old) -}}
{{- end -}}
{{- $_ := set . "replaced" $other -}}
{{- end }}

{{/* Gives the DNS component the selector, labels and portNames with which its pods are in the Service that they join. */}}
{{- define "fleetdns.join" -}}
{{- $values := .root.Values -}}
{{- $name := $values.dns.joinService | default "kube-dns" -}}
{{- $service := lookup "v1" "Service" .root.Release.Namespace $name -}}
{{- $wanted := $values.dns.joinLabels | default (dig "spec" "selector" dict $service) -}}
{{- if and (not $wanted) (ne $name "kube-dns") -}}
  {{- fail (printf "found no Service %s with a selector in the namespace %s: correct dns.joinService, or give dns.joinLabels where Helm cannot read the cluster" $name .root.Release.Namespace) -}}
{{- end -}}

{{- /* A workload's selector never changes. So one that is to join later, too, must keep clear of the Service's labels. */ -}}
{{- $own := dict "fleetdns.io/dns" .root.Release.Name -}}
{{- $usual := include "fleetdns.nameLabels" . | fromYaml -}}
{{- $clear := deepEqual (merge dict $wanted $usual) (merge dict $usual $wanted) -}}
{{- $selector := dig "spec" "selector" "matchLabels" (ternary $usual $own $clear) (.live | default .replaced) -}}
{{- $_ := set . "selector" $selector -}}
{{- $_ := set . "labels" $own -}}
{{- $_ := set . "portNames" (dict "UDP" "dns" "TCP" "dns-tcp") -}}

{{- if $values.dns.joinKubeDNS -}}
  {{- if not (deepEqual (merge dict $wanted $selector) (merge dict $selector $wanted)) -}}
    {{- fail (printf "the Service %s selects %s, which the pods of this release cannot have, so it sends them nothing: uninstall the release, and install it with these values" $name (toJson $wanted)) -}}
  {{- end -}}
  {{- /* Network policies count on k8s-app. Only the pods get it, since kubeadm's upgrade stops if a second Deployment has it. */ -}}
  {{- $_ := set . "labels" (merge dict $own $wanted (dict "k8s-app" "kube-dns")) -}}
  {{- range $port := dig "spec" "ports" list $service -}}
    {{- if eq (int $port.port) 53 -}}
      {{- if kindIs "string" $port.targetPort -}}
        {{- $_ := set $.portNames $port.protocol $port.targetPort -}}
      {{- else if not (or (eq (int $port.targetPort) 53) (regexMatch (printf `:%d\b` (int $port.targetPort)) $.corefile)) -}}
        {{- fail (printf "the Service %s sends queries to port %d, and the corefile does not listen there" $name (int $port.targetPort)) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- else if not (deepEqual $selector (merge dict $wanted $selector)) -}}
  {{- include "fleetdns.checkLeaving" (dict "namespace" .root.Release.Namespace "service" $name "name" .name) -}}
{{- end -}}
{{- end }}

{{/* Fails if the pods are all that a Service has. */}}
{{- define "fleetdns.checkLeaving" -}}
{{- $serving := dict -}}
{{- range (lookup "discovery.k8s.io/v1" "EndpointSlice" .namespace "").items -}}
  {{- if eq (dig "metadata" "labels" "kubernetes.io/service-name" "" .) $.service -}}
    {{- range .endpoints -}}
      {{- if dig "conditions" "ready" true . -}}
        {{- $_ := set $serving (dig "targetRef" "name" "" . | hasPrefix (print $.name "-") | ternary "ours" "others") true -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if and $serving.ours (not $serving.others) -}}
  {{- fail (printf "dns.joinKubeDNS=false would leave the Service %s with no pod: start the old DNS pods first" .service) -}}
{{- end -}}
{{- end }}

{{/*
Prints the Corefiles that a component's pods may still need, by the names of their ConfigMaps. Helm deletes what the chart
leaves out before the rollout has begun, and an old pod could then not be replaced. They go with a later upgrade.
*/}}
{{- define "fleetdns.corefilesInUse" -}}
{{- $corefiles := dict -}}
{{- with $workload := .live | default .replaced -}}
  {{- $count := merge dict $workload.status (dict "observedGeneration" 0) -}}
  {{- $pods := int ($count.replicas | default $count.desiredNumberScheduled) -}}
  {{- $updated := int ($count.updatedReplicas | default $count.updatedNumberScheduled) -}}
  {{- $settled := and (eq (int $count.observedGeneration) (int $workload.metadata.generation)) (eq $pods $updated) (not (and $.live $.replaced)) -}}
  {{- $mounted := dig "configMap" "name" "" (first $workload.spec.template.spec.volumes) -}}
  {{- $labels := include "fleetdns.nameLabels" $ | fromYaml -}}
  {{- range (lookup "v1" "ConfigMap" $.root.Release.Namespace "").items -}}
    {{- $ours := deepEqual $labels (pick (.metadata.labels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance") -}}
    {{- if and $ours (regexMatch (printf "^%s-[0-9a-f]{10}$" $.name) .metadata.name) (or (not $settled) (eq .metadata.name $mounted)) -}}
      {{- $_ := set $corefiles .metadata.name .data.Corefile -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $corefiles -}}
{{- end }}

{{/*
Prints the number of replicas for a Deployment with an autoscaler. To leave it out would reset it to 1, unless Helm applies
on the server and the autoscaler has taken the field over. From then on, a number would make rollbacks conflict.
*/}}
{{- define "fleetdns.autoscaledReplicas" -}}
{{- $released := false -}}
{{- range dig "metadata" "managedFields" list .live -}}
  {{- if and (eq .operation "Apply") (hasKey (dig "f:spec" dict .fieldsV1) "f:template") -}}
    {{- $released = not (hasKey (get .fieldsV1 "f:spec") "f:replicas") -}}
  {{- end -}}
{{- end -}}
{{- if and .live (not $released) -}}
  {{- .live.spec.replicas -}}
{{- end -}}
{{- end }}
