"""The command line of benches/restarts."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import command, machine
from benchmarks.harness.command import positive
from benchmarks.harness.errors import CannotRun, WrongAnswer
from benchmarks.harness.servers import BENCHES

from . import trial
from .clients import KINDS
from .proxies import PROXIES, Phasegate
from .trial import Result

# Set for the copy of this program that runs inside scripts/with-systemd and prints its row as JSON.
INSIDE = "PHASEGATE_BENCH_INSIDE_SYSTEMD"


def main() -> int:
    arguments = _parse()
    binary = command.phasegate(arguments.binary)
    if INSIDE in os.environ:
        print(json.dumps(asdict(asyncio.run(trial.run(PROXIES["systemd"], binary, arguments.count)))))
        return 0
    chosen = [name for name in PROXIES if name in (arguments.only or PROXIES)]
    if "systemd" in chosen and os.geteuid() != 0:
        raise CannotRun("the run under systemd needs root; use sudo, or choose others with --only")
    versions = machine.versions(binary)
    results = {name: _trial(name, binary, arguments.count) for name in chosen}

    used = ", ".join(f"{name} {versions[name]}" for name in ("Phasegate", "NGINX", "HAProxy"))
    print(f"{machine.describe()}. {used}.\n")
    print(_table(list(results.values())))
    ours = (result for name, result in results.items() if issubclass(PROXIES[name], Phasegate))
    return command.verdict([f"{result.name}: {fault}" for result in ours for fault in result.faults()])


def _trial(name: str, binary: Path, count: int) -> Result:
    print(f"running {name}", file=sys.stderr)
    if name != "systemd":
        return asyncio.run(trial.run(PROXIES[name], binary, count))
    again = [str(BENCHES.parent / "scripts/with-systemd"), "--private-network", "env", f"{INSIDE}=1"]
    again += [sys.executable, str(BENCHES / "restarts"), f"--binary={binary}", f"--count={count}"]
    inside = subprocess.run(again, stdout=subprocess.PIPE, check=False)
    if inside.returncode != 0:
        raise (WrongAnswer if inside.returncode == 1 else CannotRun)("the run under systemd ended early")
    return Result(**json.loads(inside.stdout))


def _table(results: list[Result]) -> str:
    heads = ["Proxy", "Changes", "Answered", *(f"Failed: {kind}" for kind in KINDS), "HTTP/2 refused"]
    heads += ["WebSocket, download", "Old processes left", "Descriptors", "Memory, MiB"]
    rows = [heads, ["---"] * 2 + ["--:"] * (len(heads) - 2), *map(_cells, results)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cells(result: Result) -> list[str]:
    held = f"{' and '.join(result.cut)} cut" if result.cut else "whole"
    counts = [sum(result.answered.values()), *result.failed.values(), result.refused]
    return [
        result.name,
        result.changes,
        *(f"{count:,}" for count in counts),
        held if result.held_throughout else f"{held}, held over the last one only",
        str(result.left_over),
        " → ".join(map(str, result.descriptors)),
        " → ".join(f"{size / 2**20:.1f}" for size in result.memory),
    ]


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/restarts",
        description="Restart and reload Phasegate, NGINX and HAProxy under load, and print a Markdown table.",
        epilog="Exit codes: 0 Phasegate lost and leaked nothing; 1 it did; 2 the benchmark could not run.",
    )
    add = parser.add_argument
    add("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    add("--count", type=positive, default=100, metavar="N", help="changes of each kind; default: 100")
    add("--only", choices=PROXIES, action="append", help="run only this row; may be repeated")
    return parser.parse_args()
