"""A script that installs conda packages: `_download.py CHANNEL PREFIX SCRATCH PACKAGE...`.

It runs as a process of its own, because rattler's native threads cannot be interrupted and would
go on writing after the caller had given up. A failure's cause goes to standard output.
"""

import asyncio
import os
import sys
from pathlib import Path


async def _install(channel: str, prefix: str, scratch: str, *packages: str) -> None:
    import rattler

    records = await rattler.solve(
        [channel],
        packages,
        gateway=rattler.Gateway(cache_dir=Path(scratch, "index")),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=Path(scratch, "packages"),
        execute_link_scripts=False,
        show_progress=sys.stderr.isatty(),
    )


if __name__ == "__main__":
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception as error:  # rattler's errors have no common base.
        print(error, flush=True)
        os._exit(1)
    os._exit(0)  # Do not race rattler's threads through the interpreter's shutdown.
