"""The container toolkit writes the CDI spec and sets up the container runtime.

Its pod mounts one runtime's socket, so a cluster of several runtimes has a DaemonSet for each.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

from attrs import evolve

from rbln_operator.kinds import DaemonSet
from rbln_operator.manifests import literal_env, rule, with_default_requests

from .. import names
from ..api.components import Check, ContainerToolkit
from ..pods import VALIDATIONS, HostPath
from .operand import Container, Operand, OperandInputs, Pod
from .parts import CDI_ROOT, DRIVER_CHECK_MOUNTS, DRIVER_ROOT, HOST_ROOT, MountedScript, check

_SOCKET_AND_CONFIG = {
    "containerd": ("/run/containerd/containerd.sock", "/etc/containerd/config.toml"),
    "crio": ("/var/run/crio/crio.sock", "/etc/crio/crio.conf.d/99-rbln.conf"),
    "docker": ("/var/run/docker.sock", "/etc/docker/daemon.json"),
}
RUNTIMES = tuple(_SOCKET_AND_CONFIG)
"""In order of preference for the first DaemonSet."""
UNLABELLED = "containerd"
"""The runtime of the nodes that have no label for it."""
_RUNTIME, _SOCKET, _CONFIG = (f"RBLN_CTK_DAEMON_{x}" for x in ("RUNTIME", "SOCKET", "CONFIG_PATH"))
_CONFIG_DIR = "/runtime/config-dir"
_ENTRYPOINT = MountedScript(
    source="toolkit-entrypoint.sh",
    config_map="rbln-container-toolkit-entrypoint",
    volume="rbln-container-toolkit-entrypoint",
    key="entrypoint.sh",
    mode=0o755,
)


def _host_file(toolkit: ContainerToolkit, variable: str, default: str) -> PurePosixPath:
    """Distributions such as k3s keep the runtime's files elsewhere, and `env` says where."""
    path = PurePosixPath({each.name: each.value for each in toolkit.env}.get(variable) or default)
    if not (path.is_absolute() and path.name):
        raise ValueError(
            f"{variable} in spec.containerToolkit.env is {str(path)!r}; "
            f"give the absolute path of a file on the host, such as {default}"
        )
    return path


def runtime_named(reported: str) -> str:
    """From a kubelet's `cri-o://1.31`. An unknown runtime is taken for a build of containerd."""
    return {"cri-o": "crio", "docker": "docker"}.get(reported.partition(":")[0], UNLABELLED)


def _pod(inputs: OperandInputs) -> Pod:
    toolkit, validator = inputs.spec.container_toolkit, inputs.validator
    usual_socket, usual_config = _SOCKET_AND_CONFIG[inputs.runtime]
    socket = str(_host_file(toolkit, _SOCKET, usual_socket))
    config = _host_file(toolkit, _CONFIG, usual_config)
    wait = check(
        inputs,
        "driver-validation",
        "driver",
        env=[*validator.env, *(validator.driver or Check()).env],
        mounts=DRIVER_CHECK_MOUNTS,
    )
    main = Container(
        image=toolkit,
        command=[_ENTRYPOINT.path],
        resources=with_default_requests(toolkit.resources),
        env=[
            *literal_env(
                RBLN_CTK_DAEMON_REFRESH_INTERVAL=toolkit.refresh_interval or "5s",
                RBLN_CTK_DAEMON_RUNTIME=inputs.runtime,
                RBLN_CTK_DAEMON_SOCKET=socket,
            ),
            *toolkit.env,
            *literal_env(RBLN_CTK_DAEMON_CONFIG_PATH=f"{_CONFIG_DIR}/{config.name}"),
        ],
        mounts=[
            _ENTRYPOINT.mount(),
            VALIDATIONS.mount(),
            DRIVER_ROOT.mount(),
            HOST_ROOT.mount("/host", read_only=True),
            CDI_ROOT.mount(),
            HostPath("run-rbln", "/run/rbln", "DirectoryOrCreate").mount(),
            HostPath("host-bin", "/usr/local/bin", "DirectoryOrCreate").mount(
                "/host/usr/local/bin"
            ),
            HostPath(f"{inputs.runtime}-sock", socket, "Socket").mount(),
            HostPath("runtime-config-dir", str(config.parent), "DirectoryOrCreate").mount(
                _CONFIG_DIR
            ),
        ],
    )
    return Pod(init=[wait], main=main, more={"hostPID": True})


OPERAND = Operand(
    id="container-toolkit",
    settings=lambda spec: spec.container_toolkit,
    pod=_pod,
    rules=[rule("apps", "daemonsets", "list")],
    extras=_ENTRYPOINT.objects,
)


def for_runtimes(
    toolkit: Operand, in_use: Sequence[str], first: DaemonSet | None
) -> tuple[str, list[Operand]]:
    """The runtime of the first DaemonSet, and an operand for every DaemonSet that there may be.

    Any change to the `first` restarts its pods. So it keeps its runtime while a node has that, and
    once it is kept off other runtimes' nodes it stays so, for such nodes may come and go.
    """
    served = first and (first.labels.get(names.RUNTIME) or first.containers[0].env.get(_RUNTIME))
    choices = in_use or RUNTIMES
    runtime = served if served and served in choices else choices[0]
    others = [each for each in in_use if each != runtime]
    is_mixed = others or (first and first.labels.get(names.RUNTIME) == runtime)
    variants = [
        evolve(
            _only_for(toolkit, each),
            variant=each,
            pod=partial(_pod_of_variant, toolkit, each),
            settings=toolkit.settings if each in others else lambda _: None,
        )
        for each in RUNTIMES
    ]
    return runtime, [_only_for(toolkit, runtime) if is_mixed else toolkit, *variants]


def _only_for(toolkit: Operand, runtime: str) -> Operand:
    test = {"operator": "In", "values": [runtime]}
    only_on = {
        "key": names.RUNTIME,
        **({"operator": "DoesNotExist"} if runtime == UNLABELLED else test),
    }
    return evolve(toolkit, only_on=only_on, labels={names.RUNTIME: runtime})


def _pod_of_variant(operand: Operand, runtime: str, inputs: OperandInputs) -> Pod:
    """What the spec says of the runtime and its files is meant for the first DaemonSet."""
    toolkit = inputs.spec.container_toolkit
    env = tuple(each for each in toolkit.env if each.name not in (_RUNTIME, _SOCKET, _CONFIG))
    spec = evolve(inputs.spec, container_toolkit=evolve(toolkit, env=env))
    return operand.pod(evolve(inputs, spec=spec, runtime=runtime))
