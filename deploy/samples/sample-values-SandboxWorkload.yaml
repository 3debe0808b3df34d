# Chart values: NPUs passed through to virtual machines. The hosts need an IOMMU.
# Virtual functions also need driver.enabled, as only the driver and RSMD can make them.
vendorRelease: "0.7"
workloadType: vm-passthrough
sandboxDevicePlugin:
  enabled: true
deviceConfigManager:
  enabled: true
devicePlugin:
  enabled: false
metricsExporter:
  enabled: false
containerToolkit:
  enabled: false
