apiVersion: v2
name: fleetdns
description: Cluster DNS from CoreDNS with the plugins clusterrecords, seqforward and azuresync
type: application
version: 0.1.0
# This is the tag that "make push" gives the image.
appVersion: 1.15.0-fleetdns-0.1.0
# The disruption budget's unhealthyPodEvictionPolicy needs it.
kubeVersion: ">=1.27.0-0"
