operator:
  image: {registry: docker.io, repository: rebellions/rbln-npu-operator, tag: ""}
validator:
  image: {tag: ""}
driver:
  enabled: false
  image: {registry: repo.rebellions.ai, repository: rebellions/rbln-driver, tag: "3.5.1"}
  upgradePolicy:
    autoUpgrade: false
    npuPodDeletion: {timeoutSeconds: 300}
    reboot: {enable: false}
