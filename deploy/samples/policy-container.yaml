# NPUs for containers, with driver upgrades one node at a time.
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: rbln-cluster-policy
spec:
  workloadType: container
  devicePlugin:
    version: v0.6.0
  metricsExporter:
    version: v0.5.0
  npuFeatureDiscovery:
    version: v0.3.0
  containerToolkit:
    version: v0.2.7
  sandboxDevicePlugin:
    enabled: false
  deviceConfigManager:
    enabled: false
    version: v0.1.0
  validator:
    version: v0.7.0
  driver:
    upgradePolicy:
      autoUpgrade: true
      maxParallelUpgrades: 1
      podDeletion:
        timeoutSeconds: 600
