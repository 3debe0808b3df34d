"""docs/tutorial.md, followed in an empty folder against the installed wheel.

Nothing is installed or built: `installed` stands in for pip, and the image's entry point runs as
a process, with the Deployment's service account and no other rights.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
from pathlib import Path

from rbln_operator import Key
from rbln_operator.kinds import ConfigMap
from rbln_operator.runtime._election import Lease

TUTORIAL = Path(__file__).parent.parent / "docs/tutorial.md"
BLOCK = re.compile(r"(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NEEDS_THE_NETWORK = ("python3 -m venv ", ". .venv/", "pip ", "docker ")


class Reader:
    def __init__(self, folder, environ):
        self.folder = folder
        self.environ = environ
        self.printed = {}

    async def follow(self, text):
        for name, language, body in BLOCK.findall(text):
            if name:
                (self.folder / name).write_text(body)
                continue
            assert language == "sh", f"neither a file nor commands:\n{body}"
            for command in body.splitlines():
                if command.startswith("cd "):
                    self.folder /= command.removeprefix("cd ")
                elif not command.startswith(NEEDS_THE_NETWORK):
                    self.printed[command] = await self.run(command)

    async def run(self, command):
        done = await asyncio.to_thread(
            subprocess.run,
            ["sh", "-ec", command],
            cwd=self.folder,
            env=self.environ,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout


async def test_the_tutorial_ends_in_a_tested_typed_and_deployed_operator(
    installed, tmp_path, cluster, kubelets
):
    control_plane = cluster.control_plane
    environ = {k: v for k, v in control_plane.environ.items() if not k.startswith("PYT")}
    environ["PATH"] = f"{installed}{os.pathsep}{environ['PATH']}"
    reader = Reader(tmp_path, environ)
    building, trying = TUTORIAL.read_text().split("## Try it")
    await kubelets.add_node("node")

    await reader.follow(building)

    assert "2 passed" in reader.printed["python -m pytest"]
    assert "Success" in reader.printed["python -m mypy --strict controllers test_greeter.py"]
    found = await reader.run("python -c 'import rbln_operator as it; print(it.__file__)'")
    assert Path(found).is_relative_to(installed.parent)

    account = control_plane.kubeconfig_for("system:serviceaccount:greeter:greeter", groups=())
    await cluster.kubectl(
        f"--kubeconfig={account}", "config", "set-context", "--current", "--namespace=greeter"
    )
    dockerfile = (reader.folder / "Dockerfile").read_text()
    entry_point = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[1])
    mark = control_plane.audit.mark()
    operator = control_plane.spawn(
        ["/bin/sh", "-c", 'cd "$0" && exec "$@"', reader.folder, *entry_point],
        name="greeter",
        env=environ | {"KUBECONFIG": str(account), "PROBES": "127.0.0.1:0"},
    )
    try:
        await reader.follow(trying)
        assert list(reader.printed.values())[-1] == "Annyeong"
        assert await cluster.get(Lease, Key("greeter", "greeter"))

        # Repairing and pruning need rights of their own.
        korean = await cluster.patch(ConfigMap(Key("default", "hello-ko")), {"data": {"x": "y"}})
        await cluster.wait_for(ConfigMap, korean.key, lambda now: "x" not in now.data)
        change = json.dumps({"spec": {"texts": {"ko": None}}})
        await cluster.kubectl(
            "patch", "greetings.tutorial.example/hello", "--type=merge", "-p", change
        )
        await cluster.wait_until_gone(korean)
    finally:
        operator.send_signal(signal.SIGTERM)
        status = await asyncio.to_thread(operator.wait, 90)
        print(operator.log())  # shown on failure
    assert status == 0
    assert [each for each in control_plane.audit.requests(since=mark) if each.code == 403] == []
