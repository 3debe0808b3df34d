# Chart values: NPUs through Dynamic Resource Allocation. It needs Kubernetes 1.34 or later.
# Pods that ask for rebellions.ai/npu also need the feature gate DRAExtendedResource.
vendorRelease: "0.7"
draKubeletPlugin:
  enabled: true
devicePlugin:
  enabled: false
