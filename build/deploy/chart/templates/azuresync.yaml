{{- define "fleetdns.azuresyncRules" -}}
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters]
  verbs: [get, list, watch, patch]
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [azureclusters, azureasomanagedclusters, azuremanagedclusters, vsphereclusters]
  verbs: [get, list, watch, patch]
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [azureclusters/status, vsphereclusters/status]
  verbs: [patch]
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: [azureclusteridentities]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [secrets, namespaces]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- if .Values.azuresync.enabled }}
{{- $values := .Values.azuresync }}
{{- $_ := required "azuresync.corefile is required: start from build/deploy/azuresync/Corefile, and give it with --set-file" $values.corefile }}
{{- $writer := dict "root" . "app" "azuresync" "name" (printf "%s-azuresync" (include "fleetdns.fullname" .)) "workload" "Deployment" "values" $values "corefile" $values.corefile }}
{{- include "fleetdns.findWorkload" $writer }}
{{- $_ := set $writer "rules" (include "fleetdns.azuresyncRules" . | fromYamlArray) }}
{{ include "fleetdns.supportingObjects" $writer }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "fleetdns.metadata" $writer | nindent 2 }}
rules:
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [azuresync]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "fleetdns.metadata" $writer | nindent 2 }}
{{ include "fleetdns.binding" (merge (dict "kind" "Role") $writer) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "fleetdns.metadata" $writer | nindent 2 }}
spec:
  {{- include "fleetdns.workloadSpec" $writer | nindent 2 }}
  progressDeadlineSeconds: 180
  template:
    metadata:
      {{- include "fleetdns.podMetadata" $writer | nindent 6 }}
    spec:
      {{- include "fleetdns.podSpec" $writer | nindent 6 }}
      {{- if not $values.topologySpreadConstraints }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "fleetdns.selectorLabels" $writer | nindent 14 }}
      {{- end }}
      containers:
        - name: azuresync
          {{- include "fleetdns.container" $writer | nindent 10 }}
          env:
            {{- with $secret := $values.existingSecret }}
            - name: AZURE_SUBSCRIPTION_ID
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: AZURE_SUBSCRIPTION_ID}
            {{- range list "AZURE_TENANT_ID" "AZURE_CLIENT_ID" "AZURE_CLIENT_SECRET" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}, optional: true}
            {{- end }}
            {{- end }}
            - name: AZURE_FEDERATED_TOKEN_FILE
              value: /var/run/secrets/azure/tokens/azure-identity-token
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9153, protocol: TCP}
          volumeMounts:
            - {name: config-volume, mountPath: /etc/coredns, readOnly: true}
            - {name: azure-identity-token, mountPath: /var/run/secrets/azure/tokens, readOnly: true}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config-volume
          configMap:
            name: {{ include "fleetdns.configMapName" $writer }}
        - name: azure-identity-token
          projected:
            sources:
              - serviceAccountToken: {audience: {{ quote $values.tokenAudience }}, expirationSeconds: 3600, path: azure-identity-token}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
