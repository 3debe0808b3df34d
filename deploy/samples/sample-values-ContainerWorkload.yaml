# Chart values: NPUs for containers, on hosts that have their own driver.
vendorRelease: "0.7"
workloadType: container
devicePlugin:
  enabled: true
driver:
  enabled: false
