# The releases of the vendor's operator, oldest first. The value vendorRelease picks one.
#
#   defaults  For the values that are unset.
#   marks     Patterns of the values that no earlier release has.
#   lacks     Values that are accepted, and have no effect.
#   binder    The component without which no virtual machine is served.

- name: "0.6"
  lacks: [deviceConfigManager]
  binder: vfioManager
  defaults:
    validator: {image: {tag: v0.6.0}}
    devicePlugin: {image: {tag: v0.5.0}, useGenericResourceName: true}
    draKubeletPlugin: {image: {tag: v0.2.1}, driverName: npu.rebellions.ai}
    metricsExporter: {image: {tag: v0.4.0}}
    npuFeatureDiscovery: {image: {tag: v0.2.3}}
    containerToolkit: {image: {tag: v0.2.6}}
    sandboxDevicePlugin: {image: {tag: v0.1.1}}
    vfioManager:
      enabled: false
      image:
        registry: docker.io
        repository: rebellions/rbln-vfio-manager
        tag: v1.0.1
        pullPolicy: IfNotPresent
      driverManager:
        image:
          registry: docker.io
          repository: rebellions/rbln-k8s-driver-manager
          tag: v0.3.0
          pullPolicy: IfNotPresent
        env: []
    driver:
      deployDefault: true
      image: {tag: "3.5.1"}
      manager: {image: {tag: v0.3.0}}

- name: "0.7"
  marks: [deviceConfigManager, '\w+\.updateStrategy']
  lacks: [vfioManager, devicePlugin.useGenericResourceName, draKubeletPlugin.driverName]
  binder: deviceConfigManager
  defaults:
    validator: {image: {tag: v0.7.0}}
    devicePlugin: {image: {tag: v0.6.0}}
    draKubeletPlugin: {image: {tag: v0.3.0}}
    metricsExporter: {image: {tag: v0.5.0}}
    npuFeatureDiscovery: {image: {tag: v0.3.0}}
    containerToolkit: {image: {tag: v0.2.7}}
    sandboxDevicePlugin: {image: {tag: v0.2.0}}
    deviceConfigManager:
      enabled: false
      image:
        registry: docker.io
        repository: rebellions/k8s-device-config-manager
        tag: v0.1.0
        pullPolicy: IfNotPresent
      env: []
    driver:
      deployDefault: false
      image: {tag: "3.5.1"}
      manager: {image: {tag: v0.4.0}}
      instances:
        atom:
          image: {tag: "3.4.1"}
          nodeSelector: {rebellions.ai/npu.family: atom}
        rebel100:
          image: {tag: "3.7.0"}
          nodeSelector: {rebellions.ai/npu.family: rebel100}
