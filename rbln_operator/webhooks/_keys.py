"""The webhooks' own certificates, and when they are replaced.

The API server trusts three at a time: the previous, the serving and the next. So a certificate has
been trusted for months when it comes into use, and no replica has to wait for another.
"""

import ipaddress
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

TURN = timedelta(days=120)
"""For this long a certificate waits, for as long it serves, and for as long again it is valid."""
_CLOCK_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM


class Keys(NamedTuple):
    """Each in PEM: a private key and its self-signed certificate, but `previous` has no key."""

    serving: bytes
    next: bytes
    previous: bytes = b""

    @property
    def bundle(self) -> bytes:
        return self.previous + _public(self.serving) + _public(self.next)

    @property
    def due(self) -> datetime:
        return x509.load_pem_x509_certificate(self.serving).not_valid_after_utc - TURN


def keys_for(host: str, stored: Mapping[str, bytes], now: datetime) -> Keys:
    """The stored keys if they are still good, or else those to store in their place."""
    keys = Keys(*(stored.get(name, b"") for name in Keys._fields))
    if _is_for(keys.serving, host) and _is_for(keys.next, host):
        if keys.due <= now:
            keys = Keys(keys.next, issue(host, now, 3 * TURN), _public(keys.serving))
        if keys.due > now:
            return keys
    return Keys(issue(host, now, 2 * TURN), issue(host, now, 3 * TURN))


def issue(host: str, now: datetime, lifetime: timedelta) -> bytes:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    # A name of its own: OpenSSL tries only one of several trusted certificates with the same.
    name = x509.Name.from_rfc4514_string(f"CN=webhooks-{serial:x}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectAlternativeName([_name_of(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(_PEM, *plain) + certificate.public_bytes(_PEM)


def _name_of(host: str) -> x509.GeneralName:
    return x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)


def _public(pem: bytes) -> bytes:
    return x509.load_pem_x509_certificate(pem).public_bytes(_PEM)


def _is_for(pem: bytes, host: str) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        key = serialization.load_pem_private_key(pem, None)
    except (ValueError, TypeError, x509.ExtensionNotFound):
        return False
    return _name_of(host) in names.value and key.public_key() == certificate.public_key()
