"""HTTP/2 frames (RFC 9113 §4.1), for the small clients that are written in Python."""

import asyncio

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = 4
REFUSED_STREAM = 7


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def preface() -> bytes:
    """What a client sends first. It opens the connection's window wide."""
    settings, window = frame(SETTINGS, 0, 0, b""), frame(WINDOW_UPDATE, 0, 0, (1 << 30).to_bytes(4))
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + window


async def read_frame(reader: asyncio.StreamReader) -> tuple[int, int, int, bytes]:
    """Its kind, flags, stream and payload."""
    head = await reader.readexactly(9)
    return head[3], head[4], int.from_bytes(head[5:]), await reader.readexactly(int.from_bytes(head[:3]))


def get(stream: int, host: str, path: str, *headers: tuple[str, str], scheme: str = "http") -> bytes:
    """A whole request, with short names and values, which it spells out."""
    fields = [(":method", "GET"), (":scheme", scheme), (":authority", host), (":path", path), *headers]
    spelled = (b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in field) for field in fields)
    return frame(HEADERS, END_STREAM | END_HEADERS, stream, b"".join(spelled))
