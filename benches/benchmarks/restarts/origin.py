"""An origin that echoes POSTs and WebSocket messages, and serves one slow download."""

import asyncio
import base64
import hashlib
from contextlib import suppress

from benchmarks.harness.http1 import read_body, read_head

BLOCK_SECONDS = 0.05
WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455 §1.3


def block(number: int) -> bytes:
    """The download is these, in order."""
    return hashlib.sha256(str(number).encode()).digest() * 128


class Origin:
    """The download goes on until `finish` is set, so it outlasts any number of restarts."""

    def __init__(self) -> None:
        self.finish = asyncio.Event()
        self.blocks_sent = 0
        self._open: set[asyncio.StreamWriter] = set()

    def hang_up(self) -> None:
        """Empties the proxy's pools, whose size would blur a count of its descriptors."""
        for writer in self._open:
            writer.close()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open.add(writer)
        with suppress(OSError, EOFError, asyncio.CancelledError):
            while True:
                line, headers = await read_head(reader)
                if line.startswith("GET /chat"):
                    await _chat(headers["sec-websocket-key"], reader, writer)
                elif line.startswith("GET /download"):
                    await self._download(writer)
                else:
                    body = await read_body(reader, headers)
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        self._open.discard(writer)
        writer.close()

    async def _download(self, writer: asyncio.StreamWriter) -> None:
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        while not self.finish.is_set():
            data = block(self.blocks_sent)
            self.blocks_sent += 1
            writer.write(b"%x\r\n%b\r\n" % (len(data), data))
            await writer.drain()
            await asyncio.sleep(BLOCK_SECONDS)
        writer.write(b"0\r\n\r\n")


async def _chat(key: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    accept = base64.b64encode(hashlib.sha1(key.encode() + WEBSOCKET_GUID).digest())
    writer.write(
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Accept: %b\r\n\r\n" % accept
    )
    while True:
        kind, length, *mask = await reader.readexactly(6)
        masked = await reader.readexactly(length & 0x7F)
        writer.write(bytes([kind, len(masked), *(byte ^ mask[at % 4] for at, byte in enumerate(masked))]))
