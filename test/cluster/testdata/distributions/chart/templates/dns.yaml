{{- $labels := merge dict .Values.labels .Values.moreLabels }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Values.name }}}
data:
  Corefile: |
    .:53 {
        errors
        ready
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
        }
        prometheus :9153
        forward . /etc/resolv.conf
        cache 30
        loop
        reload
        {{- .Values.stanzas | nindent 8 }}
    }
    {{- .Values.blocks | nindent 4 }}
  {{- with .Values.files }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Values.name }}}
spec:
  replicas: {{ .Values.replicaCount }}
  selector: {matchLabels: {{ toJson $labels }}}
  template:
    metadata: {labels: {{ toJson $labels }}}
    spec:
      serviceAccountName: coredns
      dnsPolicy: Default
      {{- if and .Values.exclusive .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- end }}
      containers:
        - name: coredns
          image: {{ .Values.image }}
          args: [-conf, /etc/coredns/Corefile]
          env: {{ toJson .Values.env }}
          resources: {requests: {cpu: 100m}, limits: {memory: 170Mi}}
          ports: [{name: udp-53, containerPort: 53, protocol: UDP}, {name: tcp-53, containerPort: 53}]
          readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 1}
          volumeMounts:
            - {name: config, mountPath: /etc/coredns, readOnly: true}
            - {name: custom, mountPath: /etc/coredns/custom, readOnly: true}
      volumes:
        - {name: config, configMap: {name: {{ .Values.name }}}}
        - {name: custom, configMap: {name: coredns-custom, optional: true}}
---
apiVersion: v1
kind: Service
metadata: {name: {{ .Values.service }}}
spec:
  clusterIP: 10.96.0.10
  selector: {{ toJson .Values.labels }}
  ports:
    - {name: udp-53, port: 53, protocol: UDP, targetPort: {{ ternary "udp-53" 53 .Values.namedPorts }}}
    - {name: tcp-53, port: 53, targetPort: {{ ternary "tcp-53" 53 .Values.namedPorts }}}
{{- if ne .Values.service "kube-dns" }}
---
# The prober looks this name up. With no selector, it takes no pods.
apiVersion: v1
kind: Service
metadata: {name: kube-dns}
spec: {clusterIP: None}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kube-dns, labels: {kubernetes.io/service-name: kube-dns}}
addressType: IPv4
endpoints: [{addresses: [10.96.0.10]}]
{{- end }}
{{- with .Values.custom }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns-custom}
data: {{ toJson . }}
{{- end }}
{{- if .Values.budget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ .Values.name }}}
spec: {maxUnavailable: 1, selector: {matchLabels: {{ toJson $labels }}}}
{{- end }}
{{- if .Values.autoscaler.enabled }}
---
# It only has the autoscaler's name.
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Values.name }}-autoscaler}
spec:
  selector: {matchLabels: {k8s-app: autoscaler}}
  template:
    metadata: {labels: {k8s-app: autoscaler}}
    spec: {containers: [{name: autoscaler, image: {{ .Values.autoscaler.image }}, resources: {requests: {cpu: 1m}}}]}
{{- end }}
