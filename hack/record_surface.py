"""Add what is new in the public surface to tests/compatibility/surface.txt. It removes no line."""

import asyncio
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))

from rbln_operator.testing import Cluster, ControlPlane, Registry
from tests.compatibility import surface


async def main(control_plane: ControlPlane) -> None:
    async with Cluster(control_plane) as cluster, Registry() as registry:
        broken, added = surface.grow(await surface.facts(cluster, registry))
    print(f"Added {len(added)} facts to {surface.RECORD.name}")
    if broken:
        sys.exit("\n".join(["These changes break callers; undo them:", *broken]))


if __name__ == "__main__":
    with ControlPlane() as started:
        asyncio.run(main(started))
