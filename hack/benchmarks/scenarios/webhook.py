"""How long the scheduler's validating webhook takes to answer, over TLS on loopback.

The server is a process of its own. Calls are sent on a timetable, whether or not earlier ones are
answered, and each is timed from its turn, so that a stall counts against all that it holds up.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orjson

from tests.webhooks.reviews import new_certificate, review, session

from ..measuring import Figures

RATE, SECONDS, WARM_UP_SECONDS = 200, 60, 1
_EXAMPLES = Path(__file__).parents[3] / "examples"
_SERVER = """
import asyncio, sys
from rbln_operator.runtime._garbage import collecting_by_the_clock
from rbln_operator.webhooks import serve_webhooks
from scheduler.app import webhooks

async def main():
    with collecting_by_the_clock():  # as under `run`
        place = {"address": "127.0.0.1:0", "certificates": sys.argv[1]}
        async with serve_webhooks(*webhooks, **place) as port:
            print(port, flush=True)
            await asyncio.Event().wait()

asyncio.run(main())
"""


def _update() -> bytes:
    def schedule(cron: str) -> dict[str, object]:
        container = {"name": "main", "image": "localhost/report:1", "command": ["report", "--all"]}
        fields = {"f:spec": {f"f:field{number}": {} for number in range(50)}}
        metadata = {"name": "report", "namespace": "a", "managedFields": [{"fieldsV1": fields}]}
        job = {"template": {"spec": {"containers": [container], "restartPolicy": "Never"}}}
        return {"metadata": metadata, "spec": {"cron": cron, "timeZone": "Asia/Seoul", "job": job}}

    kind = {"group": "jobs.example", "version": "v2", "kind": "Schedule"}
    old, new = schedule("0 8 * * *"), schedule("0 9 * * 1-5")
    return orjson.dumps(review(new, oldObject=old, operation="UPDATE", kind=kind))


async def measure() -> Figures:
    body, times = _update(), []

    async def call(due: float) -> None:
        headers = {"Content-Type": "application/json"}
        async with client.post("/validate/schedule", data=body, headers=headers) as answer:
            assert orjson.loads(await answer.read())["response"]["allowed"]
        times.append((time.perf_counter() - due) * 1000)

    with tempfile.TemporaryDirectory() as folder:
        trust, command = new_certificate(Path(folder)), [sys.executable, "-c", _SERVER, folder]
        server = await asyncio.create_subprocess_exec(
            *command, cwd=_EXAMPLES, stdout=subprocess.PIPE
        )
        try:
            port = int(await server.stdout.readline())
            async with session(port, trust) as client, asyncio.TaskGroup() as calls:
                start = time.perf_counter()
                for number in range(RATE * (WARM_UP_SECONDS + SECONDS)):
                    due = start + number / RATE
                    await asyncio.sleep(due - time.perf_counter())
                    calls.create_task(call(due))
        finally:
            server.kill()
            await server.wait()
    del times[: RATE * WARM_UP_SECONDS]
    yield "calls", len(times)
    yield "bytes in each", len(body)
    yield "median, ms", statistics.median(times)
    yield "99th percentile, ms", statistics.quantiles(times, n=100)[98]
    yield "longest, ms", max(times)
