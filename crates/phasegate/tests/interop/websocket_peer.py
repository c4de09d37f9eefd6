"""`serve` is an echo server that prints its port. `URL CA_FILE` is a client that prints what it sees."""

import asyncio
import random
import ssl
import sys

from websockets.client import connect
from websockets.server import WebSocketServerProtocol, serve


async def echo(socket: WebSocketServerProtocol) -> None:
    await socket.send(f"{socket.path} for {socket.request_headers['X-Forwarded-For']}")
    async for message in socket:
        if message == "close":
            await socket.close(4000, "as asked")
            return
        await socket.send(message)


async def server() -> None:
    async with serve(echo, "127.0.0.1", 0, subprotocols=["chat"], max_size=None) as listening:
        print(listening.sockets[0].getsockname()[1])
        await asyncio.Future()


async def client(url: str, ca_file: str) -> None:
    tls = ssl.create_default_context(cafile=ca_file) if url.startswith("wss:") else None
    async with connect(
        url, ssl=tls, subprotocols=["other", "chat"], max_size=None, open_timeout=60
    ) as socket:
        print("agreed:", socket.subprotocol, *(extension.name for extension in socket.extensions))
        print("greeting:", await socket.recv())
        await socket.send("héllo")
        print("text:", await socket.recv())
        await socket.send(["one ", "two"])
        print("fragments:", await socket.recv())
        noise = random.Random(1).randbytes(2 << 20)
        await socket.send(noise)
        print("2 MiB came back:", await socket.recv() == noise)
        await (await socket.ping())
        print("pong")
        await socket.send("close")
        await socket.wait_closed()
        print("closed:", socket.close_code, socket.close_reason)


asyncio.run(server() if sys.argv[1] == "serve" else client(*sys.argv[1:]))
