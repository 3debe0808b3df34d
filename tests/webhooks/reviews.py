"""What an API server sends to a webhook, and a client that sends it."""

import ssl
from datetime import UTC, datetime

import aiohttp

from rbln_operator.webhooks._keys import TURN, issue

MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "b"}}


def review(obj=MAP, **request):
    kind = {"group": "", "version": "v1", "kind": "ConfigMap"}
    asked = {"uid": "1", "kind": kind, "operation": "CREATE", "object": obj, **request}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": asked}


def new_certificate(folder):
    """Writes a pair for loopback, and returns a context that trusts only that."""
    pem = issue("127.0.0.1", datetime.now(UTC), TURN)
    for name in ("tls.key", "tls.crt"):
        (folder / name).write_bytes(pem)
    return ssl.create_default_context(cafile=folder / "tls.crt")


def session(port, trust):
    return aiohttp.ClientSession(
        f"https://127.0.0.1:{port}", connector=aiohttp.TCPConnector(ssl=trust)
    )
