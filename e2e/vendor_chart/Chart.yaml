apiVersion: v2
name: rbln-npu-operator-chart
description: A stand-in for the vendor's chart, written from its documented names and labels
version: 0.6.0
appVersion: v0.6.0
