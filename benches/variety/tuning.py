"""What each socket setting costs or saves, as a share of the same proxy without it."""

import os
from dataclasses import dataclass
from enum import Enum
from functools import partial
from statistics import median

from sidebyside import latency, servers
from sidebyside.errors import CannotRun
from sidebyside.load import Load
from sidebyside.process import Server, program
from sidebyside.servers import PEERS, Place, fill
from sidebyside.traffic import BODY, Request

from . import command
from .command import Bench
from .h2load import H2load

LARGE = BODY * 1024
RATE = 2000
PACED_SECONDS = 0.25


class Work(Enum):
    """The full load under which a setting should matter."""

    KEPT = "Keep-alive"
    CLIENTS = "New client connections"
    UPSTREAMS = "New upstream connections"
    LARGE = "1 MiB bodies"


@dataclass(frozen=True)
class Setting:
    """One row: the keys for each table of the config."""

    title: str
    work: Work
    workers: int = 1
    server: str = ""
    listener: str = ""
    upstream: str = ""


PIN = "pin_workers = true"
STEER = f"{PIN}\nsteer_by_cpu = true"
REUSE = "reuse_port = true"
SOURCES = 'source_addresses = ["127.0.0.2", "127.0.0.3"]'
SETTINGS = {
    "control": Setting("None, as a control", Work.CLIENTS, 2),
    "pin": Setting("`pin_workers`", Work.KEPT, 2, PIN),
    "reuse-port": Setting("`reuse_port`", Work.CLIENTS, 2, listener=REUSE),
    "steer": Setting("`steer_by_cpu`", Work.CLIENTS, 2, STEER),
    "steer-reuse-port": Setting("`steer_by_cpu` and `reuse_port`", Work.CLIENTS, 2, STEER, REUSE),
    "busy-poll": Setting('`busy_poll = "1ms"`', Work.KEPT, server='busy_poll = "1ms"'),
    "max-unsent": Setting('`max_unsent = "128KiB"`', Work.LARGE, listener='max_unsent = "128KiB"'),
    "multipath": Setting("`multipath`, with plain TCP clients", Work.CLIENTS, listener="multipath = true"),
    "sources": Setting("Two `source_addresses`", Work.UPSTREAMS, upstream=SOURCES),
}


def main() -> int:
    head = (
        f"| Setting | Workers | Full load | CPU | CPU at {RATE:,}/s | Median latency at {RATE:,}/s |\n"
        "|---|--:|---|--:|--:|--:|"
    )
    rows = {name: partial(_row, setting) for name, setting in SETTINGS.items()}
    return command.run("tuning", head, rows, seconds=1)


def _row(setting: Setting, bench: Bench) -> str:
    if setting.workers > 1 and bench.cores.proxy == bench.cores.load:
        raise CannotRun("the rows with two workers need two CPUs")
    # This process is the client that measures latency.
    os.sched_setaffinity(0, [bench.cores.load])
    untuned = Setting("the default", setting.work, setting.workers)
    with (
        bench.start("the origin", _origin, None) as origin,
        bench.start(setting.title, partial(_phasegate, bench, setting), origin) as tuned,
        bench.start(untuned.title, partial(_phasegate, bench, untuned), origin) as default,
    ):
        full = bench.ratios(_generator(setting.work, bench), tuned, default)
        paced = [_paced_ratios(tuned, default, 1 if number % 2 else -1) for number in range(bench.rounds)]
    cells = [command.spread(ratios) for ratios in (full, *zip(*paced, strict=True))]
    return f"| {' | '.join([setting.title, str(setting.workers), setting.work.value, *cells])} |"


def _generator(work: Work, bench: Bench) -> command.Generator:
    if work is Work.LARGE:
        url = "http://127.0.0.1:{port}/large"
        return H2load(url, ("--h1", "-c8"), len(LARGE), bench.cores.load, bench.folder)
    headers = {"Connection": "close"} if work is Work.CLIENTS else {}
    return Load([Request(headers=headers)], bench.cores.load, bench.folder)


def _paced_ratios(tuned: Server, default: Server, order: int) -> tuple[float, float]:
    """Of CPU time and of median latency, with one proxy under load at a time."""
    own, theirs = [_paced(server) for server in [tuned, default][::order]][::order]
    return own[0] / theirs[0], own[1] / theirs[1]


def _paced(server: Server) -> tuple[int, float]:
    before = server.cpu_nanoseconds()
    times = latency.sample([server], [Request()], RATE, PACED_SECONDS)[server]
    return server.cpu_nanoseconds() - before, median(times)


def _origin(place: Place) -> list[str]:
    (place.folder / "large").write_bytes(LARGE)
    large = "location = /large { root .; sendfile on; }"
    return servers.nginx_from(PEERS / "origin.conf", place, BODY=BODY.decode(), MODULES="", EXTRA=large)


def _phasegate(bench: Bench, setting: Setting, place: Place) -> list[str]:
    pool = "keepalive_connections = 0" if setting.work is Work.UPSTREAMS else ""
    config = fill(
        PEERS / "tuning.toml",
        place,
        SERVER=f"\nworkers = {setting.workers}\n{setting.server}",
        LISTENER=f"\n{setting.listener}",
        UPSTREAM=f"\n{pool}\n{setting.upstream}",
    )
    # The second worker shares the core of the load.
    cores = [bench.cores.proxy, bench.cores.load][: setting.workers]
    return [program("taskset"), "-c", ",".join(map(str, cores)), str(bench.binary), "run", "-c", config]
