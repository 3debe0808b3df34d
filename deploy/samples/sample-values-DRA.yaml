# Chart values: NPUs through Dynamic Resource Allocation. It needs Kubernetes 1.34 or later.
draKubeletPlugin:
  enabled: true
devicePlugin:
  enabled: false
