# Chart values: NPUs passed through to virtual machines. The hosts need an IOMMU.
workloadType: vm-passthrough
sandboxDevicePlugin:
  enabled: true
vfioManager:
  enabled: true
devicePlugin:
  enabled: false
metricsExporter:
  enabled: false
containerToolkit:
  enabled: false
