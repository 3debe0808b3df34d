# Chart values: NPUs for containers, on hosts that have their own driver. These are the defaults.
workloadType: container
devicePlugin:
  enabled: true
driver:
  enabled: false
