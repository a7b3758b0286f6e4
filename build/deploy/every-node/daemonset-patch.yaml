- {op: replace, path: /kind, value: DaemonSet}
- {op: replace, path: /metadata/name, value: fleetdns}
- {op: replace, path: /metadata/labels, value: {app.kubernetes.io/name: fleetdns}}
# The selector lacks k8s-app, so a patch can take that label off the pods, and keep them out of kube-dns for a trial.
- {op: replace, path: /spec/selector/matchLabels, value: {app.kubernetes.io/name: fleetdns}}
- {op: add, path: /spec/template/metadata/labels/app.kubernetes.io~1name, value: fleetdns}
# No pod goes until its successor on the same node has been ready for a while.
- {op: move, from: /spec/strategy, path: /spec/updateStrategy}
- {op: replace, path: /spec/updateStrategy/rollingUpdate/maxSurge, value: 10%}
- {op: replace, path: /spec/template/spec/tolerations, value: [{operator: Exists}]}
- {op: remove, path: /spec/template/spec/affinity}
