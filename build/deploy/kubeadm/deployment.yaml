# This is applied over kubeadm's Deployment, so the names of it, its container and its volume are kubeadm's.
# The Service kube-dns selects old and new pods alike, and kubeadm still finds just one Deployment with its label.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  labels: {k8s-app: kube-dns}
spec:
  # No replicas, so the cluster's own number stays.
  selector:
    matchLabels: {k8s-app: kube-dns}
  # No pod goes until its successor has been ready for a while.
  minReadySeconds: 10
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {k8s-app: kube-dns}
      # Without this, the emptyDir would keep the cluster autoscaler from removing the pod's node.
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: snapshot}
    spec:
      serviceAccountName: fleetdns
      priorityClassName: system-cluster-critical
      # /etc/resolv.conf is then the node's, and does not lead back here.
      dnsPolicy: Default
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {k8s-app: kube-dns}
      containers:
        - name: coredns
          image: fleetdns # a placeholder for Kustomize's images
          args: [-conf, /etc/coredns/Corefile]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: dns, containerPort: 53, protocol: UDP}
            - {name: dns-tcp, containerPort: 53, protocol: TCP}
            - {name: metrics, containerPort: 9153, protocol: TCP}
          livenessProbe:
            httpGet: {path: /health, port: 8080}
            initialDelaySeconds: 60
            timeoutSeconds: 5
            failureThreshold: 5
          # Three failures of this must take much less time than the Corefile's lameduck.
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 3
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 70Mi}
            limits: {memory: 170Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The binary has this file capability, and does not start without it on any port.
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts:
            - {name: config-volume, mountPath: /etc/coredns, readOnly: true}
            - {name: snapshot, mountPath: /var/lib/fleetdns}
      volumes:
        # Not kubeadm's ConfigMap, which must stay fit for the stock image that an upgrade puts back.
        - name: config-volume
          configMap:
            name: fleetdns
            items: [{key: Corefile, path: Corefile}]
        # This outlasts the container. It has no sizeLimit, since passing one would evict the pod.
        - name: snapshot
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fleetdns
  labels: {app.kubernetes.io/name: fleetdns}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {k8s-app: kube-dns}
