# NPUs for containers, with driver upgrades one node at a time.
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: rbln-cluster-policy
spec:
  workloadType: container
  devicePlugin:
    version: v0.5.0
  metricsExporter:
    version: v0.4.0
  npuFeatureDiscovery:
    version: v0.2.3
  containerToolkit:
    version: v0.2.6
  sandboxDevicePlugin:
    enabled: false
  vfioManager:
    enabled: false
  driver:
    upgradePolicy:
      autoUpgrade: true
      maxParallelUpgrades: 1
      podDeletion:
        timeoutSeconds: 600
