"""`kubectl rbln`, called in this process."""

import asyncio
import json
from typing import NamedTuple

from rbln_controllers.cli import kubectl


class Answer(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Commands:
    """They are the user `person` in the audit log. Run one at a time: they share stdout."""

    def __init__(self, cluster, capsys, monkeypatch):
        self._audit, self._capsys = cluster.control_plane.audit, capsys
        self._since = self._audit.mark()
        monkeypatch.setenv("KUBECONFIG", str(cluster.control_plane.kubeconfig_for("person")))
        for name in ("COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE"):
            monkeypatch.delenv(name, raising=False)

    async def __call__(self, *words):
        self._capsys.readouterr()
        self._since = self._audit.mark()
        return Answer(await asyncio.to_thread(kubectl, words), *self._capsys.readouterr())

    @property
    def verbs(self):
        """Of the last command's requests, discovery apart."""
        requests = self._audit.requests(user="person", since=self._since)
        return {request.verb for request in requests if request.resource}

    @property
    def read_all_pods(self):
        """Whether the last command listed the pods of every namespace."""
        requests = self._audit.requests(user="person", since=self._since)
        return any(request.uri.startswith("/api/v1/pods?") for request in requests)
