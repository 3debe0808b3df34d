"""A registry on loopback under a CA of its own."""

import ssl
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from rbln_operator.testing._pki import Authority


@asynccontextmanager
async def private_registry(folder):
    """It has no image. Yields its host, and the file of its CA."""

    async def handle(request):
        return web.Response(status=200 if request.path == "/v2/" else 404)

    authority, tls = Authority(folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.server())
    server = RawTestServer(handle, host="127.0.0.1")
    await server.start_server(ssl=tls)
    try:
        yield f"127.0.0.1:{server.port}", authority.file
    finally:
        await server.close()
