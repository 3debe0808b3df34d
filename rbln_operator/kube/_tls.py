"""TLS contexts that accept what kubectl accepts."""

import os
import re
import ssl
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from attrs import evolve, field, frozen

from ._errors import ConfigError

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


@frozen
class KeyPair:
    """A client certificate and its key, in PEM."""

    certificate: bytes = field(repr=False)
    key: bytes = field(repr=False)
    where: str


@frozen
class Trust:
    """How to verify a server: against `authority` (PEM), else the system's roots, or not at all."""

    where: str
    authority: bytes | None = field(default=None, repr=False)
    insecure: bool = False
    read_authority: Callable[[], bytes | None] | None = field(default=None, eq=False, repr=False)

    def reread(self) -> "Trust":
        """With the authority that its source holds now. Raises `ConfigError`."""
        authority = self.read_authority and self.read_authority()
        return evolve(self, authority=authority) if authority else self

    def context(self, client: KeyPair | None = None) -> ssl.SSLContext:
        # Not create_default_context: from Python 3.13 its strict profile rejects the CAs of
        # older clusters, which lack key identifiers.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # As in Go: any listed certificate is an anchor, and a common name is not a host name.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.hostname_checks_common_name = False
        if self.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.authority is None:
            context.load_default_certs()
        else:
            certificates = b"\n".join(_CERTIFICATE.findall(self.authority))
            try:
                context.load_verify_locations(cadata=certificates.decode())
            except (ssl.SSLError, ValueError):
                raise ConfigError(
                    f"{self.where}: the certificate authority is not a PEM certificate; "
                    "give the content of the cluster's ca.crt"
                ) from None
        if client:
            _present(context, client)
        return context


def _present(context: ssl.SSLContext, client: KeyPair) -> None:
    def refuse_to_prompt() -> str:
        raise ConfigError(f"{client.where}: the client key is encrypted; give it decrypted")

    try:
        with _fleeting_file(client.certificate + b"\n" + client.key) as path:
            context.load_cert_chain(path, password=refuse_to_prompt)
    except ssl.SSLError as error:
        raise ConfigError(
            f"{client.where}: the client certificate and key cannot be used "
            f"({error.reason or 'not PEM'}); give a matching pair in PEM"
        ) from None
    except OSError as error:
        raise ConfigError(
            f"{client.where}: cannot load the client key through a temporary file "
            f"({error.strerror}); set TMPDIR to a writable folder"
        ) from None


@contextmanager
def _fleeting_file(content: bytes) -> Iterator[Path]:
    """A private file that is gone after the block, because `ssl` loads keys only by name."""
    descriptors = Path("/proc/self/fd")
    if hasattr(os, "memfd_create") and descriptors.is_dir():
        # Never touches a disk, and works in a pod whose file system is read-only.
        with os.fdopen(os.memfd_create("key"), "wb") as file:
            file.write(content)
            file.flush()
            yield descriptors / str(file.fileno())
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "key.pem")
            path.write_bytes(content)
            yield path
