"""An origin that fills orders, checks uploads, and can die."""

import asyncio
import random
import socket
import struct
from contextlib import suppress

from benchmarks.harness.http1 import read_body, read_head
from benchmarks.harness.process import free_port

from .order import Order, chunked, pieces
from .tally import Tally


class Origin:
    def __init__(self, tally: Tally) -> None:
        self.port = free_port()
        self._tally = tally
        self._open: set[asyncio.StreamWriter] = set()

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)

    def die(self) -> None:
        self._server.close()
        self.hang_up()

    def hang_up(self) -> None:
        for writer in self._open:
            vanish(writer)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open.add(writer)
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                while await self._answer(reader, writer):
                    pass
        except (ValueError, asyncio.LimitOverrunError) as error:
            self._tally.fault(f"the origin got a garbled request: {error!r:.200}")
        self._open.discard(writer)
        writer.close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        line, headers = await read_head(reader)
        _, path, _ = line.split()
        order = Order.parse(path)
        if order.up and random.random() < 0.05:
            await asyncio.sleep(0.1)
        if (body := await read_body(reader, headers)) != order.upload():
            self._tally.fault(f"{path}: the origin got a wrong body of {len(body)} bytes")
        framing = {
            "length": f"Content-Length: {order.down}",
            "chunks": "Transfer-Encoding: chunked",
            "close": "Connection: close",
        }[order.framing]
        writer.write(f"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n{framing}\r\n\r\n".encode())
        # The one that dies dawdles, so that it dies within bodies.
        pause = 0.01 if order.zone == "mortal" else 0
        await send(writer, (chunked if order.framing == "chunks" else pieces)(order.download()), pause)
        return order.framing != "close"


async def send(writer: asyncio.StreamWriter, parts: list[bytes], pause: float = 0) -> None:
    for part in parts:
        if writer.is_closing():
            raise ConnectionResetError("closed while sending")
        writer.write(part)
        await writer.drain()
        await asyncio.sleep(pause)


def vanish(writer: asyncio.StreamWriter) -> None:
    """Closes at once, by a FIN or a reset."""
    if not writer.is_closing() and random.random() < 0.5:
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
    writer.transport.abort()
