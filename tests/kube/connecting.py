"""Kubeconfigs, plugins and byte-level loopback servers for the tests of connecting."""

import asyncio
import base64
import json
import socket
import struct
from contextlib import asynccontextmanager, suppress

from attrs import frozen

from rbln_operator.kube import load_connection
from rbln_operator.kube._transport import Transport

V1 = "client.authentication.k8s.io/v1"


def config(cluster, user=None, *, name="main", **context):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user or {}}],
    }


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, default=str))
    return path


def connect(folder, cluster, user=None):
    path = save(folder / "kubeconfig", config(cluster, user))
    return load_connection(path, environ={"PATH": "/usr/bin:/bin"})


def embedded(path):
    return base64.b64encode(path.read_bytes()).decode()


def plugin(folder, script, **settings):
    """A user whose plugin is this shell script. It runs in `folder`, and counts its runs there."""
    path = folder / "plugin"
    path.write_text(f'#!/bin/sh\ncd "${{0%/*}}"\necho >> runs\n{script}\n')
    path.chmod(0o755)
    return {
        "exec": {"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never"} | settings
    }


def runs(folder):
    return len((folder / "runs").read_text())


def answer_with(folder, version=V1, **status):
    """Set what a plugin that runs `cat answer` prints."""
    save(folder / "answer", {"kind": "ExecCredential", "apiVersion": version, "status": status})


@asynccontextmanager
async def opened(connection, **options):
    transport = Transport(connection, **options)
    try:
        yield transport
    finally:
        await transport.close()


def response(code=200, body=b"ok", *headers):
    head = [f"HTTP/1.1 {code} X", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(head).encode() + body


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


async def hang_up(reader, writer):
    writer.close()


async def reset(reader, writer):
    linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


async def stall(reader, writer):
    await reader.read()


def then(data, action):
    async def reply(reader, writer):
        writer.write(data)
        await action(reader, writer)

    return reply


@frozen
class Received:
    line: str
    headers: dict
    body: bytes
    at: float
    port: int


@asynccontextmanager
async def wire(*replies, tls=None):
    """Yield a URL and the requests it gets. The last reply, bytes or an action, repeats."""
    received, handlers = [], []

    async def serve(reader, writer):
        handlers.append(asyncio.current_task())
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                while not writer.is_closing():
                    received.append(await read_request(reader, writer))
                    reply = replies[min(len(received), len(replies)) - 1]
                    if isinstance(reply, bytes):
                        writer.write(reply)
                    else:
                        await reply(reader, writer)
        finally:
            writer.transport.abort()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls, backlog=512)
    try:
        scheme = "https" if tls else "http"
        yield f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}", received
    finally:
        server.close()
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers)


async def read_request(reader, writer):
    line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = dict(field.split(": ", 1) for field in fields)
    body = await reader.readexactly(int(headers.get("Content-Length", 0)))
    now = asyncio.get_running_loop().time()
    return Received(line, headers, body, now, writer.get_extra_info("peername")[1])
