# Values for k3s. Follow docs/distributions.md.
extraVolumes:
  # k3s keeps the nodes' names in its own ConfigMap.
  - name: node-hosts
    configMap: {name: coredns, optional: true, items: [{key: NodeHosts, path: NodeHosts}]}
  - name: custom
    configMap: {name: coredns-custom, optional: true}
extraVolumeMounts:
  # A file that is mounted alone would never be updated, so this one has a folder.
  - {name: node-hosts, mountPath: /etc/coredns/k3s, readOnly: true}
  - {name: custom, mountPath: /etc/coredns/custom, readOnly: true}
