"""The plugin as another project gets it: by its entry point, with no configuration of ours."""

import asyncio
import shutil
import subprocess
import sys

import pytest

from rbln_operator import Key, View
from rbln_operator.kinds import ConfigMap

ASKS = """
import pytest

def test_unrelated():
    pass

def test_asks(cluster):
    pass
"""

ON_A_NAMED_CLUSTER = """
import pytest
from rbln_operator import Controller, Key, Resource
from rbln_operator.kinds import ConfigMap

class Note(Resource, api_version="plugin.example/v1"):
    pass

async def publish(note, ctx):
    await ctx.apply(ConfigMap(note.key, finalizers=("plugin.example/hold",)))

@pytest.mark.asyncio
async def test_operator(cluster):
    await cluster.install(Note)
    await cluster.apply(ConfigMap(Key("default", "theirs"), data={"changed": "yes"}))
    async with cluster.running(Controller(Note, publish), lease="notes", connection=None):
        note = await cluster.create(Note(Key("default", "ours")))
        await cluster.wait_for(ConfigMap, note.key)
    assert "ours" in await cluster.kubectl("get", "notes")

@pytest.mark.asyncio
async def test_nodes(kubelets):
    pass
"""


@pytest.fixture
def project(tmp_path):
    """Runs pytest on one file, after `prelude`, with a home of its own."""

    def run(tests, *flags, prelude="", path="", **env):
        (tmp_path / "test_theirs.py").write_text(tests)
        main = f"import sys, platform, pytest\n{prelude}\nsys.exit(pytest.main())"
        done = subprocess.run(
            [sys.executable, "-c", main, "-q", "-p", "no:hypothesispytest", *flags],
            cwd=tmp_path,
            env={"HOME": str(tmp_path), "PATH": path, **env},
            capture_output=True,
            text=True,
        )
        return done.stdout + done.stderr

    return run


def test_without_the_extras_only_a_test_that_needs_them_is_told_to_install_them(project, tmp_path):
    for absent in ("pytest_asyncio", "rattler", "platformdirs"):
        (tmp_path / f"{absent}.py").write_text("raise ModuleNotFoundError(__name__)")
    output = project(ASKS, "-p", "no:asyncio", "-p", "no:platformdirs")
    assert "1 passed, 1 error" in output
    assert "pip install 'rbln-operator[testing]'" in output


def test_on_another_system_it_asks_for_a_cluster_and_takes_none_from_the_environment(
    project, control_plane
):
    mark = control_plane.audit.mark()
    output = project(
        ASKS,
        "--asyncio-mode=auto",
        prelude="platform.system = lambda: 'Darwin'",
        KUBECONFIG=str(control_plane.kubeconfig_for("default-kubeconfig")),
    )
    assert "1 passed, 1 error" in output
    assert "needs Linux; name a disposable cluster" in output
    assert control_plane.audit.requests(user="default-kubeconfig", since=mark) == []


@pytest.mark.parametrize(
    ("name", "complaint"), [("", "is not a file"), ("~/.kube/config", "never takes the default")]
)
def test_the_default_kubeconfig_cannot_be_named(project, control_plane, tmp_path, name, complaint):
    (tmp_path / ".kube").mkdir()
    shutil.copy(control_plane.kubeconfig, tmp_path / ".kube/config")
    output = project(ASKS, f"--disposable-kubeconfig={name}")
    assert complaint in output
    assert "passed" not in output


async def test_a_named_cluster_is_used_and_loses_only_what_the_test_created(project, cluster):
    control_plane = cluster.control_plane
    theirs = await cluster.create(ConfigMap(Key("default", "theirs")))
    kubeconfig, mark = control_plane.kubeconfig_for("named"), control_plane.audit.mark()

    output = await asyncio.to_thread(
        project,
        ON_A_NAMED_CLUSTER,
        "--asyncio-mode=strict",
        f"--disposable-kubeconfig={kubeconfig}",
        path=str(control_plane.binary("kubectl").parent),
    )

    assert "1 passed, 1 error" in output
    assert f"using the disposable cluster in {kubeconfig}" in output
    assert "need a local control plane" in output
    requests = control_plane.audit.requests(user="named", since=mark)
    assert {each.resource for each in requests if each.code == 201} >= {"leases", "notes"}
    assert await cluster.kubectl("get", "notes,leases", "-o=name") == ""
    [left] = await cluster.list(View(ConfigMap, namespace="default"))
    assert (left.uid, left.data) == (theirs.uid, {"changed": "yes"})
