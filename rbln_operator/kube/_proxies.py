"""Which proxy, if any, stands between us and the server, by kubectl's rules."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from ._errors import ConfigError


def parse_proxy(text: str, where: str) -> URL:
    """A proxy's URL. Errors do not quote it, since it may hold a password."""
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        proxy = URL()
    if proxy.scheme.startswith("socks"):
        raise ConfigError(
            f"{where} is a SOCKS proxy, which is not supported; "
            "use an HTTP proxy, or forward a port and set tls-server-name"
        )
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ConfigError(f"{where} is not a proxy's URL; write it as http://host:port")
    return proxy


def proxy_from_environment(server: URL, environ: Mapping[str, str]) -> URL | None:
    """The proxy in HTTPS_PROXY or HTTP_PROXY, unless `server` is local or in NO_PROXY."""

    def setting(name: str) -> str:
        return (environ.get(name) or environ.get(name.lower(), "")).strip()

    variable = f"{server.scheme.upper()}_PROXY"
    host = server.raw_host or ""
    address = _address(host)
    if not setting(variable) or host == "localhost" or (address and address.is_loopback):
        return None
    exemptions = setting("NO_PROXY").lower().split(",")
    if any(_covers(entry.strip(), host, server.port) for entry in exemptions):
        return None
    return parse_proxy(setting(variable), variable)


def _covers(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    address = _address(host)
    if not _address(entry):
        entry = entry.removesuffix(f":{port}")
    if address:
        with suppress(ValueError):
            return address in ip_network(entry.strip("[]"), strict=False)
        return False
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
