"""Latency near NGINX's highest rate, and what a second worker adds."""

import json
import os
import signal
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import checks, pairs, servers, zones
from benchmarks.harness.command import spread
from benchmarks.harness.errors import CannotRun, WrongAnswer
from benchmarks.harness.load import Load, Seconds
from benchmarks.harness.pairs import Bench
from benchmarks.harness.process import Server, program, spawn
from benchmarks.harness.servers import Place
from benchmarks.harness.traffic import Request

SHARE_OF_HIGHEST = 0.8
# Enough that a request which falls due finds one free.
PACED_CONNECTIONS = 120
BARE = zones.bare_zone(Request().host)
# Work that leaves the origin and the load little of the two cores.
COMPRESSING = BARE + "modules.compression = { levels = { brotli = 6 } }\n"


def main() -> int:
    rows = {"latency": _latency, "workers": _workers, "locks": _locks}
    return pairs.run("capacity", "| Under heavy load | Phasegate | NGINX |\n|---|--:|--:|", rows, seconds=1)


def _latency(bench: Bench) -> str:
    load = Load([Request()], bench.cores.load, bench.folder)
    with (
        bench.start("the origin", servers.origin, None) as origin,
        bench.start("Phasegate", partial(_phasegate, bench.binary, BARE, 1), origin) as ours,
        bench.start("NGINX", servers.nginx, origin) as nginx,
    ):
        _rate(bench, load, ours)
        rate = SHARE_OF_HIGHEST * median(_rate(bench, load, nginx) for _ in range(bench.rounds))
        times: dict[Server, list[float]] = {ours: [], nginx: []}
        for number in range(3 * bench.rounds):
            for server in [ours, nginx][:: 1 if number % 2 else -1]:
                times[server].append(_p99_at(rate, server, bench))
    shares = [own / theirs for own, theirs in zip(times[ours], times[nginx], strict=True)]
    return (
        f"| 80% of NGINX's highest rate, a second | {rate:,.0f} | {rate:,.0f} |\n"
        f"| p99 at that rate, µs | {spread(times[ours], 0)} | {spread(times[nginx], 0)} |\n"
        f"| p99 at that rate, share of NGINX's | {spread(shares)} | 1 |"
    )


def _p99_at(rate: float, server: Server, bench: Bench) -> float:
    script = Path(__file__).with_name("harness") / "paced.lua"
    options = ["-t1", f"-c{PACED_CONNECTIONS}", f"-d{_seconds(bench).count}s", f"-s{script}"]
    wrk = [program("wrk"), *options, f"http://127.0.0.1:{server.port}/", "--", "requests", str(rate)]
    with spawn(wrk, bench.cores.load, bench.folder, subprocess.PIPE) as child:
        output = child.communicate()[0].decode(errors="replace")
    if child.returncode:
        raise CannotRun(f"wrk failed against {server.name}: {output}")
    summary: dict[str, float] = json.loads(output.splitlines()[-1])
    if summary["errors"]:
        raise WrongAnswer(f"{server.name} at a fixed rate: {summary['errors']} requests failed")
    # A proxy that falls behind must not gain by the requests that it was spared.
    behind_seconds = (1 - summary["rate"] / rate) * _seconds(bench).count
    return summary["p99"] if summary["rate"] > 0.95 * rate else max(summary["p99"], behind_seconds * 1e6)


def _workers(bench: Bench) -> str:
    plain = partial(_phasegate, bench.binary, BARE)
    compressing = partial(_phasegate, bench.binary, COMPRESSING)
    ours, theirs = _growth(bench, plain), _growth(bench, _nginx)
    return (
        f"| Requests a second with two workers, share of one's | {ours} | {theirs} |\n"
        f"| The same with brotli at level 6 | {_growth(bench, compressing)} |  |"
    )


def _growth(bench: Bench, configure: Callable[[int, Place], list[str]]) -> str:
    with (
        bench.start("the origin", servers.origin, None) as origin,
        bench.start("one worker", partial(configure, 1), origin) as one,
        bench.start("two workers", partial(configure, 2), origin, on_both_cores=True) as two,
    ):
        load = Load([Request()], bench.cores.load, bench.folder, checks.ask(one, Request(), 200).body)
        return spread([_rate(bench, load, two) / _rate(bench, load, one) for _ in range(bench.rounds)])


def _locks(bench: Bench) -> str:
    """Two threads that meet at a lock, or in the allocator, make a `futex` call."""
    load = Load([Request()], bench.cores.load, bench.folder)
    configure = partial(_phasegate, bench.binary, BARE, 2)
    calls = bench.folder / "calls"
    strace = [program("strace"), "--follow-forks", "--seccomp-bpf", "--trace=futex", f"--output={calls}"]
    with (
        bench.start("the origin", servers.origin, None) as origin,
        bench.start(
            "Phasegate", lambda place: [*strace, *configure(place)], origin, on_both_cores=True
        ) as ours,
    ):
        load.run([ours], bench.length)
        start = calls.stat().st_size
        requests = sum(load.run([ours], bench.length)[0].requests for _ in range(bench.rounds))
        workers = ours.threads_named("worker-")
        if len(workers) != 2:
            raise CannotRun(f"Phasegate has {len(workers)} workers, and should have two")
        lines = calls.read_text()[start:].splitlines()
        os.killpg(ours.pid, signal.SIGINT)
    count = sum(line.split()[0] in workers and "futex(" in line for line in lines)
    return f"| `futex` calls by two workers | {count:,} in {requests:,} requests |  |"


def _rate(bench: Bench, load: Load, server: Server) -> float:
    return load.run([server], _seconds(bench))[0].requests / _seconds(bench).count


def _seconds(bench: Bench) -> Seconds:
    return bench.length if isinstance(bench.length, Seconds) else Seconds(1)


def _phasegate(binary: Path, zone: str, workers: int, place: Place) -> list[str]:
    return _edited(servers.phasegate(place, binary, {"plain": zone}), "workers = 1", f"workers = {workers}")


def _nginx(workers: int, place: Place) -> list[str]:
    run = _edited(servers.nginx(place), "worker_processes 1", f"worker_processes {workers}")
    return _edited(run, f":{place.port};", f":{place.port} reuseport;")


def _edited(run: list[str], old: str, new: str) -> list[str]:
    config = Path(run[-1])
    config.write_text(config.read_text().replace(old, new))
    return run
