apiVersion: v2
name: distribution
description: Stock CoreDNS in the shape that a distribution gives it. It uses kubeadm's ServiceAccount and image.
version: 1.0.0
