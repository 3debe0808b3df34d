"""Registry logins, from image pull Secrets, chosen for an image as the kubelet chooses them."""

import base64
import re
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from rbln_operator import Client, Key
from rbln_operator.kinds import Secret
from rbln_operator.kube import KubeError

DOCKER_HUB = "docker.io"
DOCKER_INDEX = "index.docker.io"
"""Docker Hub as `docker login` names it."""


class Login(NamedTuple):
    scope: str
    """`host[:port][/path]`. A `*` in the host stands for any text without a dot."""
    basic: str
    """`user:password` in base64. Empty for an entry that has neither."""


def logins_in(secret: Secret) -> list[Login]:
    """Raises `ValueError` if it is malformed."""
    try:
        if secret.type == "kubernetes.io/dockerconfigjson":
            entries = orjson.loads(base64.b64decode(secret.data[".dockerconfigjson"]))["auths"]
        elif secret.type == "kubernetes.io/dockercfg":
            entries = orjson.loads(base64.b64decode(secret.data[".dockercfg"]))
        else:
            raise ValueError("its type is not kubernetes.io/dockerconfigjson")
        logins = []
        for address, entry in entries.items():
            if entry.get("auth"):  # which wins, as it does for the kubelet
                pair = base64.b64decode(entry["auth"] + "==")
            else:
                pair = f"{entry.get('username', '')}:{entry.get('password', '')}".encode()
            basic = "" if pair == b":" else base64.b64encode(pair).decode()
            logins.append(Login(_scope(address), basic))
        return logins
    except (KeyError, TypeError, AttributeError, orjson.JSONDecodeError):
        raise ValueError("it holds no Docker configuration") from None


async def read_logins(
    client: Client, namespace: str, secrets: Iterable[str]
) -> tuple[list[Login], dict[str, str]]:
    """The logins in the order of the Secrets, and why some Secrets were of no use."""
    logins, unreadable = [], {}
    for name in filter(None, secrets):
        try:
            if secret := await client.get(Secret, Key(namespace, name)):
                logins += logins_in(secret)
            else:
                unreadable[name] = f"it is not in namespace {namespace}"
        except (KubeError, ValueError) as error:
            unreadable[name] = str(error)
    return logins, unreadable


def logins_for(host: str, repository: str, logins: Iterable[Login]) -> list[str]:
    """What a kubelet would try in turn: a longer path first, and then an earlier Secret."""
    ordered = sorted(logins, key=lambda login: login.scope, reverse=True)
    fitting = [login for login in ordered if _covers(login.scope, host, repository)]
    if not fitting and host == DOCKER_HUB:
        fitting = [login for login in ordered if login.scope == DOCKER_INDEX]
    return list(dict.fromkeys(login.basic for login in fitting))


def _scope(address: str) -> str:
    host, _, path = re.sub(r"^https?://", "", address).partition("/")
    path = re.sub(r"^v[12]/", "", path)  # the version of the registry's API
    return f"{host}/{path}" if path else host


def _covers(scope: str, host: str, repository: str) -> bool:
    pattern, _, path = scope.partition("/")
    (wanted, wanted_port), (names, port) = _split(pattern), _split(host)
    # To the kubelet the path is any prefix: `team` also covers `team-a/driver`.
    is_alike = repository.startswith(path) and (len(wanted), wanted_port) == (len(names), port)
    return is_alike and all(map(_fits, wanted, names))


def _split(host: str) -> tuple[list[str], str]:
    name, colon, port = host.rpartition(":")
    return (name.split("."), port) if colon and "]" not in port else (host.split("."), "")


def _fits(pattern: str, name: str) -> bool:
    """Not `fnmatch`, which would compile each pattern of a large Secret, and keep it."""
    if "*" not in pattern:
        return pattern == name
    first, *inner, last = pattern.split("*")
    rest = name[len(first) :]
    for piece in filter(None, inner):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return name.startswith(first) and rest.endswith(last)
