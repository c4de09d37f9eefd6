"""The three measurements, one after another on the same fleet."""

import json
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.errors import CannotRun, WrongAnswer
from benchmarks.harness.process import program

from . import servers
from .servers import Instance, Process, put_zone, wait_until

# The busy zone counts through Redis too, but never reaches this.
UNREACHABLE = 10**12


@dataclass(frozen=True)
class Counts:
    """What one instance's load got."""

    passed: int
    limited: int
    failed: int


@dataclass(frozen=True)
class Result:
    spread_seconds: list[float]
    limit: int
    admitted: int
    offered: list[int]
    answered: int
    failed: int

    def faults(self) -> list[str]:
        checks = {
            "a zone took over 1 s to serve on all instances": max(self.spread_seconds) > 1,
            "the limit was missed by over 10%": abs(self.admitted - self.limit) * 10 > self.limit,
            "requests failed": self.failed > 0,
        }
        return [fault for fault, is_so in checks.items() if is_so]


def run(binary: Path, writes: int, limit: int, seconds: int) -> Result:
    with TemporaryDirectory(prefix="phasegate-fleet-") as name, ExitStack() as stack:
        folder = Path(name)
        origin, etcd, redis = (
            stack.enter_context(make(folder)) for make in (servers.origin, servers.etcd, servers.redis)
        )
        wait_until("etcd takes a write", lambda: put_zone(etcd.port, "busy", UNREACHABLE))
        put_zone(etcd.port, "limited", limit)
        fleet = [
            stack.enter_context(
                Instance(folder / f"instance-{n}", binary, origin.port, etcd.port, redis.port)
            )
            for n in range(3)
        ]
        _wait_for(fleet, "phasegate_etcd_up 1", "phasegate_redis_instances 3")
        wait_until("the origin answers", lambda: all(instance.serves("busy") for instance in fleet))

        with _load(fleet, "limited") as flood:
            time.sleep(seconds)
        offered = [counts.passed + counts.limited for counts in flood]
        if min(offered) < 2 * limit:
            raise CannotRun(f"an instance was offered only {min(offered)} requests; raise --seconds")

        with _load(fleet, "busy") as busy:
            time.sleep(seconds)
            spread = [_spread(fleet, etcd, f"new-{number}") for number in range(writes)]
            _kill_and_revive(fleet, etcd, redis, seconds)
        if min(counts.passed for counts in busy) == 0:
            raise WrongAnswer("an instance served none of its load")
        failed = sum(counts.failed + counts.limited for counts in busy) + sum(it.failed for it in flood)
        answered = sum(counts.passed + counts.limited + counts.failed for counts in busy)
        return Result(spread, limit, sum(counts.passed for counts in flood), offered, answered, failed)


def _spread(fleet: list[Instance], etcd: Process, zone: str) -> float:
    """From before the write until the last instance has answered for the zone."""
    began = time.monotonic()
    if not put_zone(etcd.port, zone, UNREACHABLE):
        raise CannotRun("etcd refused a write")
    wait_until(f"all serve {zone}", lambda: all(instance.serves(zone) for instance in fleet), WrongAnswer)
    return time.monotonic() - began


def _kill_and_revive(fleet: list[Instance], etcd: Process, redis: Process, seconds: int) -> None:
    for service, gauge in ((etcd, "phasegate_etcd_up"), (redis, "phasegate_redis_up")):
        service.kill()
        _wait_for(fleet, f"{gauge} 0")
        time.sleep(seconds)
    etcd.start()
    redis.start()
    _wait_for(fleet, "phasegate_etcd_up 1", "phasegate_redis_instances 3")
    time.sleep(seconds)


def _wait_for(fleet: list[Instance], *samples: str) -> None:
    shown = " and ".join(samples)
    wait_until(
        f"all show {shown}", lambda: all(it.shows(one) for it in fleet for one in samples), WrongAnswer
    )


@contextmanager
def _load(fleet: list[Instance], host: str) -> Iterator[list[Counts]]:
    """Keeps every instance as busy as wrk can. The list is filled when the block ends."""
    script = Path(__file__).with_name("statuses.lua")
    command = [program("wrk"), "-t1", "-c16", "-d1h", "--timeout=10s", f"-s{script}", f"-HHost: {host}"]
    counts: list[Counts] = []
    children = [
        subprocess.Popen([*command, f"http://127.0.0.1:{instance.port}/"], stdout=subprocess.PIPE, text=True)
        for instance in fleet
    ]
    try:
        yield counts
    finally:
        for child in children:
            child.send_signal(signal.SIGINT)
        outputs = [child.communicate()[0] for child in children]
    if any(child.returncode != 0 for child in children):
        raise CannotRun("wrk ended early")
    counts.extend(Counts(**json.loads(output.splitlines()[-1])) for output in outputs)
