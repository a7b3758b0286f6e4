# Values for EKS. Follow docs/distributions.md.
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchExpressions: [{key: fleetdns.io/dns, operator: Exists}]
