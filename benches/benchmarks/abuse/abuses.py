"""The clients that misbehave. Each comes back when it has been closed, or has had its time."""

import asyncio
import itertools
import os
import random
import resource
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from benchmarks.harness import http2

HOLD_SECONDS = 20
NUMBERS = itertools.count()


@dataclass(frozen=True)
class Abuse:
    """So many clients from one address, which each do `act` on a connection, again and again."""

    clients: int
    address: str
    act: Callable[[socket.socket], Awaitable[None]]
    receive_buffer: int = 4096


def run(port: int) -> None:
    """Never returns. On a network these would have machines of their own, so they get only spare CPU."""
    os.nice(19)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def all_clients() -> None:
        await asyncio.gather(*(_client(abuse, port) for abuse in ABUSES for _ in range(abuse.clients)))

    asyncio.run(all_clients())


async def _client(abuse: Abuse, port: int) -> None:
    await asyncio.sleep(random.uniform(0, HOLD_SECONDS) if abuse.clients > 1 else 0)
    while True:
        with socket.socket() as client, suppress(OSError):
            client.setblocking(False)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, abuse.receive_buffer)
            client.bind((abuse.address, 0))
            await asyncio.get_running_loop().sock_connect(client, ("127.0.0.1", port))
            await asyncio.wait_for(abuse.act(client), HOLD_SECONDS)
        await asyncio.sleep(random.uniform(0, 10) if abuse.clients > 1 else 0.1)


def _get(host: str, target: str) -> bytes:
    return f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()


def _streams(host: str) -> bytes:
    requests = (http2.get(1 + 2 * at, host, "/text", ("accept-encoding", "br")) for at in range(128))
    return http2.preface() + b"".join(requests)


def _send_and_stall(message: Callable[[], bytes]) -> Callable[[socket.socket], Awaitable[None]]:
    async def act(client: socket.socket) -> None:
        await asyncio.get_running_loop().sock_sendall(client, message())
        await asyncio.Future()

    return act


def _keep_asking(host: str, path: str) -> Callable[[socket.socket], Awaitable[None]]:
    """For a new URL each time, up to 200 times a second."""

    async def act(client: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await loop.sock_sendall(client, _get(host, f"{path}?{next(NUMBERS)}"))
            await loop.sock_recv(client, 1 << 20)
            await asyncio.sleep(0.005)

    return act


async def _trickle(client: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    head = b"POST /page HTTP/1.1\r\nHost: keys.test\r\nContent-Length: 1000000\r\n\r\n"
    await loop.sock_sendall(client, head + bytes(200_000))
    while True:
        await asyncio.sleep(2)
        await loop.sock_sendall(client, b"x")


async def _send_small_frames(client: socket.socket) -> None:
    head = bytearray(http2.get(1, "deaf.test", "/"))
    head[4] = http2.END_HEADERS
    frames = http2.frame(http2.DATA, 0, 1, b"x") * 60_000
    await _send_and_stall(lambda: http2.preface() + head + frames)(client)


ABUSES = [
    Abuse(10, "127.0.0.3", _send_and_stall(lambda: _streams("compressed.test"))),
    Abuse(40, "127.0.0.4", _send_and_stall(lambda: _streams("deaf.test"))),
    Abuse(40, "127.0.0.5", _send_and_stall(lambda: _get("cached.test", f"/large?{next(NUMBERS)}"))),
    Abuse(3000, "127.0.0.6", _send_and_stall(lambda: _get("cached.test", "/page"))),
    Abuse(200, "127.0.0.7", _trickle),
    Abuse(4, "127.0.0.8", _send_small_frames),
    Abuse(1, "127.0.0.9", _keep_asking("cached.test", "/object"), 1 << 20),
    Abuse(1, "127.0.0.10", _keep_asking("keys.test", "/p9999/1"), 1 << 20),
]
