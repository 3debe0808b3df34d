# This driver serves the ATOM nodes. For Rebel100, add one with that family and the version 3.7.0.
apiVersion: rebellions.ai/v1alpha1
kind: RBLNDriver
metadata:
  name: rbln-driver-atom
spec:
  nodeSelector:
    rebellions.ai/npu.family: atom
  registry: repo.rebellions.ai
  version: "3.4.1"
  imagePullSecrets:
    - drivercred
  manager:
    version: v0.4.0
  smd:
    registry: repo.rebellions.ai
