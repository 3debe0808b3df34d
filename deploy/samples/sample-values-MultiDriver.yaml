# Chart values: a driver for each NPU family, and a newer one on the nodes labelled env=canary.
driver:
  enabled: true
  deployDefault: false
  imagePullSecrets:
    - drivercred
  instances:
    atom:
      image:
        tag: "3.4.1"
      nodeSelector:
        rebellions.ai/npu.family: atom
    atom-canary:
      image:
        tag: "3.5.1"
      nodeSelector:
        rebellions.ai/npu.family: atom
        env: canary
    rebel100:
      image:
        tag: "3.5.1"
      nodeSelector:
        rebellions.ai/npu.family: rebel100
  upgradePolicy:
    autoUpgrade: true
    maxParallelUpgrades: 1
    npuPodDeletion:
      timeoutSeconds: 600
