# Values for AKS, where fleetdns is a second DNS for the pods that ask for it. Follow docs/distributions.md.
dns: {joinKubeDNS: false}
service: {enabled: true}
extraVolumes:
  - name: custom
    configMap: {name: coredns-custom, optional: true}
extraVolumeMounts:
  - {name: custom, mountPath: /etc/coredns/custom, readOnly: true}
