"""The traffic. Each visit is one connection, and each kind of visit has a pace that it does not exceed."""

import asyncio
import gzip
import itertools
import random
import socket
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from benchmarks.harness.errors import PATIENCE_SECONDS
from benchmarks.harness.http1 import LOST, read_body, read_head

from . import http3
from .http2 import Http2
from .order import Order, chunked, pieces
from .origin import send, vanish
from .proxy import Soaked
from .tally import Tally

LEAST_VISITS = 2
Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Visit = Callable[[], Awaitable[None]]


class Clients:
    def __init__(self, proxy: Soaked, tally: Tally, longest_stall: float) -> None:
        self._tally, self._longest_stall = tally, longest_stall
        self._ports = {"plain": proxy.place.port, "tcp": proxy.tcp_port, "nginx.conf": proxy.nginx_port}
        self._proxy = proxy
        self._tls = {}
        for way, protocol in (("tls", "http/1.1"), ("h2", "h2")):
            self._ports[way] = proxy.tls_port
            self._tls[way] = ssl.create_default_context(cafile=proxy.place.folder / "site.pem")
            self._tls[way].set_alpn_protocols([protocol])

    async def run(self, stop: asyncio.Event) -> None:
        """Returns when `stop` is set and every client has made its least number of visits."""
        seconds_between: list[tuple[Visit, float]] = [
            (self._timed, 0.3),
            *[(self._keep_alive, 0.4)] * 3,
            (self._pipelined, 0.2),
            (self._closing, 0.05),
            (self._http2, 0.5),
            (self._http3, 1),
            (self._relayed, 0.2),
            (self._vanishing, 0.05),
            *[(self._stalling, 0.5)] * 8,
        ]
        await asyncio.gather(*(self._repeat(visit, seconds, stop) for visit, seconds in seconds_between))

    async def _repeat(self, visit: Visit, seconds: float, stop: asyncio.Event) -> None:
        for made in itertools.count():
            if stop.is_set() and made >= LEAST_VISITS:
                return
            pace = asyncio.create_task(asyncio.sleep(random.uniform(0.5, 1.5) * seconds))
            try:
                await visit()
            except LOST as error:
                self._tally.fault(f"a connection for {visit.__name__[1:]} failed: {error!r}")
            await pace

    async def _timed(self) -> None:
        async with self._connect("plain") as link:
            for _ in range(10):
                started = time.monotonic()
                if not await self._exchange("timed", link, [Order.small()]):
                    return
                self._tally.latencies.append(time.monotonic() - started)
                await asyncio.sleep(0.02)

    async def _keep_alive(self) -> None:
        async with self._connect(way := random.choice(["plain", "tls", "nginx.conf"])) as link:
            for _ in range(10):
                if not await self._exchange(f"keep-alive, {way}", link, [Order.any()]):
                    return
                await asyncio.sleep(random.choice([0, 0.05]))

    async def _pipelined(self) -> None:
        # An upload behind an answer that closes would be refused, and the client's own write would fail.
        orders = [Order.any(uploads=False) for _ in range(4)]
        async with self._connect(way := random.choice(["plain", "tls", "nginx.conf"])) as link:
            await self._exchange(f"pipelined, {way}", link, [Order.any("plain"), *orders])

    async def _closing(self, stall: float = 0) -> None:
        way, style = random.choice(["plain", "plain", "tls", "nginx.conf"]), random.choice(["close", "1.0"])
        async with self._connect(way, is_narrow=stall > 0) as link:
            await self._exchange(f"{'stalled' if stall else style}, {way}", link, [Order.any()], style, stall)

    async def _stalling(self) -> None:
        stall = self._longest_stall * random.choice([0.02, 0.05, 0.1, 0.1, 0.2, 1])
        await random.choice([self._closing, self._closing, self._relayed, self._http2])(stall)

    async def _relayed(self, stall: float = 0) -> None:
        async with self._connect("tcp", is_narrow=stall > 0) as link:
            await self._exchange("tcp", link, [Order.any("plain")], "half-close", stall)

    async def _http2(self, stall: float = 0) -> None:
        async with self._connect("h2", is_narrow=stall > 0) as link:
            http2 = Http2(*link)
            for _ in range(1 if stall else 3):
                started, streams = time.monotonic(), [http2.open(Order.any()) for _ in range(4)]
                lost = None
                try:
                    await _stall(link, stall)
                    await asyncio.wait_for(http2.finish(), PATIENCE_SECONDS)
                except LOST as error:
                    lost = error
                for stream in streams:
                    if stream.outcome == "answered":
                        self._tally.answered("h2", stream.order, bytes(stream.received))
                    elif stream.outcome != "refused":
                        self._tally.failed("h2", stream.order, started, stream.outcome or lost)
                if lost or not http2.takes_streams:
                    return

    async def _http3(self) -> None:
        orders = [Order.any(zone) for zone in http3.ZONES]
        if failure := await http3.play(self._proxy, orders):
            self._tally.fault(f"h3: {failure}")
        else:
            self._tally.right["h3"] += len(orders)

    async def _vanishing(self) -> None:
        way, order = random.choice(list(self._ports)), Order.any()
        async with self._connect(way, is_narrow=random.random() < 0.3) as (reader, writer):
            with suppress(*LOST):
                async with asyncio.timeout(0.05):
                    if way == "h2":
                        Http2(reader, writer).open(order)
                    else:
                        request = b"".join(_request(order, "keep-alive"))
                        writer.write(request[: random.choice([len(request), random.randrange(len(request))])])
                    await reader.readexactly(random.randrange(order.down + 1))
            vanish(writer)
        self._tally.abandoned += 1

    async def _exchange(
        self, kind: str, link: Link, orders: list[Order], style: str = "keep-alive", stall: float = 0
    ) -> bool:
        """Sends all of them without waiting for an answer. Returns whether the connection can take more."""
        reader, writer = link
        started, order = time.monotonic(), orders[0]
        parts = [part for order in orders for part in _request(order, style)]
        sending = asyncio.create_task(_send_request(writer, parts, then_shut=style == "half-close"))
        try:
            await _stall(link, stall)
            for order in orders:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    body, closes = await _response(reader)
                    if (closes or style != "keep-alive") and (rest := await reader.read()):
                        self._tally.fault(f"{kind} {order.path}: {len(rest)} bytes after the last response")
                self._tally.answered(kind, order, body)
                if closes:
                    return False
            return True
        except zlib.error as error:
            self._tally.fault(f"{kind} {order.path}: {error}")
        except LOST as error:
            # A reset for one answer of a pipeline may overtake the answers before it.
            blamed = next((it for it in orders[orders.index(order) :] if it.zone == "mortal"), order)
            self._tally.failed(kind, blamed if isinstance(error, ConnectionError) else order, started, error)
        finally:
            sending.cancel()
        return False

    @asynccontextmanager
    async def _connect(self, way: str, *, is_narrow: bool = False) -> AsyncIterator[Link]:
        """On a narrow connection the kernel holds tens of KiB and not MiB, so a stall reaches the proxy."""
        raw = socket.socket(proto=socket.IPPROTO_TCP)
        raw.setblocking(False)
        if is_narrow:
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, random.randint(536, 1460))
        tls = self._tls.get(way)
        async with asyncio.timeout(PATIENCE_SECONDS):
            await asyncio.get_running_loop().sock_connect(raw, ("127.0.0.1", self._ports[way]))
            link = await asyncio.open_connection(sock=raw, ssl=tls, server_hostname=tls and "127.0.0.1")
        try:
            yield link
        finally:
            link[1].transport.abort()


async def _stall(link: Link, seconds: float) -> None:
    transport = link[1].transport
    if seconds and isinstance(transport, asyncio.ReadTransport):
        transport.pause_reading()
        await asyncio.sleep(seconds)
        transport.resume_reading()


async def _send_request(writer: asyncio.StreamWriter, parts: list[bytes], *, then_shut: bool) -> None:
    """The reader reports a connection that fails."""
    with suppress(OSError):
        await send(writer, parts)
        if then_shut:
            writer.write_eof()


def _request(order: Order, style: str) -> list[bytes]:
    is_chunked = order.up and style != "1.0" and random.random() < 0.3
    lines = [f"{order.method} {order.path} HTTP/{'1.0' if style == '1.0' else '1.1'}", f"Host: {order.zone}"]
    lines += ["Accept-Encoding: gzip", *(["Connection: close"] if style == "close" else [])]
    if order.up:
        lines.append("Transfer-Encoding: chunked" if is_chunked else f"Content-Length: {order.up}")
    return ["\r\n".join([*lines, "", ""]).encode(), *(chunked if is_chunked else pieces)(order.upload())]


async def _response(reader: asyncio.StreamReader) -> tuple[bytes, bool]:
    """The body of a 200, and whether the connection ends after it."""
    line, headers = await read_head(reader)
    if line.split()[1:2] != ["200"]:
        raise ValueError(line)
    is_delimited = "content-length" in headers or "transfer-encoding" in headers
    body = await (read_body(reader, headers) if is_delimited else reader.read())
    if headers.get("content-encoding") == "gzip":
        body = gzip.decompress(body)
    return body, not is_delimited or headers.get("connection") == "close"
