"""Finding the cluster: where its API server is, how to trust it and who we are to it."""

import base64
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen
from yarl import URL

from ._credentials import Credential, Credentials, StoredCredentials, bearer_from_file
from ._documents import Section, read_file, shown
from ._errors import ConfigError
from ._kubeconfig import Context, select_context
from ._proxies import parse_proxy, proxy_from_environment
from ._tls import Trust
from ._users import credentials_for, refuse_impersonation

_SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_TLS_SETTINGS = ("certificate-authority", "certificate-authority-data", "tls-server-name")


@frozen
class Route:
    """What a transport needs besides the server's URL."""

    credentials: Credentials
    proxy: URL | None = field(default=None, repr=False)
    tls_server_name: str | None = None
    compress: bool = True


@frozen
class Connection:
    """How to reach one API server. Get one from `load_connection`.

    It holds no socket. Any number of clients may share it, on one event loop at a time.
    """

    server: str
    namespace: str
    """The context's or the pod's; "" if none is set."""
    context: str
    """The kubeconfig context's name; "" in a pod."""
    in_cluster: bool
    _route: Route = field(repr=False)


def load_connection(
    kubeconfig: str | Path | None = None,
    context: str | None = None,
    *,
    environ: Mapping[str, str] | None = None,
) -> Connection:
    """Use the first there is of: `kubeconfig`, KUBECONFIG, the pod's account, ~/.kube/config.

    Naming a `context` rules out the pod's account. Only files are read here: a credential plugin
    first runs with the first request. Raises ConfigError.
    """
    environ = os.environ if environ is None else environ
    if kubeconfig:
        return _from_files([Path(kubeconfig)], context, environ)

    listed = [Path(name) for name in environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    if listed:
        paths = [path for path in dict.fromkeys(listed) if _is_there(path)]
        if not paths:
            # Falling back could mean operating on another cluster than the one meant.
            names = shown(Path(environ["KUBECONFIG"]))
            raise ConfigError(f"no file in KUBECONFIG exists: {names}; correct it or unset it")
        return _from_files(paths, context, environ)

    account = Path(environ.get("RBLN_OPERATOR_SERVICE_ACCOUNT_DIR") or _SERVICE_ACCOUNT_DIR)
    in_pod = bool(environ.get("KUBERNETES_SERVICE_HOST")) and not context
    if in_pod and _is_there(account / "token"):
        return _from_pod(account, environ)

    default = _home(environ) / ".kube" / "config"
    if _is_there(default):
        return _from_files([default], context, environ)
    if in_pod:
        raise ConfigError(
            f"this pod has no service-account token in {shown(account)}; "
            "set automountServiceAccountToken: true, or pass --kubeconfig"
        )
    raise ConfigError(f"no kubeconfig at {shown(default)}; pass --kubeconfig or set KUBECONFIG")


def _home(environ: Mapping[str, str]) -> Path:
    home = environ.get("HOME") or environ.get("USERPROFILE")
    return Path(home or os.path.expanduser("~"))  # noqa: PTH111 - Path.home() raises for a bare UID


def _is_there(path: Path) -> bool:
    """True also for a file that we may not see: reading it will say what is wrong."""
    try:
        path.stat()
    except (OSError, ValueError) as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _from_pod(account: Path, environ: Mapping[str, str]) -> Connection:
    host = environ["KUBERNETES_SERVICE_HOST"].strip("[]")
    port = environ.get("KUBERNETES_SERVICE_PORT") or "443"
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    server = _server_url(f"https://{address}", "KUBERNETES_SERVICE_HOST and _PORT")
    authority = partial(read_file, account / "ca.crt", "the service account's CA")
    trust = Trust(f"service account in {shown(account)}", authority(), read_authority=authority)

    def token() -> Credential:
        return Credential(bearer_from_file(account / "token"))

    credentials = StoredCredentials(trust, token(), token)
    namespace = b""
    if _is_there(account / "namespace"):
        namespace = read_file(account / "namespace", "the pod's namespace")
    return Connection(
        server=str(server),
        namespace=namespace.decode(errors="replace").strip(),
        context="",
        in_cluster=True,
        route=Route(credentials, proxy_from_environment(server, environ)),
    )


def _from_files(paths: Sequence[Path], name: str | None, environ: Mapping[str, str]) -> Connection:
    context = select_context(paths, name)
    reread = partial(_reread, [path.absolute() for path in paths], context)
    cluster, user = context.cluster, context.user
    if user:
        refuse_impersonation(user)
    server = _server_of(cluster)
    if server.scheme == "http":
        # As in kubectl, credentials never travel in the clear.
        credentials = Credentials(Trust(cluster.where, insecure=True), Credential())
    elif user is None:
        raise ConfigError(f"{context.where}: its user is not defined; add it, or name another")
    else:
        trust = _trust_of(cluster)
        trust = evolve(trust, read_authority=lambda: _trust_of(reread().cluster).authority)
        told = _for_plugins(cluster, trust)
        credentials = credentials_for(user, trust, told, environ, lambda: reread().user)

    if proxy_url := cluster.text("proxy-url"):
        proxy: URL | None = parse_proxy(proxy_url, f"{cluster.where}: proxy-url")
    else:
        proxy = proxy_from_environment(server, environ)
    return Connection(
        server=str(server).rstrip("/"),
        namespace=context.namespace,
        context=context.name,
        in_cluster=False,
        route=Route(
            credentials,
            proxy,
            tls_server_name=cluster.text("tls-server-name") or None,
            compress=not cluster.flag("disable-compression"),
        ),
    )


def _reread(paths: Sequence[Path], first: Context) -> Context:
    """The context as its files have it now. What is meant for another server is never used."""
    with suppress(ConfigError):
        latest = select_context(paths, first.name)
        if _server_of(latest.cluster) == _server_of(first.cluster):
            return latest
    return first


def _server_of(cluster: Section) -> URL:
    server = cluster.text("server").strip()
    if not server:
        raise cluster.error("server is not set; add the API server's URL")
    if "://" not in server:
        tls = cluster.flag("insecure-skip-tls-verify") or any(map(cluster.text, _TLS_SETTINGS))
        server = f"{'https' if tls else 'http'}://{server}"
    return _server_url(server, cluster.where)


def _server_url(text: str, where: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    host = url.raw_host or ""
    if url.scheme not in ("http", "https") or not host.isprintable() or len(host.split()) != 1:
        raise ConfigError(f"{where}: the server is not a valid URL; write it as https://host:port")
    if url.user or url.password:
        raise ConfigError(f"{where}: the server's URL holds a login; move it to the user entry")
    return url.with_query(None).with_fragment(None)


def _trust_of(cluster: Section) -> Trust:
    authority = cluster.file_or_data("certificate-authority")
    insecure = cluster.flag("insecure-skip-tls-verify")
    if insecure and authority:
        raise cluster.error(
            "both insecure-skip-tls-verify and a certificate authority are set; remove one"
        )
    if isinstance(authority, Path):
        authority = read_file(authority, "certificate-authority")
    return Trust(cluster.where, authority, insecure)


def _for_plugins(cluster: Section, trust: Trust) -> dict[str, Any]:
    """The cluster as `provideClusterInfo` describes it."""
    extensions = {e.text("name"): e.values.get("extension") for e in cluster.sections("extensions")}
    settings = {
        "server": cluster.text("server"),
        "tls-server-name": cluster.text("tls-server-name"),
        "insecure-skip-tls-verify": trust.insecure,
        "certificate-authority-data": base64.b64encode(trust.authority or b"").decode(),
        "proxy-url": cluster.text("proxy-url"),
        "disable-compression": cluster.flag("disable-compression"),
    }
    given = {key: value for key, value in settings.items() if value}
    return {**given, "config": extensions.get(_PLUGIN_EXTENSION)}
