apiVersion: v2
name: ilstd
description: Streaming policy evaluation with iLSTD(λ), in shards behind HAProxy
type: application
version: 1.2.0
appVersion: "1.2.0"
# A shard reads its index from the label apps.kubernetes.io/pod-index.
kubeVersion: ">=1.28.0-0"
