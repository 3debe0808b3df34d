apiVersion: v2
name: rbln-npu-operator
description: A Kubernetes operator for Rebellions NPUs
type: application
version: 0.1.0
appVersion: v0.1.0
