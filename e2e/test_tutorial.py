"""docs/tutorial.md and the project that it starts from, outside the checkout.

Nothing is downloaded: `installed` stands in for the tutorial's pip, and Docker's lines are skipped.
"""

import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from e2e.environments import copy_sources, environment

TUTORIAL = Path(__file__).parent.parent / "docs/tutorial.md"
BLOCK = re.compile(r"(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
NEEDS_THE_NETWORK = ("python3 -m venv ", ". .venv/", "pip ", "docker ")
GOES_ON = "  # until Ctrl-C"


class Reader:
    def __init__(self, folder, environ, terminals):
        self.folder = folder
        self.environ = environ
        self.printed = {}
        self._terminals = terminals
        self._last = ExitStack()

    def follow(self, text):
        for name, language, body in BLOCK.findall(text):
            if name:
                (self.folder / name).write_text(body)
                continue
            assert language == "sh", f"neither a file nor commands:\n{body}"
            for command in body.splitlines():
                if command.startswith("cd "):
                    self.folder /= command.removeprefix("cd ")
                elif command.endswith(GOES_ON):
                    self._leave_running(command.removesuffix(GOES_ON))
                elif not command.startswith(NEEDS_THE_NETWORK):
                    self.printed[command] = self.run(command)

    def run(self, command):
        done = subprocess.run(["sh", "-ec", command], **self._place(), capture_output=True)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def stop_last(self):
        self._last.close()

    def _place(self):
        return {"cwd": self.folder, "env": self.environ, "text": True}

    def _leave_running(self, command):
        process = subprocess.Popen(shlex.split(command), **self._place(), stdout=subprocess.PIPE)
        self._last = self._terminals.enter_context(ExitStack())
        self._last.callback(self._stop, process)
        for line in process.stdout:
            if line.startswith("export "):
                name = line.removeprefix("export ").partition("=")[0]
                self.environ[name] = self.run(f'{line}printf %s "${name}"')
            if line.startswith("export PATH") or "\tLeading" in line:
                return
        raise AssertionError(f"{command} has ended")

    def _stop(self, process):
        process.terminate()
        output, _ = process.communicate(timeout=90)
        assert process.returncode == 0, output


def test_the_tutorial_ends_in_a_tested_typed_and_deployed_operator(installed, tmp_path, outside):
    with ExitStack() as terminals:
        reader = Reader(tmp_path, outside(installed), terminals)
        trying, deploying = TUTORIAL.read_text().split("## Deploy it")
        reader.follow(trying)
        reader.stop_last()
        reader.follow(deploying)

        printed = reader.printed
        assert "4 passed" in printed["python -m pytest"]
        assert "Success" in printed["python -m mypy --strict ."]
        assert [text for line, text in printed.items() if "jsonpath" in line] == [
            "Annyeong",
            "Hello",
        ]
        assert printed["python -m greeter migrate"] == "Greeting: 1 stored as greeter.example/v2\n"
        found = reader.run("python -c 'import rbln_operator as it; print(it.__file__)'")
        assert Path(found).is_relative_to(installed.parent)

        # The pods are made, and would be under the strictest Pod Security too.
        reader.run("kubectl -n greeter wait --for=jsonpath={.status.replicas}=2 deployment/greeter")
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        reader.run(f"kubectl label --warnings-as-errors namespace greeter {restricted}")


def git_url(folder):
    copy_sources(folder)
    author = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    ]
    for command in (["init"], ["add", "."], [*author, "commit", "--message=All"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_project_passes_its_tests_and_mypy(installed, outside, tmp_path, source):
    def run(tools, *command):
        done = subprocess.run(
            command, cwd=project, env=outside(tools), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    (project := tmp_path / "web-sites").mkdir()
    library = [f"--library={git_url(tmp_path / 'library')}"] if source == "git" else []
    run(installed, "rbln-operator", "new", ".", "--kind=WebSite", *library)
    requirement = (project / "requirements.txt").read_text()
    assert (" @ git+file://" if source == "git" else ".whl") in requirement

    tools = environment(project / ".venv", "--requirement", project / "requirements.txt")
    assert str(project) in run(tools, "python", "-c", "import rbln_operator; print(rbln_operator)")
    assert "2 passed" in run(tools, "python", "-m", "pytest")
    assert "Success" in run(tools, "python", "-m", "mypy", "--strict", ".")
    assert "kind: Deployment" in run(tools, "python", "-m", "web_sites", "manifests", "--image=i")

    run(tools, "rbln-operator", "new", "../second")
    assert (tmp_path / "second/requirements.txt").read_text().startswith(requirement.strip())
