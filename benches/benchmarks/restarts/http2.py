"""A small HTTP/2 client that tells a stream that was refused from one that was lost (RFC 9113 §8.7)."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

from benchmarks.harness.errors import PATIENCE_SECONDS
from benchmarks.harness.http1 import LOST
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
    frame,
    preface,
    read_frame,
)

Outcome = Literal["answered", "refused", "failed"]

# POST https://a/ from HPACK's static table, then the name of content-length.
POST = b"\x83\x87\x84\x01\x01a\x0f\x0d"


@dataclass
class _Stream:
    sent: bytes
    outcome: asyncio.Future[Outcome]
    received: bytes = b""


class Http2:
    """Response headers are not decoded: only the origin can give a request's own body back."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.takes_streams = True
        self._reader, self._writer = reader, writer
        self._streams: dict[int, _Stream] = {}
        self._next = 1

    async def __aenter__(self) -> Self:
        self._writer.write(preface())
        self._reading = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._reading.cancel()

    async def post(self, bodies: list[bytes]) -> list[Outcome]:
        """Sends them at once. They are small and already answered ones are credited, so no window closes."""
        frames, outcomes = b"", []
        for body in bodies:
            length = str(len(body)).encode()
            frames += frame(HEADERS, END_HEADERS, self._next, POST + bytes([len(length)]) + length)
            frames += frame(DATA, END_STREAM, self._next, body)
            self._streams[self._next] = _Stream(body, asyncio.get_running_loop().create_future())
            outcomes.append(self._streams[self._next].outcome)
            self._next += 2
        self._writer.write(frames)
        await asyncio.wait(outcomes, timeout=PATIENCE_SECONDS)
        return [outcome.result() if outcome.done() else "failed" for outcome in outcomes]

    async def _read(self) -> None:
        with suppress(*LOST):
            while True:
                self._receive(*await read_frame(self._reader))
        self._end_above(0, "failed")

    def _receive(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        stream = self._streams.get(number)
        if kind in (SETTINGS, PING) and not flags & ACK:
            self._writer.write(frame(kind, ACK, 0, payload if kind == PING else b""))
        elif kind == GOAWAY:
            self._end_above(int.from_bytes(payload[:4]), "refused")
        elif stream and kind == RST_STREAM:
            self._end(number, "refused" if int.from_bytes(payload) == REFUSED_STREAM else "failed")
        elif stream and kind in (DATA, HEADERS):
            stream.received += payload if kind == DATA else b""
            if flags & END_STREAM:
                self._end(number, "answered" if stream.received == stream.sent else "failed")

    def _end_above(self, last: int, outcome: Outcome) -> None:
        self.takes_streams = False
        for number in [number for number in self._streams if number > last]:
            self._end(number, outcome)

    def _end(self, number: int, outcome: Outcome) -> None:
        self._streams.pop(number).outcome.set_result(outcome)
