"""The least that Python can do: a paged list and a watch, with each pod kept as bytes."""

import asyncio
import os
import ssl
from typing import Any

import aiohttp
import orjson
from tally import count

pods: dict[tuple[str, str], bytes] = {}


def keep(pod: Any) -> None:
    key = pod["metadata"]["namespace"], pod["metadata"]["name"]
    pods[key] = bytes(memoryview(orjson.dumps(pod)))  # without orjson's spare room
    count()


async def main() -> None:
    tls = ssl.create_default_context(cafile=os.environ["CA"])
    tls.load_cert_chain(os.environ["CERTIFICATE"], os.environ["KEY"])
    url, query = f"{os.environ['SERVER']}/api/v1/pods", {"limit": "500"}
    timeout = aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session:
        while query.get("continue") != "":
            async with session.get(url, params=query, ssl=tls) as response:
                page = orjson.loads(await response.read())
            for pod in page.pop("items"):
                keep(pod)
            query["continue"] = page["metadata"].get("continue", "")
        query = {"watch": "true", "resourceVersion": page["metadata"]["resourceVersion"]}
        async with session.get(url, params=query, ssl=tls) as response:
            async for line in response.content:
                keep(orjson.loads(line)["object"])


asyncio.run(main())
