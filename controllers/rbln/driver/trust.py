"""The certificate authorities that the registry check trusts."""

import os
import ssl

from rbln_operator.commands import CommandError

_VARIABLE = "REGISTRY_CA_FILE"


def registry_tls() -> ssl.SSLContext | None:
    """The system's authorities and those in REGISTRY_CA_FILE, if it is set. Raises `CommandError`.

    SSL_CERT_FILE would not do: it replaces the system's file, and for every connection.
    """
    if not (file := os.environ.get(_VARIABLE)):
        return None
    context = ssl.create_default_context()
    # Container runtimes accept an intermediate as the anchor, and a CA without key usages.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        context.load_verify_locations(file)
    except OSError as error:
        is_malformed = isinstance(error, ssl.SSLError)
        why = "is not PEM certificates" if is_malformed else f"cannot be read ({error.strerror})"
        raise CommandError(
            f"{_VARIABLE} names {file}, which {why}; put the registry's CA there, "
            "or with the chart in the ConfigMap and under the key that operator.registryCA names"
        ) from None
    return context
