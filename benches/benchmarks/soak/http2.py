"""An HTTP/2 client with flow control both ways. Of a response's head it reads only `:status: 200`."""

import asyncio
from dataclasses import dataclass, field

from benchmarks.harness.http2 import (
    ACK,
    DATA,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HEADERS,
    PING,
    REFUSED_STREAM,
    RST_STREAM,
    SETTINGS,
    WINDOW_UPDATE,
    frame,
    preface,
    read_frame,
)

from .order import Order

FIRST_WINDOW, MAX_FRAME = 65_535, 16_384
STATUS_200 = b"\x88"
INITIAL_WINDOW_SIZE = 4


@dataclass
class Stream:
    order: Order
    unsent: memoryview
    window: int = FIRST_WINDOW
    received: bytearray = field(default_factory=bytearray)
    # "answered", "refused" as by RFC 9113 §8.7, or what went wrong.
    outcome: str | None = None


class Http2:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.takes_streams = True
        self._reader, self._writer = reader, writer
        self._streams: dict[int, Stream] = {}
        self._next, self._window, self._stream_window = 1, FIRST_WINDOW, FIRST_WINDOW
        writer.write(preface())

    def open(self, order: Order) -> Stream:
        fields = {":method": order.method, ":scheme": "https", ":authority": order.zone, ":path": order.path}
        head = "".join(f"\0{len(name):c}{name}{len(value):c}{value}" for name, value in fields.items())
        self._send(HEADERS, END_HEADERS | (0 if order.up else END_STREAM), self._next, head.encode())
        stream = self._streams[self._next] = Stream(order, memoryview(order.upload()), self._stream_window)
        self._next += 2
        return stream

    async def finish(self) -> None:
        """Returns when every stream has its outcome."""
        while self._streams:
            self._upload()
            self._receive(*await read_frame(self._reader))

    def _upload(self) -> None:
        for number, stream in self._streams.items():
            while (size := min(len(stream.unsent), stream.window, self._window, MAX_FRAME)) > 0:
                data, stream.unsent = stream.unsent[:size], stream.unsent[size:]
                stream.window -= size
                self._window -= size
                self._send(DATA, 0 if stream.unsent else END_STREAM, number, bytes(data))

    def _receive(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        stream = self._streams.get(number)
        if kind == PING and not flags & ACK:
            self._send(PING, ACK, 0, payload)
        elif kind == SETTINGS and not flags & ACK:
            self._apply(payload)
        elif kind == GOAWAY:
            self.takes_streams = False
            for refused in [it for it in self._streams if it > int.from_bytes(payload[:4])]:
                self._streams.pop(refused).outcome = "refused"
        elif kind == WINDOW_UPDATE and number == 0:
            self._window += int.from_bytes(payload)
        elif stream is None:
            pass
        elif kind == WINDOW_UPDATE:
            stream.window += int.from_bytes(payload)
        elif kind == RST_STREAM:
            code = int.from_bytes(payload)
            self._streams.pop(number).outcome = "refused" if code == REFUSED_STREAM else f"reset with {code}"
        elif kind == HEADERS and not payload.startswith(STATUS_200):
            self._streams.pop(number).outcome = "not a 200"
            self.takes_streams = False
        elif kind in (DATA, HEADERS):
            stream.received += payload if kind == DATA else b""
            if flags & END_STREAM:
                self._streams.pop(number).outcome = "answered"
            elif kind == DATA and payload:
                self._send(WINDOW_UPDATE, 0, number, len(payload).to_bytes(4))

    def _apply(self, settings: bytes) -> None:
        for at in range(0, len(settings), 6):
            if int.from_bytes(settings[at : at + 2]) == INITIAL_WINDOW_SIZE:
                window = int.from_bytes(settings[at + 2 : at + 6])
                for stream in self._streams.values():
                    stream.window += window - self._stream_window
                self._stream_window = window
        self._send(SETTINGS, ACK, 0, b"")

    def _send(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(kind, flags, number, payload))
