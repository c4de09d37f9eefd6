"""As much HTTP/1 as the clients and the origin need."""

import asyncio

# What a lost or garbled exchange raises. A timeout and a TLS error are OSErrors.
LOST = (OSError, EOFError, ValueError, asyncio.LimitOverrunError)


async def read_head(reader: asyncio.StreamReader) -> tuple[str, dict[str, str]]:
    """The first line, and the headers by their lower-case names."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    fields = (line.partition(":") for line in lines)
    return first, {name.lower(): value.strip() for name, _, value in fields}


async def read_body(reader: asyncio.StreamReader, headers: dict[str, str]) -> bytes:
    if "transfer-encoding" not in headers:
        return await reader.readexactly(int(headers.get("content-length", 0)))
    chunks: list[bytes] = []
    while not chunks or chunks[-1]:
        size = int(await reader.readuntil(b"\r\n"), 16)
        chunks.append((await reader.readexactly(size + 2))[:-2])
    return b"".join(chunks)
