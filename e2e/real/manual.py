"""Follows docs/install.md, with images that the guests have."""

import asyncio
from functools import reduce

import yaml

from e2e.install_page import block

from . import images

NAMESPACE = "rbln-system"
PATIENCE = 600
_OPERANDS = ("devicePlugin", "containerToolkit", "validator", "driver.manager")
_STAND_IN = {"registry": images.REGISTRY, "repository": "stand-in/operand", "tag": images.OF_0_6}
_SMALL = {"requests": {"cpu": "10m", "memory": "40Mi"}}
_OURS = {
    # The page installs 0.7, which the scenario `newer-release` moves to.
    "vendorRelease": "0.6",
    "driver.instances": {},
    "operator.image.registry": images.REGISTRY,
    "operator.image.tag": images.FIRST_BUILD,
    "operator.registryCA": {"configMap": "registry-ca", "key": "ca.crt"},
    "operator.nodeSelector": {"kubernetes.io/hostname": "npu-2"},
    "maintenance.enabled": True,
    "ascend.enabled": True,
    **{f"{name}.image": _STAND_IN for name in _OPERANDS},
    # The default requests do not fit on one processor.
    **{f"{name}.resources": _SMALL for name in ("devicePlugin", "containerToolkit", "driver")},
    # These two start behind the same gate as the device plugin, and would only cost time.
    "metricsExporter.enabled": False,
    "npuFeatureDiscovery.enabled": False,
    "driver.smd.image": {"registry": images.REGISTRY, "repository": "stand-in/operand"},
    "driver.image.registry": images.REGISTRY,
    "driver.image.tag": images.OLD,
    "driver.upgradePolicy.autoUpgrade": True,
    "driver.upgradePolicy.onFailure": "Rollback",
}
TO_0_7 = {
    "vendorRelease": "0.7",
    "driver.deployDefault": True,
    "driver.instances": {"atom": None, "rebel100": None},
    "validator.image": _STAND_IN | {"tag": images.OF_0_7},
    "deviceConfigManager": {
        "enabled": True,
        "image": _STAND_IN | {"tag": images.OF_0_7},
        "resources": _SMALL,
    },
}


class Manual:
    def __init__(self, plane):
        self._plane, self._folder = plane, plane.directory / "checkout"
        self._folder.mkdir()
        (self._folder / "deploy").symlink_to(images.ROOT / "deploy")
        self.values = yaml.safe_load(block("Install the chart", "yaml"))
        self.edit(_OURS)

    async def install(self):
        preparation, helm, rest = block("Install the chart", "sh").partition("helm install")
        trust = f"create configmap registry-ca -n {NAMESPACE} --from-file={self._plane.ca_file}"
        await self._type(f"{preparation}kubectl {trust}\n{helm}{rest}")

    async def upgrade(self, values):
        self.edit(values)
        await self._type(block("Upgrade", "sh"))

    async def uninstall(self):
        await self._type(block("Uninstall", "sh"))

    def edit(self, values):
        """Change `values.yaml`. The keys are dotted."""
        for path, value in values.items():
            *parents, key = path.split(".")
            parent = reduce(lambda level, name: level.setdefault(name, {}), parents, self.values)
            parent[key] = value
        (self._folder / "values.yaml").write_text(yaml.safe_dump(self.values))

    async def _type(self, commands):
        env = self._plane.environ | {"NAME": "stand-in", "PASSWORD": "stand-in"}
        argv = ["env", f"--chdir={self._folder}", "sh", "-exc", commands]
        shell = self._plane.spawn(argv, name="shell", env=env)
        assert await asyncio.to_thread(shell.wait, PATIENCE) == 0, shell.log()
