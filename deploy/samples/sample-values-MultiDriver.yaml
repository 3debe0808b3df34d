# Chart values: a driver for each NPU family, and a newer one on the nodes labelled env=canary.
vendorRelease: "0.7"
driver:
  enabled: true
  imagePullSecrets:
    - drivercred
  instances:
    atom:
      image:
        tag: "3.4.1"
    atom-canary:
      image:
        tag: "3.4.2"
      nodeSelector:
        rebellions.ai/npu.family: atom
        env: canary
    rebel100:
      image:
        tag: "3.7.0"
  upgradePolicy:
    autoUpgrade: true
    maxParallelUpgrades: 1
    npuPodDeletion:
      timeoutSeconds: 600
