"""The load. Every request is a POST with a body of its own, which must come back. None is ever retried."""

import asyncio
import itertools
import ssl
from collections import Counter
from pathlib import Path

from benchmarks.harness.errors import PATIENCE_SECONDS
from benchmarks.harness.http1 import LOST, read_body, read_head

from .http2 import Http2

NEW, KEEP_ALIVE, TLS, HTTP2 = KINDS = ("new connections", "keep-alive", "TLS keep-alive", "HTTP/2")
CLIENTS_OF_EACH_KIND = 4
STREAMS = 4
# Between an answer and the next request. A connection that is never idle could not be closed as idle.
PAUSE_SECONDS = 0.005


class Load:
    """Runs inside `async with`, and adds up over several such blocks."""

    def __init__(self, port: int, tls_port: int, certificate: Path) -> None:
        self.answered: Counter[str] = Counter()
        self.failed: Counter[str] = Counter()
        # Streams that a GOAWAY or REFUSED_STREAM declared unprocessed, which a client may safely send again.
        self.refused = 0
        self._port, self._tls_port = port, tls_port
        self._tls = {TLS: _context(certificate, "http/1.1"), HTTP2: _context(certificate, "h2")}
        self._bodies = (b"%016d" % number * 16 for number in itertools.count())
        self._clients: list[asyncio.Task[None]] = []
        self._running = False

    async def __aenter__(self) -> None:
        self._running = True
        self._clients = [asyncio.create_task(self._client(kind)) for kind in KINDS * CLIENTS_OF_EACH_KIND]

    async def __aexit__(self, *_: object) -> None:
        self._running = False
        await asyncio.gather(*self._clients)

    async def _client(self, kind: str) -> None:
        tls = self._tls.get(kind)
        while self._running:
            try:
                opening = asyncio.open_connection("127.0.0.1", self._tls_port if tls else self._port, ssl=tls)
                reader, writer = await asyncio.wait_for(opening, PATIENCE_SECONDS)
                try:
                    await (
                        self._http2(reader, writer) if kind == HTTP2 else self._http1(kind, reader, writer)
                    )
                finally:
                    writer.transport.abort()
            except LOST:
                self.failed[kind] += 1
            await asyncio.sleep(PAUSE_SECONDS)

    async def _http1(self, kind: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        close = b"Connection: close\r\n" if kind == NEW else b""
        while True:
            body = next(self._bodies)
            head = b"POST / HTTP/1.1\r\nHost: a\r\n%bContent-Length: %d\r\n\r\n" % (close, len(body))
            writer.write(head + body)
            async with asyncio.timeout(PATIENCE_SECONDS):
                line, headers = await read_head(reader)
                if await read_body(reader, headers) != body or not line.startswith("HTTP/1.1 200"):
                    raise ValueError(line)
            self.answered[kind] += 1
            if close or headers.get("connection") == "close":
                return
            await asyncio.sleep(PAUSE_SECONDS)
            # Like a real client, it does not send on a connection that it has already seen close.
            if not self._running or reader.at_eof() or writer.is_closing():
                return

    async def _http2(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with Http2(reader, writer) as connection:
            while True:
                outcomes = await connection.post([next(self._bodies) for _ in range(STREAMS)])
                self.answered[HTTP2] += outcomes.count("answered")
                self.failed[HTTP2] += outcomes.count("failed")
                self.refused += outcomes.count("refused")
                await asyncio.sleep(PAUSE_SECONDS)
                if not self._running or not connection.takes_streams:
                    return


def _context(certificate: Path, protocol: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=certificate)
    context.set_alpn_protocols([protocol])
    return context
