import pytest

from e2e.harness import Operators


@pytest.fixture
async def operators(cluster):
    async with Operators(cluster) as none_yet:
        yield none_yet
