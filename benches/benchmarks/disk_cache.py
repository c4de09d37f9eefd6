"""Hits from the cache on disk: their CPU as a share of NGINX's, and a start with a million objects.

The origin is stopped once the caches are full, so a miss is a wrong answer.
"""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.harness import checks, pairs, servers
from benchmarks.harness.command import progress, spread
from benchmarks.harness.errors import PATIENCE_SECONDS, WrongAnswer
from benchmarks.harness.h2load import H2load
from benchmarks.harness.load import Load
from benchmarks.harness.pairs import Bench
from benchmarks.harness.process import Server, eventually, free_port
from benchmarks.harness.servers import PEERS, Place, fill
from benchmarks.harness.traffic import BODY, LARGE_BODY, Request

CONFIGS = PEERS / "disk-cache"
SMALL, LARGE = BODY * 10, LARGE_BODY * 10
# Ten slices and a head.
FILES_OF_LARGE = 11
FILE_CACHE = "open_file_cache max=5000 inactive=1h; open_file_cache_valid 1h;"
SENDFILE = "sendfile on; tcp_nopush on;"
FILES = "phasegate_cache_disk_files"
READS = 'phasegate_cache_disk_events_total{event="read"}'
HITS = 'phasegate_cache_requests_total{result="hit"}'


@dataclass(frozen=True)
class Ours:
    """A running Phasegate, and its admin port."""

    server: Server
    admin: int

    def metric(self, series: str) -> int:
        connection = HTTPConnection("127.0.0.1", self.admin, timeout=PATIENCE_SECONDS)
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
        connection.close()
        return sum(int(float(line.split()[-1])) for line in lines if line.startswith(f"{series} "))

    def wait_for_files(self, count: int) -> None:
        if not eventually(lambda: self.metric(FILES) >= count, 10 * PATIENCE_SECONDS, 0.1):
            raise WrongAnswer(f"Phasegate has {self.metric(FILES)} files on disk, not {count}")


def main() -> int:
    rows = {"small": _small, "large": _large, "first-read": _first_read, "million": _million}
    return pairs.run("disk-cache", "| Measure | Result |\n|---|--:|", rows)


def _small(bench: Bench) -> str:
    requests = [Request(f"/small/{number}") for number in range(1000 if bench.is_quick else 4000)]
    load = Load(requests, bench.cores.load, bench.folder, SMALL)
    peers = {
        "NGINX": ("", ""),
        "NGINX with open_file_cache": (FILE_CACHE, ""),
        "NGINX with open_file_cache and sendfile": (FILE_CACHE, SENDFILE),
    }
    with _filled(bench, peers, requests, SMALL) as (ours, others):
        ours.wait_for_files(len(requests))
        rows = [_share("10 KiB", peer, bench.ratios(load, ours.server, peer)) for peer in others]
        if not bench.is_quick and ours.metric(READS) < 0.95 * ours.metric(HITS):
            raise WrongAnswer("over 5% of Phasegate's hits came from its memory")
    return "\n".join(rows)


def _large(bench: Bench) -> str:
    request = Request("/large/0")
    options = ("--h1", "-c8", f"--header=:authority: {request.host}")
    load = H2load("http://127.0.0.1:{port}/large/0", options, len(LARGE), bench.cores.load, bench.folder)
    peers = {"NGINX": ("", ""), "NGINX with open_file_cache": (FILE_CACHE, "")}
    with _filled(bench, peers, [request], LARGE) as (ours, others):
        ours.wait_for_files(FILES_OF_LARGE)
        return "\n".join(_share("10 MiB", peer, bench.ratios(load, ours.server, peer)) for peer in others)


def _first_read(bench: Bench) -> str:
    """A slice that this process has not checked lately is read whole, for its checksum."""
    requests = [Request(f"/large/{number}") for number in range(2 if bench.is_quick else 20)]
    folder = bench.place(None).folder
    with _filled(bench, {"NGINX": ("", "")}, requests, LARGE, folder) as (ours, [peer]):
        ours.wait_for_files(FILES_OF_LARGE * len(requests))
        ours_files = ours.metric(FILES)
        ratios = []
        for _ in range(bench.rounds):
            # A change of any kind ends the trust in a file.
            for file in folder.glob("*/*/*/*"):
                file.touch()
            ratios.append(_cost(ours.server, requests) / _cost(peer, requests))
        if ours.metric(FILES) != ours_files:
            raise WrongAnswer("Phasegate has dropped files")
    return _share("10 MiB whose checksums are due", peer, ratios)


def _million(bench: Bench) -> str:
    count = 2048 if bench.is_quick else 1_000_000
    folder, empty = bench.place(None).folder, bench.place(None).folder
    with bench.start("the origin", _origin, None) as origin, _phasegate(bench, folder, origin) as ours:
        _flood(ours, count)
    with _phasegate(bench, empty, origin) as ours:
        checks.ask(ours.server, Request("/tiny/0"), 502)
        at_rest = ours.server.pss_bytes()
    started = time.monotonic()
    with _phasegate(bench, folder, origin) as ours:
        answer = checks.ask(ours.server, Request(f"/tiny/{count - 1}"), 200)
        first_hit = time.monotonic() - started
        answer.expect("the body", answer.body, b"tiny")
        ours.wait_for_files(count)
        listed = time.monotonic() - started
        each = (ours.server.pss_bytes() - at_rest) / count
    return (
        f"| From the start to the first hit, with {count:,} objects | {first_hit * 1000:.0f} ms |\n"
        f"| From the start until all are in the index | {listed:.1f} s |\n"
        f"| Memory for each of them | {each:.0f} bytes |"
    )


def _share(size: str, peer: Server, ratios: Sequence[float]) -> str:
    return f"| CPU for {size}, share of {peer.name} | {spread(ratios)} |"


def _cost(server: Server, requests: Sequence[Request]) -> int:
    before = server.cpu_nanoseconds()
    _fetch_all(server, requests, LARGE)
    return server.cpu_nanoseconds() - before


def _fetch_all(server: Server, requests: Sequence[Request], body: bytes) -> None:
    for request in requests:
        answer = checks.ask(server, request, 200)
        answer.expect("the body", answer.body, body)


def _flood(ours: Ours, count: int) -> None:
    """Stores `count` objects, no faster than the disk takes them."""
    template = Request("/tiny/%d").encode()
    with ExitStack() as stack:
        address = ("127.0.0.1", ours.server.port)
        clients = [
            stack.enter_context(socket.create_connection(address, PATIENCE_SECONDS)) for _ in range(16)
        ]
        for start in range(0, count, 1024):
            shares = [
                range(start + turn, min(start + 1024, count), len(clients)) for turn in range(len(clients))
            ]
            for client, numbers in zip(clients, shares, strict=True):
                client.sendall(b"".join(template % number for number in numbers))
            for client, numbers in zip(clients, shares, strict=True):
                received = b""
                while received.count(b"\r\n\r\ntiny") < len(numbers):
                    if not (more := client.recv(1 << 20)):
                        raise WrongAnswer("Phasegate closed a connection while its cache was filled")
                    received += more
            if start % 4096 == 0:
                ours.wait_for_files(start - 8192)
            if start % 102_400 == 0:
                progress(f"stored {start:,} objects")
    ours.wait_for_files(count)


@contextmanager
def _filled(
    bench: Bench,
    peers: dict[str, tuple[str, str]],
    requests: Sequence[Request],
    body: bytes,
    folder: Path | None = None,
) -> Iterator[tuple[Ours, list[Server]]]:
    """Runs Phasegate and each of `peers`, with `requests` in their caches and no origin behind them."""
    with ExitStack() as stack:
        with bench.start("the origin", _origin, None) as origin:
            ours = stack.enter_context(_phasegate(bench, folder or bench.place(None).folder, origin))
            others = [
                stack.enter_context(bench.start(name, partial(_nginx, *keys), origin))
                for name, keys in peers.items()
            ]
            for server in [ours.server, *others]:
                _fetch_all(server, requests, body)
        yield ours, others


@contextmanager
def _phasegate(bench: Bench, folder: Path, origin: Server) -> Iterator[Ours]:
    admin = free_port()

    def configure(place: Place) -> list[str]:
        config = fill(CONFIGS / "phasegate.toml", place, CACHE=str(folder), ADMIN=str(admin))
        return [str(bench.binary), "run", "-c", config]

    with bench.start("Phasegate", configure, origin) as server:
        yield Ours(server, admin)


def _nginx(file_cache: str, small: str, place: Place) -> list[str]:
    cache = str(place.folder / "cache")
    return servers.nginx_from(CONFIGS / "nginx.conf", place, CACHE=cache, FILE_CACHE=file_cache, SMALL=small)


def _origin(place: Place) -> list[str]:
    (place.folder / "small").write_bytes(SMALL)
    (place.folder / "large").write_bytes(LARGE)
    return servers.nginx_from(CONFIGS / "origin.conf", place)
