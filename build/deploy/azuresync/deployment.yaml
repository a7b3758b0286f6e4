apiVersion: apps/v1
kind: Deployment
metadata:
  name: azuresync
  labels: {app.kubernetes.io/name: azuresync}
spec:
  # One holds the Lease and writes, and the other stands by.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: azuresync}
  # A pod that cannot work never becomes ready, and "kubectl rollout status" fails after this long.
  progressDeadlineSeconds: 180
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: azuresync}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9153"}
    spec:
      serviceAccountName: azuresync
      nodeSelector: {kubernetes.io/os: linux}
      # A management cluster may have no other nodes.
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: azuresync}
      containers:
        - name: azuresync
          image: fleetdns # a placeholder for Kustomize's images
          args: [-conf, /etc/coredns/Corefile]
          terminationMessagePolicy: FallbackToLogsOnError
          # The base zone's credential. A workload identity or a managed one has no client secret.
          env:
            - name: AZURE_SUBSCRIPTION_ID
              valueFrom:
                secretKeyRef: {name: azuresync, key: AZURE_SUBSCRIPTION_ID}
            - name: AZURE_TENANT_ID
              valueFrom:
                secretKeyRef: {name: azuresync, key: AZURE_TENANT_ID, optional: true}
            - name: AZURE_CLIENT_ID
              valueFrom:
                secretKeyRef: {name: azuresync, key: AZURE_CLIENT_ID, optional: true}
            - name: AZURE_CLIENT_SECRET
              valueFrom:
                secretKeyRef: {name: azuresync, key: AZURE_CLIENT_SECRET, optional: true}
            # A client secret, a certificate and managed_identity each come before this token.
            - name: AZURE_FEDERATED_TOKEN_FILE
              value: /var/run/secrets/azure/tokens/azure-identity-token
          ports:
            - {name: metrics, containerPort: 9153, protocol: TCP}
          livenessProbe:
            httpGet: {path: /health, port: 8080}
            initialDelaySeconds: 60
            timeoutSeconds: 5
            failureThreshold: 5
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            requests: {cpu: 50m, memory: 100Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The binary has this file capability, and does not start without it on any port.
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts:
            - {name: config-volume, mountPath: /etc/coredns, readOnly: true}
            - {name: azure-identity-token, mountPath: /var/run/secrets/azure/tokens, readOnly: true}
      volumes:
        - name: config-volume
          configMap: {name: corefile}
        # This is what Azure's workload identity webhook would add, under the same names, so no webhook is needed.
        - name: azure-identity-token
          projected:
            sources:
              - serviceAccountToken: {audience: "api://AzureADTokenExchange", expirationSeconds: 3600, path: azure-identity-token}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: azuresync
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: azuresync}
