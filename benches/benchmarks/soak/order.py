"""A request's path names both of its bodies, so each end can check what it gets."""

import itertools
import random
from dataclasses import dataclass
from typing import Self

KIB, MIB = 2**10, 2**20
MAX_SIZE = 4 * MIB
_TEXT = random.Random(0).randbytes(MAX_SIZE).hex().encode()
_numbers = itertools.count(1)


@dataclass(frozen=True)
class Order:
    zone: str
    number: int
    up: int
    down: int
    # How the origin ends its body: "length", "chunks" or "close".
    framing: str

    @classmethod
    def any(cls, zone: str | None = None, *, uploads: bool = True) -> Self:
        zone = zone or random.choice(["plain", "plain", "mortal", "cached", "compressed"])
        number, source = next(_numbers), random.Random(random.random())
        if zone == "cached":
            # Near requests share a path, and so meet in the cache.
            number = number // 200 * 200 + random.randrange(8)
            source, uploads = random.Random(number), False
        # Nobody could tell a death from the end of a body that ends by closing.
        framing = source.choice(["length", "chunks"] * 4 + ([] if zone == "mortal" else ["close"]))
        return cls(
            zone, number, _size(source) if uploads and random.random() < 0.4 else 0, _size(source), framing
        )

    @classmethod
    def small(cls) -> Self:
        return cls("plain", next(_numbers), 0, KIB, "length")

    @classmethod
    def parse(cls, path: str) -> Self:
        _, zone, number, up, down, framing = path.split("/")
        return cls(zone, int(number), int(up), int(down), framing)

    @property
    def path(self) -> str:
        return f"/{self.zone}/{self.number}/{self.up}/{self.down}/{self.framing}"

    @property
    def method(self) -> str:
        return "POST" if self.up else "GET"

    def upload(self) -> bytes:
        return _text(2 * self.number, self.up)

    def download(self) -> bytes:
        return _text(2 * self.number + 1, self.down)


def pieces(body: bytes) -> list[bytes]:
    """Cuts a body at random, into at most a few dozen."""
    step = max(random.choice([700, 5000, 16 * KIB, 16 * KIB + 1, 70_000, MAX_SIZE]), len(body) // 24)
    return [body[at : at + step] for at in range(0, len(body), step)]


def chunked(body: bytes) -> list[bytes]:
    return [b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces(body), b""]]


def _size(source: random.Random) -> int:
    """Many lie around the sizes of the proxy's buffers, with or without a head."""
    near = source.choice([source.randint(-2, 2), source.randint(-400, 100)])
    sizes = [0, source.randrange(2 * KIB), 16 * KIB + near, 128 * KIB + near, source.randrange(300 * KIB)]
    return source.choices([*sizes, source.randrange(MAX_SIZE)], [5, 35, 30, 14, 15, 1])[0]


def _text(seed: int, size: int) -> bytes:
    start = seed * 7919 % MAX_SIZE
    return (b"%d:" % seed + _TEXT[start : start + size])[:size]
