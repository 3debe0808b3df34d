"""The container toolkit writes the CDI spec and sets up the container runtime."""

from pathlib import PurePosixPath

from rbln_operator.manifests import literal_env, rule, with_default_requests

from ..api.components import Check, ContainerToolkit
from ..pods import VALIDATIONS, HostPath
from .operand import Container, Operand, OperandInputs, Pod
from .parts import CDI_ROOT, DRIVER_CHECK_MOUNTS, DRIVER_ROOT, HOST_ROOT, MountedScript, check

_SOCKET_AND_CONFIG = {
    "containerd": ("/run/containerd/containerd.sock", "/etc/containerd/config.toml"),
    "crio": ("/var/run/crio/crio.sock", "/etc/crio/crio.conf.d/99-rbln.conf"),
    "docker": ("/var/run/docker.sock", "/etc/docker/daemon.json"),
}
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


def _pod(inputs: OperandInputs) -> Pod:
    toolkit, validator = inputs.spec.container_toolkit, inputs.validator
    usual_socket, usual_config = _SOCKET_AND_CONFIG[inputs.runtime]
    socket = str(_host_file(toolkit, "RBLN_CTK_DAEMON_SOCKET", usual_socket))
    config = _host_file(toolkit, "RBLN_CTK_DAEMON_CONFIG_PATH", usual_config)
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
