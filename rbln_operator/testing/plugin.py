"""Fixtures for pytest: enable them with `-p rbln_operator.testing.plugin`."""

from collections.abc import AsyncIterator, Iterator

import pytest
import pytest_asyncio

from ._cluster import Cluster
from ._control_plane import ControlPlane
from ._kubelets import Kubelets
from ._proxy import FaultProxy
from ._registry import Registry
from ._sweep import sweep


@pytest.fixture(scope="session")
def control_plane() -> Iterator[ControlPlane]:
    """One real control plane for the whole run."""
    with ControlPlane() as started:
        yield started


@pytest_asyncio.fixture
async def cluster(control_plane: ControlPlane) -> AsyncIterator[Cluster]:
    """An administrator's client. All but namespaces and CRDs is deleted after the test."""
    mark = control_plane.audit.mark()
    async with Cluster(control_plane) as client:
        yield client
        await sweep(client, control_plane.audit.requests(since=mark))


@pytest_asyncio.fixture
async def kubelets(cluster: Cluster) -> AsyncIterator[Kubelets]:
    """Simulated kubelets, with no node until the test adds some."""
    async with Kubelets(cluster.control_plane) as started:
        yield started


@pytest_asyncio.fixture
async def proxy(cluster: Cluster) -> AsyncIterator[FaultProxy]:
    """A proxy that fails on demand, and through which requests are the user `operator`'s."""
    async with FaultProxy(cluster.control_plane, user="operator") as started:
        yield started


@pytest_asyncio.fixture
async def registry() -> AsyncIterator[Registry]:
    """An empty image registry on loopback."""
    async with Registry() as started:
        yield started
