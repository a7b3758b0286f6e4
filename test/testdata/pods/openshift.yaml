# A pod in the shape of OpenShift's: a command that is found on PATH, and a writable /tmp.
containers:
  - name: dns
    command: [coredns]
    args: [-conf, /etc/coredns/Corefile]
    securityContext:
      readOnlyRootFilesystem: true
    volumeMounts:
      - {name: config, mountPath: /etc/coredns, readOnly: true}
      - {name: tmp, mountPath: /tmp}
volumes:
  - name: config
    configMap: {name: dns-default}
  - name: tmp
    emptyDir: {}
