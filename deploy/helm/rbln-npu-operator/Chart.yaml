apiVersion: v2
name: rbln-npu-operator
description: A Kubernetes operator for Rebellions NPUs
type: application
version: 0.1.0
appVersion: v0.1.0
# The -0 admits versions such as v1.29.4-eks-1, which would otherwise count as pre-releases.
kubeVersion: ">=1.29.0-0"
