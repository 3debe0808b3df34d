"""Running a kubeconfig's `exec` credential plugin."""

import asyncio
import json
import math
import os
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ._credentials import Credential, bearer
from ._documents import Section, parse_document
from ._errors import ConfigError
from ._tls import KeyPair

TIMEOUT = 120
INTERACTIVE_TIMEOUT = 600
LARGEST_OUTPUT = 2**20

_V1 = "client.authentication.k8s.io/v1"
_V1BETA1 = "client.authentication.k8s.io/v1beta1"


class ExecPlugin:
    """A plugin's settings, checked. Its stderr is ours, as under kubectl, for its prompts."""

    def __init__(
        self, config: Section, cluster: Mapping[str, Any], environ: Mapping[str, str]
    ) -> None:
        command = config.text("command")
        if not command:
            raise config.error("command is not set; name the plugin to run")
        self._name = f"credential plugin {command!r}"
        is_path = os.sep in command or "/" in command
        self._argv = [str(config.folder / command) if is_path else command, *config.texts("args")]
        self._env = {**environ} | {e.text("name"): e.text("value") for e in config.sections("env")}
        if "" in self._env:
            raise config.error("an entry of env has no name; give it one")
        self._install_hint = " ".join(config.text("installHint").split())
        self._spec = {"cluster": cluster} if config.flag("provideClusterInfo") else {}

        self._version = config.text("apiVersion")
        if self._version not in (_V1, _V1BETA1):
            raise config.error(
                f"apiVersion {self._version!r} is not supported; "
                f"update the plugin and set {_V1} or {_V1BETA1}"
            )
        default_mode = "IfAvailable" if self._version == _V1BETA1 else ""
        self._mode = config.text("interactiveMode") or default_mode
        if self._mode not in ("Never", "IfAvailable", "Always"):
            raise config.error("set interactiveMode to Never, IfAvailable or Always")

    async def issue(self) -> Credential:
        """Run the plugin once."""
        interactive = self._mode != "Never" and os.isatty(0)
        if self._mode == "Always" and not interactive:
            raise ConfigError(
                f"{self._name} needs a terminal (interactiveMode: Always); "
                "run from one, or use credentials that need none"
            )
        return self._parse(await self._run(interactive))

    async def _run(self, interactive: bool) -> bytes:
        request = {
            "kind": "ExecCredential",
            "apiVersion": self._version,
            "spec": {**self._spec, "interactive": interactive},
        }
        try:
            process, output = await asyncio.get_running_loop().subprocess_exec(
                _Output,
                *self._argv,
                env={**self._env, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
                stdin=None if interactive else subprocess.DEVNULL,
                stderr=None,
            )
        except FileNotFoundError:
            cure = self._install_hint or "install it, or correct exec.command in the kubeconfig"
            raise ConfigError(f"{self._name} was not found; {cure}") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "its args or env are not valid"
            raise ConfigError(
                f"{self._name} cannot be run: {cause}; check it and the kubeconfig's exec section"
            ) from None

        timeout = INTERACTIVE_TIMEOUT if interactive else TIMEOUT
        try:
            async with asyncio.timeout(timeout):
                await output.finished.wait()
        except TimeoutError:
            raise self._misbehaved(f"did not finish in {timeout} s") from None
        finally:
            process.close()  # kills it, if it still runs
            await output.exited.wait()
        if len(output.data) > LARGEST_OUTPUT:
            raise self._misbehaved(f"printed more than {LARGEST_OUTPUT >> 20} MiB")
        if code := process.get_returncode():
            raise self._misbehaved(f"failed with exit code {code}")
        return bytes(output.data)

    def _parse(self, output: bytes) -> Credential:
        try:
            answer = parse_document(output, f"the output of {self._name}")
        except ConfigError:
            answer = None
        if answer is None or answer.text("kind") != "ExecCredential":
            raise self._misbehaved("printed something other than an ExecCredential")
        if answer.text("apiVersion") != self._version:
            raise ConfigError(
                f"{self._name} did not answer in {self._version}; "
                "update it, or set exec.apiVersion in the kubeconfig to the version it prints"
            )
        status = answer.section("status")
        authorization = bearer(status.text("token"), self._name)
        certificate, key = status.text("clientCertificateData"), status.text("clientKeyData")
        if bool(certificate) != bool(key) or not (authorization or key):
            raise self._misbehaved("gave neither a token alone nor a certificate with its key")
        key_pair = KeyPair(certificate.encode(), key.encode(), self._name) if key else None
        return Credential(authorization, key_pair, self._expiry(status.text("expirationTimestamp")))

    def _expiry(self, timestamp: str) -> float:
        if not timestamp:
            return math.inf
        try:
            moment = datetime.fromisoformat(timestamp)
        except ValueError:
            raise self._misbehaved("gave an expirationTimestamp that is not RFC 3339") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def _misbehaved(self, how: str) -> ConfigError:
        return ConfigError(f"{self._name} {how}; log in again, or run it by hand to see why")


class _Output(asyncio.SubprocessProtocol):
    """Collects stdout. Unlike `Process.wait`, `exited` is not held up by the plugin's children."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.exited = asyncio.Event()
        self.finished = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        self.data += data
        if len(self.data) > LARGEST_OUTPUT:
            self.finished.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.finished.set()
