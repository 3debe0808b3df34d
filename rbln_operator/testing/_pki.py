"""A throwaway certificate authority, and kubeconfigs that trust it."""

import base64
import ipaddress
import itertools
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import orjson
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ._errors import ClusterError

_LONGEST_NAME = 64  # X.509's limit


class Authority:
    """Issues certificates as files in `directory`. Its own key stays in memory."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self._directory = directory
        self._serials = itertools.count()
        self._key = _new_key()
        self._name = _name("rbln-operator test cluster")
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=True,
            crl_sign=True,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        self.file = directory / "ca.crt"
        constraints = x509.BasicConstraints(ca=True, path_length=0)
        self.file.write_bytes(self._sign(self._name, self._key, constraints, usage))

    def server(self, *addresses: str) -> tuple[Path, Path]:
        """A certificate and key for a server on loopback, which also answers at `addresses`."""
        ips = map(ipaddress.ip_address, ("127.0.0.1", *addresses))
        names = [*map(x509.IPAddress, ips), x509.DNSName("localhost")]
        return self._issue(
            _name("kube-apiserver"),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.SubjectAlternativeName(names),
        )

    def client(self, user: str, groups: Sequence[str]) -> tuple[Path, Path]:
        """A certificate and key that Kubernetes takes for `user`, a member of `groups`."""
        if not 0 < len(user.encode()) <= _LONGEST_NAME:
            raise ClusterError(f"a user's name must have 1 to {_LONGEST_NAME} bytes, not {user!r}")
        if isinstance(groups, str):
            raise ClusterError(f"groups is a list of names; write [{groups!r}]")
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._issue(_name(user, groups), usage)

    def signing_key(self) -> Path:
        """A key with no certificate, to sign ServiceAccount tokens."""
        return self._save(_new_key())

    def _issue(self, subject: x509.Name, *extensions: x509.ExtensionType) -> tuple[Path, Path]:
        key = _new_key()
        key_file = self._save(key)
        certificate_file = key_file.with_suffix(".crt")
        certificate_file.write_bytes(self._sign(subject, key, *extensions))
        return certificate_file, key_file

    def _save(self, key: ec.EllipticCurvePrivateKey) -> Path:
        file = self._directory / f"{next(self._serials)}.key"
        file.touch(mode=0o600)
        file.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        return file

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=365),
        )
        # Python 3.13 and later refuse a chain without key identifiers.
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def write_kubeconfig(file: Path, cluster: Mapping[str, str], user: Mapping[str, str]) -> Path:
    """Write a kubeconfig whose only context joins `cluster` and `user`."""
    name = "test-cluster"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    }
    file.touch(mode=0o600)
    file.write_bytes(orjson.dumps(config, option=orjson.OPT_INDENT_2))
    return file


def embedded(file: Path) -> str:
    """A file's content, as the `...-data` fields of a kubeconfig hold it."""
    return base64.b64encode(file.read_bytes()).decode()


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _name(common_name: str, organizations: Sequence[str] = ()) -> x509.Name:
    parts = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, name) for name in organizations]
    return x509.Name([*parts, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
