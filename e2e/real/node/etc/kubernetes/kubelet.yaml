apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509: {clientCAFile: /run/guest/ca.crt}
resolvConf: ""
# Nothing answers there, and nothing asks. Without one, each pod gets a warning event.
clusterDNS: [10.96.0.10]
makeIPTablesUtilChains: false
# No image can be pulled again, so none may be collected.
imageGCHighThresholdPercent: 100
# A driver counts as failed after eleven restarts, which would otherwise take half an hour.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
# These spare the emulated processor work that no scenario looks at.
evictionHard: {}
localStorageCapacityIsolation: false
volumeStatsAggPeriod: -1s
