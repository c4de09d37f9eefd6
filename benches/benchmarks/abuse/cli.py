"""Runs every abuse at once, with reloads and restarts, and judges what a neighbouring zone notices."""

import argparse
import multiprocessing
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import command

from . import abuses, cgroup, neighbour, site

CAP = 512 << 20
RESTART_EVERY = 30
MOST_SLOWDOWN = 5


@dataclass
class Operations:
    """What the operator did and saw meanwhile."""

    restarts: int = 0
    peak_bytes: int = 0
    faults: list[str] = field(default_factory=list)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="measure this build")
    parser.add_argument("--seconds", type=command.positive, default=300, help="of abuse")
    options = parser.parse_args()
    binary = command.phasegate(options.binary)
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1) as apart,
        cgroup.capped(CAP) as group,
        site.running(binary, Path(folder), group) as proxy,
    ):
        Path(folder).chmod(0o755)
        quiet = apart.submit(neighbour.ask, proxy.port, options.seconds / 10).result()
        at_rest = group.anonymous_bytes()
        abusers = multiprocessing.Process(target=abuses.run, args=(proxy.port,), daemon=True)
        abusers.start()
        asking = apart.submit(neighbour.ask, proxy.port, options.seconds)
        operations = _operate(proxy, group, asking)
        abused = asking.result()
        shed = proxy.shed()
        faults = operations.faults + ([] if abusers.is_alive() else ["the abuses ended early"])
        abusers.kill()
        kills = group.kills()

    print("| The neighbouring zone | Requests | Failed | p50, ms | p99, ms | Restarts | Peak memory, MiB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    print(_row("At rest", quiet, 0, at_rest))
    print(_row("Beside the abuses", abused, operations.restarts, operations.peak_bytes))
    command.progress("\n".join(shed))
    faults += [
        f"{count} requests failed: {why}" for why, count in Counter(quiet.failures + abused.failures).items()
    ]
    if kills:
        faults.append(f"the kernel ended {kills} processes for lack of memory")
    if not shed:
        faults.append("nothing ran short, so the abuses proved nothing")
    if (slowdown := abused.percentile(99) / quiet.percentile(99)) > MOST_SLOWDOWN:
        faults.append(f"p99 is {slowdown:.1f} times its quiet value, and may be {MOST_SLOWDOWN} times")
    return command.verdict(faults)


def _operate(proxy: site.Site, group: cgroup.Cgroup, asking: Future[neighbour.Tally]) -> Operations:
    operations = Operations()
    proxy.write_costly_tenant()
    next_restart = time.monotonic() + RESTART_EVERY
    while not asking.done():
        operations.peak_bytes = max(operations.peak_bytes, group.anonymous_bytes())
        time.sleep(0.1)
        if time.monotonic() < next_restart:
            continue
        next_restart += RESTART_EVERY
        if "tenant.toml: reading this would take" not in (reload := proxy.command("reload")).stderr:
            operations.faults.append(f"the reload did not refuse the tenant's file: {reload.stderr}")
        for verb in ("status", "restart"):
            if (ran := proxy.command(verb)).returncode != 0:
                operations.faults.append(f"{verb} failed: {ran.stderr}")
        operations.restarts += 1
    return operations


def _row(title: str, tally: neighbour.Tally, restarts: int, memory: int) -> str:
    times = " | ".join(f"{tally.percentile(percent):.2f}" for percent in (50, 99))
    counts = f"{len(tally.seconds):,} | {len(tally.failures)}"
    return f"| {title} | {counts} | {times} | {restarts} | {memory >> 20} |"
