"""Fixtures for pytest, which finds them wherever this package is installed.

Nothing starts, and nothing is fetched, until a test asks for one.
"""

import os
import platform
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from ._cluster import Cluster
from ._control_plane import ControlPlane
from ._kubelets import Kubelets
from ._proxy import FaultProxy
from ._registry import Registry
from ._sweep import sweep

_OPTION = "--disposable-kubeconfig"
_STRICT = "rbln_strict"
_HOW_TO_NAME = f"`kind get kubeconfig > kind.yaml`, then `pytest {_OPTION}=kind.yaml`"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("rbln-operator").addoption(
        _OPTION,
        metavar="FILE",
        help="give the `cluster` fixture this file's current context, which tests may wreck, "
        "instead of a local control plane",
    )
    text = "make the `cluster` fixture strict, so that a write with a misspelt field fails"
    parser.addini(_STRICT, text, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    if (named := _named(config)) is None:
        return
    if not named.is_file():
        raise pytest.UsageError(f"{_OPTION}: {named} is not a file; try {_HOW_TO_NAME}")
    default = Path(os.path.expanduser("~/.kube/config"))  # noqa: PTH111 - it never raises
    if default.exists() and named.samefile(default):
        raise pytest.UsageError(
            f"{_OPTION} never takes the default kubeconfig, whose context could be any cluster; "
            f"give the cluster a file of its own: {_HOW_TO_NAME}"
        )


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if named := _named(terminalreporter.config):
        terminalreporter.write_line(f"rbln-operator: using the disposable cluster in {named}")


def _named(config: pytest.Config) -> Path | None:
    given: str | None = config.getoption(_OPTION)
    return None if given is None else config.invocation_params.dir / Path(given).expanduser()


def _async_fixture(function: Callable[..., Any]) -> object:
    try:
        import pytest_asyncio
    except ImportError:
        cure = "this fixture needs pytest-asyncio; pip install 'rbln-operator[testing]'"
        return pytest.fixture(name=function.__name__)(lambda: pytest.fail(cure, pytrace=False))
    return pytest_asyncio.fixture(function)


@pytest.fixture(scope="session")
def control_plane(pytestconfig: pytest.Config) -> Iterator[ControlPlane]:
    """One real control plane for the whole run."""
    if _named(pytestconfig):
        pytest.fail(
            f"`control_plane`, `kubelets` and `proxy` need a local control plane; drop {_OPTION}, "
            "or deselect this test",
            pytrace=False,
        )
    if platform.system() != "Linux" and not os.environ.get("RBLN_OPERATOR_BINARIES"):
        pytest.fail(
            f"a local control plane needs Linux; name a disposable cluster: {_HOW_TO_NAME}",
            pytrace=False,
        )
    with ControlPlane() as started:
        yield started


@pytest.fixture
def _rbln_cluster_source(request: pytest.FixtureRequest) -> ControlPlane | Path:
    source: ControlPlane | Path = _named(request.config) or request.getfixturevalue("control_plane")
    return source


@_async_fixture
async def cluster(
    _rbln_cluster_source: ControlPlane | Path, pytestconfig: pytest.Config
) -> AsyncIterator[Cluster]:
    """An administrator's client. All but namespaces and CRDs is deleted after the test.

    On a disposable cluster, that is only what it and the controllers that it ran created.
    It is strict if pytest's setting `rbln_strict` is true, or once its `strict` is set.
    """
    async with Cluster(_rbln_cluster_source, strict=pytestconfig.getini(_STRICT)) as client:
        if client._creations is not None:
            yield client
            await client._creations.remove(client)
        else:
            mark = client.control_plane.audit.mark()
            yield client
            await sweep(client, client.control_plane.audit.requests(since=mark))


@_async_fixture
async def kubelets(control_plane: ControlPlane, cluster: Cluster) -> AsyncIterator[Kubelets]:
    """Simulated kubelets, with no node until the test adds some."""
    async with Kubelets(control_plane) as started:
        yield started


@_async_fixture
async def proxy(control_plane: ControlPlane, cluster: Cluster) -> AsyncIterator[FaultProxy]:
    """A proxy that fails on demand, and through which requests are the user `operator`'s."""
    async with FaultProxy(control_plane, user="operator") as started:
        yield started


@_async_fixture
async def registry() -> AsyncIterator[Registry]:
    """An empty image registry on loopback."""
    async with Registry() as started:
        yield started
