"""A server's certificate: the mounted one as it is now, or else a self-signed one."""

import asyncio
import os
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from ._listening import ListenError
from ._logs import Logger


class Certificate:
    """Follows `tls.crt` and `tls.key` in `folder`, which may appear or change at any time."""

    def __init__(self, folder: Path, log: Logger) -> None:
        self._log = log
        self._files = folder / "tls.crt", folder / "tls.key"
        self._stamp: object = None
        self._context: ssl.SSLContext

    async def load(self, *, or_self_sign: bool = True) -> None:
        """Raises `ListenError` if the files are needed or there, but unusable."""
        self._stamp = self._look()
        if self._stamp is None and or_self_sign:
            self._context = await asyncio.to_thread(_self_signed)
            return
        try:
            self._context = _context(*self._files)
        except OSError as error:
            raise ListenError(
                f"cannot use {self._files[0]} and {self._files[1]} ({error}); they must be a PEM "
                "certificate and its unencrypted key, and be readable"
            ) from error

    def current(self) -> ssl.SSLContext:
        """A pair that is half written, broken or gone leaves the last good one in use."""
        if (stamp := self._look()) not in (None, self._stamp):
            self._stamp, file = stamp, str(self._files[0])
            try:
                self._context = _context(*self._files)
                self._log.info("Loaded a new certificate", file=file)
            except OSError as error:
                self._log.error("Keeping the previous certificate", file=file, error=str(error))
        return self._context

    def _look(self) -> object:
        try:
            return [(s.st_ino, s.st_ctime_ns, s.st_size) for s in map(Path.stat, self._files)]
        except OSError:
            return None


def _context(certificate: Path, key: Path | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
    context.load_cert_chain(certificate, key, password="")
    return context


def _self_signed() -> ssl.SSLContext:
    script = Path(__file__).with_name("_self_sign.py")
    made = subprocess.run([sys.executable, "-P", script], capture_output=True)
    if made.returncode:
        cause = made.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ListenError(f"cannot make a certificate ({cause}); mount one instead")
    return context_of(made.stdout)


def context_of(pem: bytes) -> ssl.SSLContext:
    """For a server with this key and certificate."""
    # `ssl` reads only files, and a pod may have nowhere to write one.
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("certificate"), "wb", buffering=0) as memory:
            memory.write(pem)
            return _context(Path(f"/proc/self/fd/{memory.fileno()}"))
    with tempfile.TemporaryDirectory() as private:
        file = Path(private, "pair.pem")
        file.write_bytes(pem)
        return _context(file)
