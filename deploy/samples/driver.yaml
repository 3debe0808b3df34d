# With no nodeSelector, this driver serves every NPU node that no other RBLNDriver claims.
apiVersion: rebellions.ai/v1alpha1
kind: RBLNDriver
metadata:
  name: rbln-driver
spec:
  registry: repo.rebellions.ai
  version: "3.5.1"
  imagePullSecrets:
    - drivercred
  manager:
    version: v0.3.0
  smd:
    registry: repo.rebellions.ai
