"""A real Kubernetes control plane on loopback."""

import contextlib
import http.client
import os
import shutil
import signal
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from ._audit import AuditLog, audit_policy
from ._binaries import fetch_binaries
from ._errors import ClusterError
from ._processes import Process, ProcessGroup, reserve_port

_PACKAGES = (
    "etcd==3.4.16",
    "kubernetes-server==1.34.3",
    "kubernetes-client==1.34.3",
    "kubernetes-helm=4.2",
)
_COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
_PROGRAMS = (*_COMPONENTS, "kubectl", "helm")

# No node lifecycle controller: it would take nodes without a heartbeat for dead.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolumeclaim-protection",
    "pod-garbage-collector",
    "replicaset",
    "replicationcontroller",
    "resourceclaim",
    "resourcequota",
    "serviceaccount",
    "serviceaccount-token",
    "statefulset",
    "taint-eviction",
    "ttl-after-finished",
)
_SOFT_MEMORY_LIMITS = {
    "kube-apiserver": "7GiB",
    "kube-controller-manager": "3GiB",
    "kube-scheduler": "2GiB",
}
# A socket in our private directory: etcd has no authentication, and needs no port this way.
_ETCD_URL = "unix://etcd:0"
_ETCD_PEER_URL = "unix://etcd-peer:0"

_ADMINS = ("system:masters",)
_OWN_USER = "system:control-plane"
_PATIENCE = 180.0
_LOG_LINES_SHOWN = 15


class ControlPlane:
    """etcd, kube-apiserver, kube-controller-manager and kube-scheduler, with no nodes.

        with ControlPlane() as control_plane:
            print(control_plane.kubectl("get", "namespaces"))

    The programs are fetched on first use, unless RBLN_OPERATOR_BINARIES names a folder that holds
    them. No process and no file outlives `stop()`, or this process, however it ends. The
    attributes are there once it has started.

    Without `watch_cache`, watches are served from etcd, and so resume with no gap after
    `restart_api_server()`.
    """

    server: str
    """The API server's URL."""
    ca_file: Path
    """The authority behind the server's and the clients' certificates."""
    kubeconfig: Path
    """For the user `admin`, who may do anything."""
    directory: Path
    """Holds the data, the credentials and the logs."""
    audit: AuditLog

    _packages: Sequence[str] = _PACKAGES
    _feature_gates = "DRAExtendedResource=true"

    def __init__(self, *, watch_cache: bool = True) -> None:
        self._watch_cache = watch_cache
        self._running: ProcessGroup | None = None
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once pods can be created in `default`, or raise `ClusterError`."""
        if self._running is not None:
            raise ClusterError("the control plane is already running; stop() it first")
        self._binaries = fetch_binaries(self._packages, _PROGRAMS)
        try:
            self._prepare()
            self._start_etcd()
            self._start_kubernetes()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """End every process, spawned ones first, and remove the directory. Safe to repeat."""
        self._running = None
        self._cleanup.close()

    def restart_api_server(self) -> None:
        """Kill the API server, and return when a new one is ready on the same port and data."""
        self._kill("kube-apiserver")
        self._start_api_server()

    def back_up(self) -> Path:
        """A copy of etcd's data as it is now, for `restore`."""
        backup, etcd = Path(tempfile.mkdtemp(dir=self._group().directory)), self._components["etcd"]
        etcd.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, etcd.pid, os.WSTOPPED)
            shutil.copytree(self.directory / "etcd", backup, dirs_exist_ok=True)
        finally:
            etcd.send_signal(signal.SIGCONT)
        return backup

    def restore(self, backup: Path, *, restart: bool = True) -> None:
        """Put etcd back to a backup, so that resource versions go backwards.

        Without `restart`, the other components run on, with caches that are wrong from then on.
        """
        for name in reversed(_COMPONENTS) if restart else ["etcd"]:
            self._kill(name)
            del self._components[name]
        (self.directory / "etcd:0").unlink()
        shutil.rmtree(self.directory / "etcd")
        shutil.copytree(backup, self.directory / "etcd")
        self._start_etcd()
        if restart:
            self._start_kubernetes()

    def restart_controller_manager(self) -> None:
        """Start the built-in controllers afresh, so that they know every CRD installed by now.

        Left alone, the garbage collector looks for new kinds only every 30 seconds.
        """
        self._kill("kube-controller-manager")
        self._start_controller_manager()

    def binary(self, name: str) -> Path:
        """The path of kubectl, helm or one of the four components."""
        self._group()
        if name not in _PROGRAMS:
            raise ClusterError(f"no program {name!r} here; choose from {', '.join(_PROGRAMS)}")
        return self._binaries / name

    def certificate_for(self, user: str, groups: Sequence[str] = _ADMINS) -> tuple[Path, Path]:
        """The files of a client certificate and its key."""
        self._group()
        return self._authority.client(user, groups)

    def kubeconfig_for(self, user: str, groups: Sequence[str] = _ADMINS) -> Path:
        """A new kubeconfig with its own name in the audit log. `groups=()` grants nothing."""
        from ._pki import embedded, write_kubeconfig

        certificate, key = self.certificate_for(user, groups)
        return write_kubeconfig(
            certificate.with_suffix(".kubeconfig"),
            {"server": self.server, "certificate-authority-data": embedded(self.ca_file)},
            {"client-certificate-data": embedded(certificate), "client-key-data": embedded(key)},
        )

    @property
    def environ(self) -> dict[str, str]:
        """A copy of `os.environ` in which kubectl, helm and operators find only this cluster."""
        self._group()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("KUBERNETES_SERVICE_", "KUBERNETES_MASTER", "HELM_"))
            and name.lower() not in ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
        }
        return inherited | {
            "PATH": os.pathsep.join([str(self._binaries), *os.get_exec_path()]),
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.directory / "kubectl"),
            "KUBERC": "off",
            "HELM_CACHE_HOME": str(self.directory / "helm"),
            "HELM_CONFIG_HOME": str(self.directory / "helm"),
            "HELM_DATA_HOME": str(self.directory / "helm"),
        }

    def kubectl(
        self,
        *args: str | os.PathLike[str],
        input: str | None = None,  # noqa: A002 (subprocess's name for it)
        check: bool = True,
    ) -> str:
        """Run kubectl as `admin` and return its output. With `check`, failing is a ClusterError."""
        done = subprocess.run(
            [self.binary("kubectl"), *args],
            input=input or "",
            env=self.environ,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if check and done.returncode:
            command = " ".join(os.fspath(arg) for arg in args)
            raise ClusterError(f"kubectl {command} failed: {done.stderr.strip()}")
        return done.stdout

    def spawn(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        name: str,
        env: Mapping[str, str] | None = None,
    ) -> Process:
        """Start a process that ends, at the latest, with the control plane.

        `env` is its whole environment, by default `environ`.
        """
        return self._group().spawn(argv, name=name, env=self.environ if env is None else env)

    def _group(self) -> ProcessGroup:
        if self._running is None:
            raise ClusterError("the control plane is not running; start() it first")
        return self._running

    def _prepare(self) -> None:
        from ._pki import Authority  # cryptography is slow to import.

        self._port: int = self._cleanup.enter_context(reserve_port()).getsockname()[1]
        self._running = ProcessGroup(prefix="rbln-cluster-")
        self._cleanup.callback(self._running.close)
        self._components: dict[str, Process] = {}
        self.directory = self._running.directory
        self.server = f"https://127.0.0.1:{self._port}"
        self._authority = Authority(self.directory / "pki")
        self._token_key = self._authority.signing_key()
        self.ca_file = self._authority.file
        self.kubeconfig = self.kubeconfig_for("admin")
        self._tls = ssl.create_default_context(cafile=self.ca_file)
        self._tls.load_cert_chain(*self.certificate_for(_OWN_USER))
        self.audit = AuditLog(self.directory / "audit.log")
        policy = audit_policy(ignored_users=[_OWN_USER, "system:apiserver"])
        (self.directory / "audit-policy.json").write_bytes(policy)

    def _start_etcd(self) -> None:
        self._launch("etcd", *self._etcd_flags())
        self._wait_until((self.directory / "etcd:0").exists, "etcd")

    def _start_kubernetes(self) -> None:
        self._start_api_server()
        self._launch("kube-scheduler", *self._client_flags())
        self._start_controller_manager()

    def _etcd_flags(self) -> list[str]:
        return [
            "--data-dir=etcd",
            f"--listen-client-urls={_ETCD_URL}",
            f"--advertise-client-urls={_ETCD_URL}",
            f"--listen-peer-urls={_ETCD_PEER_URL}",
            f"--initial-advertise-peer-urls={_ETCD_PEER_URL}",
            f"--initial-cluster=default={_ETCD_PEER_URL}",
            "--unsafe-no-fsync",
            # The API server cannot ask an etcd this old how far it has come. Unless it is told,
            # a watch with no resourceVersion on a quiet kind fails as "too large".
            "--experimental-watch-progress-notify-interval=1s",
            # A lone member still waits for an election. Its requests time out after 5 s plus
            # twice this, so a shorter wait costs little.
            "--heartbeat-interval=50",
            "--election-timeout=250",
        ]

    def _start_api_server(self) -> None:
        certificate, key = self._authority.server()
        self._launch(
            "kube-apiserver",
            f"--etcd-servers={_ETCD_URL}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            "--permit-port-sharing",  # with our reservation
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={self.ca_file}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._token_key}",
            f"--service-account-signing-key-file={self._token_key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--allow-privileged",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=1000000",  # Megabytes. Rotation would void the marks.
            "--profiling=false",
            f"--watch-cache={str(self._watch_cache).lower()}",
            f"--feature-gates={self._feature_gates}",
        )
        self._wait_until(lambda: self._serves("/readyz"), "kube-apiserver")

    def _start_controller_manager(self) -> None:
        self._launch(
            "kube-controller-manager",
            *self._client_flags(),
            f"--service-account-private-key-file={self._token_key}",
            "--controllers=" + ",".join(f"{name}-controller" for name in _CONTROLLERS),
        )
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        self._wait_until(lambda: self._serves(account), "kube-controller-manager")

    def _client_flags(self) -> list[str]:
        return [
            f"--kubeconfig={self.kubeconfig_for(_OWN_USER)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            f"--feature-gates={self._feature_gates}",
        ]

    def _launch(self, name: str, *flags: str) -> None:
        # Nothing is inherited: ETCD_* and KUBE_* variables would change how they behave.
        env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if name == "etcd" else {}
        env["GOGC"] = "300"  # A test run is short of CPU sooner than of memory,
        env["GOMEMLIMIT"] = _SOFT_MEMORY_LIMITS.get(name, "off")  # but for a large fleet.
        self._components[name] = self._group().spawn(
            [self.binary(name), *flags], name=name, env=env, cwd=self.directory
        )

    def _kill(self, name: str) -> None:
        self._group()
        self._components[name].kill()
        self._components[name].wait()

    def _wait_until(self, ready: Callable[[], bool], name: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while True:
            done = ready()
            for process in self._components.values():
                if process.poll() is not None:
                    raise _failure(process, f"exited with status {process.returncode}")
            if done:
                return
            if time.monotonic() > deadline:
                raise _failure(self._components[name], f"was not ready after {_PATIENCE:.0f} s")
            time.sleep(0.05)

    def _serves(self, path: str) -> bool:
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self._port, context=self._tls, timeout=10
        )
        with contextlib.closing(connection):
            try:
                connection.request("GET", path)
                return connection.getresponse().status == http.client.OK
            except (OSError, http.client.HTTPException):
                return False


def _failure(process: Process, what: str) -> ClusterError:
    lines = process.log().splitlines()[-_LOG_LINES_SHOWN:]
    return ClusterError("\n  ".join([f"{process.name} {what}; its log ends:", *lines]))
