"""Saying in one line why an exchange with the server failed, and what to do about it."""

import errno
import os
import ssl

import aiohttp
from yarl import URL

from ._errors import ConnectionFailed, Unreachable

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

_CHECK_NETWORK = "check the API server's health and the network to it"
_RESETS = (errno.ECONNRESET, errno.ECONNABORTED, errno.EPIPE)
# OpenSSL's X509_V_ERR_ codes.
_OUT_OF_DATE = (9, 10)
_WRONG_NAME = (62, 64)


def explain(
    error: BaseException, server: str, proxy: URL | None, *, sent: bool, timeout: float
) -> ConnectionFailed:
    """Our error for one of NETWORK_ERRORS. aiohttp's own text may hold the proxy's password."""
    target = f"{server} through the proxy {proxy.origin()}" if proxy else server
    cause = _cause(error, timeout)
    if sent:
        return ConnectionFailed(f"no whole answer from {target}: {cause}")
    return Unreachable(f"cannot connect to {target}: {cause}")


def was_cut(error: BaseException) -> bool:
    """Whether this is a reset or an early end of file."""
    error = _innermost(error)
    return isinstance(
        error,
        aiohttp.ServerDisconnectedError
        | aiohttp.ClientPayloadError
        | ConnectionResetError
        | ssl.SSLEOFError,
    ) or (isinstance(error, OSError) and error.errno in _RESETS)


def _innermost(error: BaseException) -> BaseException:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return error.certificate_error
    if isinstance(error, aiohttp.ClientOSError) and isinstance(error.__cause__, OSError):
        return _innermost(error.__cause__)
    return error


def _cause(error: BaseException, timeout: float) -> str:
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"the name {error.host!r} does not resolve; check its spelling, your DNS and VPN"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}; check its login, or add the server to NO_PROXY"
    if was_cut(error):
        return f"the connection was cut; {_CHECK_NETWORK}"
    error = _innermost(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return _verification_failure(error)
    if isinstance(error, ssl.SSLError):
        return (
            f"TLS failed ({getattr(error, 'reason', None) or 'no reason given'}); "
            "check that this port serves HTTPS, and that it accepts the client certificate"
        )
    if isinstance(error, TimeoutError):
        after = "" if error.errno else f" after {timeout:g} s"
        return f"timed out{after}; {_CHECK_NETWORK}"
    if isinstance(error, OSError) and error.errno == errno.ECONNREFUSED:
        return "connection refused; check that it is running, and that the host and port are right"
    if isinstance(error, OSError):
        return f"{os.strerror(error.errno) if error.errno else 'network error'}; {_CHECK_NETWORK}"
    if isinstance(error, aiohttp.ClientConnectionError):
        return f"the connection was closed; {_CHECK_NETWORK}"
    return "the answer is not valid HTTP; check the scheme and port in the server's URL"


def _verification_failure(error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in _WRONG_NAME:
        cure = "connect by a name that the certificate lists, or set tls-server-name to one"
    elif error.verify_code in _OUT_OF_DATE:
        cure = "check this machine's clock, or renew the server's certificate"
    else:
        cure = "check that certificate-authority is this cluster's CA"
    return f"its TLS certificate failed verification ({error.verify_message.rstrip('.')}); {cure}"
