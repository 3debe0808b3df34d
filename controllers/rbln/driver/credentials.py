"""Registry logins, from image pull Secrets."""

import base64
import re
from collections.abc import Iterable

import orjson

from rbln_operator import Client, Key
from rbln_operator.kinds import Secret
from rbln_operator.kube import KubeError

DOCKER_HUB = "registry-1.docker.io"


def canonical_host(address: str) -> str:
    """One spelling for the many ways in which people name a registry."""
    host = re.sub(r"^[a-z]+://", "", address.strip().lower()).partition("/")[0]
    host = re.sub(r":(443|80)$", "", host)
    return DOCKER_HUB if host in ("docker.io", "index.docker.io") else host


def logins_in(secret: Secret) -> dict[str, str]:
    """By canonical host, `user:password` in base64. Raises `ValueError` if it is malformed."""
    try:
        if secret.type == "kubernetes.io/dockerconfigjson":
            entries = orjson.loads(base64.b64decode(secret.data[".dockerconfigjson"]))["auths"]
        elif secret.type == "kubernetes.io/dockercfg":
            entries = orjson.loads(base64.b64decode(secret.data[".dockercfg"]))
        else:
            raise ValueError("its type is not kubernetes.io/dockerconfigjson")
        logins = {}
        for address, entry in entries.items():
            if entry.get("auth"):  # which wins, as it does for the kubelet
                login = base64.b64decode(entry["auth"] + "==")
            else:
                login = f"{entry.get('username', '')}:{entry.get('password', '')}".encode()
            if login != b":":
                logins[canonical_host(address)] = base64.b64encode(login).decode()
        return logins
    except (KeyError, TypeError, AttributeError, orjson.JSONDecodeError):
        raise ValueError("it holds no Docker configuration") from None


async def read_logins(
    client: Client, namespace: str, secrets: Iterable[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """The logins by host, where a later Secret wins, and why some Secrets were of no use."""
    logins: dict[str, str] = {}
    unreadable = {}
    for name in filter(None, secrets):
        try:
            if secret := await client.get(Secret, Key(namespace, name)):
                logins |= logins_in(secret)
            else:
                unreadable[name] = f"it is not in namespace {namespace}"
        except (KubeError, ValueError) as error:
            unreadable[name] = str(error)
    return logins, unreadable
