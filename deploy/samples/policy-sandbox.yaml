# NPUs passed through to virtual machines. The hosts need an IOMMU.
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: rbln-cluster-policy
spec:
  workloadType: vm-passthrough
  sandboxDevicePlugin:
    version: v0.1.1
  vfioManager:
    version: v1.0.0
    driverManager:
      version: v0.3.0
  npuFeatureDiscovery:
    version: v0.2.3
  devicePlugin:
    enabled: false
  metricsExporter:
    enabled: false
  containerToolkit:
    enabled: false
  driver: {}
