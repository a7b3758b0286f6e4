# This is applied over the DNS operator's DaemonSet, so the names of it, its container and its volumes are the operator's.
# What is not named here stays: the metrics proxy, the node selector and the tolerations.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dns-default
spec:
  selector:
    matchLabels: {dns.operator.openshift.io/daemonset-dns: default}
  # No pod goes until its successor on the same node has been ready for a while.
  minReadySeconds: 9
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 10%}
  template:
    metadata:
      labels: {dns.operator.openshift.io/daemonset-dns: default}
    spec:
      serviceAccountName: dns
      priorityClassName: system-node-critical
      # /etc/resolv.conf is then the node's, and does not lead back here.
      dnsPolicy: Default
      containers:
        - name: dns
          image: fleetdns # a placeholder for Kustomize's images
          command: [coredns]
          args: [-conf, /etc/coredns/Corefile]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: dns, containerPort: 5353, protocol: UDP}
            - {name: dns-tcp, containerPort: 5353, protocol: TCP}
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
            requests: {cpu: 50m, memory: 70Mi}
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
            - {name: tmp-dir, mountPath: /tmp}
      volumes:
        # Not the operator's ConfigMap, which must stay fit for the image that it puts back.
        - name: config-volume
          configMap:
            name: fleetdns
            items: [{key: Corefile, path: Corefile}]
        # This outlasts the container. It has no sizeLimit, since passing one would evict the pod.
        - name: snapshot
          emptyDir: {}
        - name: tmp-dir
          emptyDir: {}
---
# A drain passes over a DaemonSet's pods, so this guards only against other evictions.
# For a DaemonSet, a budget can only be a whole number in minAvailable.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fleetdns
  labels: {app.kubernetes.io/name: fleetdns}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {dns.operator.openshift.io/daemonset-dns: default}
