"""What each socket setting costs or saves, as a share of the same proxy without it."""

import os
from dataclasses import dataclass
from enum import Enum
from functools import partial
from statistics import median

from benchmarks.harness import latency, pairs, servers
from benchmarks.harness.command import spread
from benchmarks.harness.errors import CannotRun
from benchmarks.harness.h2load import H2load
from benchmarks.harness.load import Load
from benchmarks.harness.pairs import Bench
from benchmarks.harness.process import Server, program
from benchmarks.harness.servers import PEERS, Place, fill
from benchmarks.harness.traffic import LARGE_BODY, Request

RATE = 2000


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
    return pairs.run("tuning", head, rows, seconds=1)


def _row(setting: Setting, bench: Bench) -> str:
    if setting.workers > 1 and bench.cores.proxy == bench.cores.load and not bench.is_quick:
        raise CannotRun("the rows with two workers need two CPUs")
    # This process is the client that measures latency.
    os.sched_setaffinity(0, [bench.cores.load])
    untuned = Setting("the default", setting.work, setting.workers)
    with (
        bench.start("the origin", servers.origin_with_large_body, None) as origin,
        bench.start(setting.title, partial(_phasegate, bench, setting), origin) as tuned,
        bench.start(untuned.title, partial(_phasegate, bench, untuned), origin) as default,
    ):
        full = bench.ratios(_generator(setting.work, bench), tuned, default)
        requests = 20 if bench.is_quick else 500
        orders = (1 if number % 2 else -1 for number in range(bench.rounds))
        paced = [_paced_ratios(tuned, default, order, requests) for order in orders]
    cells = [spread(ratios) for ratios in (full, *zip(*paced, strict=True))]
    return f"| {' | '.join([setting.title, str(setting.workers), setting.work.value, *cells])} |"


def _generator(work: Work, bench: Bench) -> pairs.Generator:
    if work is Work.LARGE:
        url = "http://127.0.0.1:{port}/large"
        return H2load(url, ("--h1", "-c8"), len(LARGE_BODY), bench.cores.load, bench.folder)
    headers = {"Connection": "close"} if work is Work.CLIENTS else {}
    return Load([Request(headers=headers)], bench.cores.load, bench.folder)


def _paced_ratios(tuned: Server, default: Server, order: int, requests: int) -> tuple[float, float]:
    """Of CPU time and of median latency, with one proxy under load at a time."""
    own, theirs = [_paced(server, requests) for server in [tuned, default][::order]][::order]
    return own[0] / theirs[0], own[1] / theirs[1]


def _paced(server: Server, requests: int) -> tuple[int, float]:
    before = server.cpu_nanoseconds()
    times = latency.sample([server], [Request()], RATE, requests / RATE)[server]
    return server.cpu_nanoseconds() - before, median(times)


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
