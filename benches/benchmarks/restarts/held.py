"""The two connections that must outlast every restart."""

import asyncio
import base64
import itertools
import os
from collections.abc import Coroutine
from contextlib import closing

from benchmarks.harness.errors import PATIENCE_SECONDS
from benchmarks.harness.http1 import LOST, read_body, read_head

from .origin import BLOCK_SECONDS, Origin, block


class Held:
    """A WebSocket that keeps echoing and a download that keeps arriving, until the origin's `finish`."""

    def __init__(self, origin: Origin, port: int) -> None:
        self._origin, self._port = origin, port
        self._tasks: dict[str, asyncio.Task[bool]] = {}

    async def open(self) -> None:
        """Returns when the head of each answer has arrived."""
        upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        upgrade += b"Sec-WebSocket-Key: %b\r\n" % base64.b64encode(os.urandom(16))
        for name, path, headers, follow in (
            ("WebSocket", b"/chat", upgrade, self._chat),
            ("download", b"/download", b"", self._download),
        ):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            writer.write(b"GET %b HTTP/1.1\r\nHost: a\r\n%b\r\n" % (path, headers))
            await asyncio.wait_for(read_head(reader), PATIENCE_SECONDS)
            self._tasks[name] = asyncio.create_task(_is_whole(follow(reader, writer), writer))

    async def finish(self) -> list[str]:
        """Ends both, and names those that were not whole."""
        self._origin.finish.set()
        await asyncio.wait(self._tasks.values(), timeout=PATIENCE_SECONDS)
        return [name for name, task in self._tasks.items() if not (task.done() and task.result())]

    async def _chat(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        for number in itertools.count():
            is_last, text, mask = self._origin.finish.is_set(), b"%08d" % number, os.urandom(4)
            writer.write(b"\x81\x88" + mask + bytes(byte ^ mask[at % 4] for at, byte in enumerate(text)))
            if await reader.readexactly(10) != b"\x81\x08" + text:
                return False
            if is_last:
                break
            await asyncio.sleep(BLOCK_SECONDS)
        return True

    async def _download(self, reader: asyncio.StreamReader, _: asyncio.StreamWriter) -> bool:
        body = await read_body(reader, {"transfer-encoding": "chunked"})
        return self._origin.finish.is_set() and body == b"".join(map(block, range(self._origin.blocks_sent)))


async def _is_whole(follow: Coroutine[None, None, bool], writer: asyncio.StreamWriter) -> bool:
    with closing(writer):
        try:
            return await follow
        except LOST:
            return False
