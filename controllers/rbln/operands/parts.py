"""Volumes, containers and scripts that several operands have."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from attrs import frozen

from rbln_operator.kinds import EnvVar
from rbln_operator.kube import Manifest
from rbln_operator.manifests import literal_env, mount, privileged

from ..api.components import Logging
from ..pods import VALIDATIONS, HostPath, Mount
from .operand import Container, OperandInputs

DRIVER_ROOT = HostPath("driver-install-dir", "/run/rbln/driver", "DirectoryOrCreate")
CDI_ROOT = HostPath("cdi-root", "/var/run/cdi", "DirectoryOrCreate")
DEVICE_SOCKETS = HostPath("devicesock", "/var/lib/kubelet/device-plugins")
HOST_ROOT = HostPath("host-root", "/")
HOST_DEV = HostPath("host-dev", "/dev")
HOST_SYS = HostPath("host-sys", "/sys")
HOST_USR_BIN = HostPath("host-usr-bin", "/usr/bin")

DRIVER_CHECK_MOUNTS = (
    HOST_ROOT.mount("/host", read_only=True, propagation="HostToContainer"),
    DRIVER_ROOT.mount(propagation="HostToContainer"),
    VALIDATIONS.mount(propagation="Bidirectional"),
)


def logging_env(prefix: str, logging: Logging | None) -> list[EnvVar]:
    logging = logging or Logging()
    return literal_env(
        **{f"{prefix}_LOG_LEVEL": logging.level, f"{prefix}_LOG_FORMAT": logging.format}
    )


def check(
    inputs: OperandInputs,
    name: str,
    *args: str,
    mounts: Sequence[Mount],
    env: Sequence[EnvVar] = (),
) -> Container:
    """An init container that waits until `rbln-validator <args>` is satisfied."""
    return Container(
        name=name,
        image=inputs.validator,
        command=["rbln-validator"],
        args=args,
        env=env,
        mounts=mounts,
    )


def wait_for_toolkit(inputs: OperandInputs) -> Container:
    return Container(
        name="toolkit-validation",
        image=inputs.validator,
        command=["sh", "-c"],
        args=[inline("wait-for-toolkit.sh")],
        mounts=[VALIDATIONS.mount(propagation="HostToContainer")],
        security=privileged(as_root=False),
    )


@cache
def _read(script: str) -> str:
    return (files(__package__) / "scripts" / script).read_text(encoding="utf-8")


def inline(script: str) -> str:
    """A script for `sh -c`, without its comments, so that rewording one restarts no pod."""
    lines = _read(script).splitlines()
    return "\n".join(line for line in lines if line and not line.lstrip().startswith("#"))


@frozen(kw_only=True)
class MountedScript:
    """A script that reaches its container through a ConfigMap, as `/bin/<key>`."""

    source: str
    config_map: str
    volume: str
    key: str
    mode: int

    @property
    def path(self) -> str:
        return f"/bin/{self.key}"

    def mount(self) -> Mount:
        source = {"name": self.config_map, "defaultMode": self.mode}
        return Mount(
            {"name": self.volume, "configMap": source},
            mount(self.volume, self.path, read_only=True, sub_path=self.key),
        )

    def objects(self, inputs: OperandInputs) -> list[Manifest]:
        metadata = {"namespace": inputs.namespace, "name": self.config_map}
        data = {self.key: _read(self.source)}
        return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}]
