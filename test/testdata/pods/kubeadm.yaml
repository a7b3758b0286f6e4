# A pod in the shape of kubeadm's: the image's entrypoint, and one capability.
containers:
  - name: coredns
    args: [-conf, /etc/coredns/Corefile]
    resources:
      limits: {memory: 170Mi}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
    volumeMounts:
      - {name: config, mountPath: /etc/coredns, readOnly: true}
volumes:
  - name: config
    configMap:
      name: coredns
      items: [{key: Corefile, path: Corefile}]
