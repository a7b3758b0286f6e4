{{/*
The DNS pods' Corefile, with stubDomains and extraStanzas at the top of its main block. No value passes through tpl or a
replacement pattern, and the schema lets no zone or server hold a character that means something in a Corefile.
*/}}
{{- define "fleetdns.corefile" -}}
{{- $corefile := required "corefile is empty: give a Corefile, or leave the value out for the chart's own" .Values.corefile -}}
{{- $stubs := include "fleetdns.stubDomains" (.Values.stubDomains | default dict) -}}
{{- $added := $stubs -}}
{{- with .Values.extraStanzas -}}
  {{- include "fleetdns.checkStanzas" . -}}
  {{- $added = printf "%s    # From the value extraStanzas:\n%s\n" $stubs . -}}
{{- end -}}
{{- if $added -}}
  {{- $opening := `(?m)^\x{feff}?[ \t]*(dns://)?\.(:53)?[ \t]+\{[ \t]*(#.*)?\r?\n` -}}
  {{- $parts := regexSplit $opening $corefile -1 -}}
  {{- if ne (len $parts) 2 -}}
    {{- fail "stubDomains and extraStanzas need a corefile with exactly one main block, which starts with the line \".:53 {\"" -}}
  {{- end -}}
  {{- $main := regexSplit `(?m)^\}` (last $parts) 2 | first -}}
  {{- if and $stubs (regexMatch `(?m)^\s*forward\s+\.\s` (print $added $main)) -}}
    {{- fail "stubDomains would have no effect, since the main block's \"forward .\" is asked first: make that a seqforward" -}}
  {{- end -}}
  {{- $corefile = print (first $parts) (regexFind $opening $corefile) $added (last $parts) -}}
{{- end -}}
{{- $corefile -}}
{{- end }}

{{/*
These are stanzas and not server blocks, since a block for "local" or "10.in-addr.arpa" would take the cluster's own names too.
The first stanza that fits a name takes it, so longer zones go first.
*/}}
{{- define "fleetdns.stubDomains" -}}
{{- $stanzas := dict -}}
{{- range $given, $servers := . -}}
  {{- if $servers -}}
    {{- $zone := lower $given | trimSuffix "." -}}
    {{- $key := printf "%03d %s" (len $zone) $zone -}}
    {{- if hasKey $stanzas $key -}}
      {{- fail (printf "stubDomains has the zone %s twice" $zone) -}}
    {{- end -}}
    {{- $_ := set $stanzas $key (printf "    seqforward %s %s {\n        cache 30\n    }\n" $zone (join " " $servers)) -}}
  {{- end -}}
{{- end -}}
{{- range keys $stanzas | sortAlpha | reverse -}}
  {{- get $stanzas . -}}
{{- end -}}
{{- end }}

{{/* Fails on text that would end the main block, or swallow what follows in it. */}}
{{- define "fleetdns.checkStanzas" -}}
{{- $depth := 0 -}}
{{- range regexFindAll `(?s)"(\\.|[^"\\])*"|"|#[^\n]*|[^\s#]+` . -1 -}}
  {{- if eq . "\"" -}}
    {{- fail "extraStanzas has a quote that is not closed" -}}
  {{- end -}}
  {{- $depth = add $depth (get (dict "{" 1 "}" -1) . | default 0) -}}
  {{- if lt $depth 0 -}}
    {{- fail "extraStanzas has a } that would end the main block: put other server blocks in corefile" -}}
  {{- end -}}
{{- end -}}
{{- if $depth -}}
  {{- fail "extraStanzas has a { that is not closed" -}}
{{- end -}}
{{- end }}
