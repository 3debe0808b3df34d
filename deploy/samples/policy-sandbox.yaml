# NPUs passed through to virtual machines. The hosts need an IOMMU.
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: rbln-cluster-policy
spec:
  workloadType: vm-passthrough
  sandboxDevicePlugin:
    version: v0.2.0
  deviceConfigManager:
    enabled: true
    version: v0.1.0
  validator:
    version: v0.7.0
  npuFeatureDiscovery:
    version: v0.3.0
  devicePlugin:
    enabled: false
  metricsExporter:
    enabled: false
  containerToolkit:
    enabled: false
  driver: {}
