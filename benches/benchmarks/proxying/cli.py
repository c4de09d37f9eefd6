"""The command line of benches/run."""

import argparse
import json
import os
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import command, machine
from benchmarks.harness.command import positive
from benchmarks.harness.errors import CannotRun
from benchmarks.harness.load import QUICK, Seconds

from . import measure
from .report import Report
from .scenarios import SCENARIOS, Subject


def main() -> int:
    arguments = _parse()
    cores = machine.choose_cores()
    if cores.proxy == cores.load and not arguments.quick:
        raise CannotRun("measuring needs two CPUs; only --quick runs on one")
    binary = command.phasegate(arguments.binary)
    versions = machine.versions(binary)
    # This process generates the fixed-rate load.
    os.sched_setaffinity(0, {cores.load})

    quick: bool = arguments.quick
    subject = Subject(binary, zone_count=10 if quick else 1000)
    if arguments.hold:
        [name] = arguments.scenario or ["plain"]
        measure.hold(SCENARIOS[name](subject), Seconds(arguments.seconds or 60), cores)
        return 0

    seconds = arguments.seconds or 2
    settings = measure.Settings(
        rounds=arguments.rounds or (1 if quick else 5),
        length=QUICK if quick else Seconds(seconds),
        warm_up_seconds=0 if quick else 2,
        latency_seconds=0.05 if quick else seconds,
        rate=arguments.rate,
    )
    names = dict.fromkeys(arguments.scenario or SCENARIOS)
    tables = [measure.compare(SCENARIOS[name](subject), settings, cores) for name in names]
    report = Report(machine.describe(), versions, quick, settings, tables)
    print(report.markdown())
    if arguments.json:
        arguments.json.write_text(json.dumps(asdict(report), indent=2) + "\n")
    return 0


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Run Phasegate beside NGINX, HAProxy and NGINX with Lua, and print a Markdown table.",
        epilog="Exit codes: 0 measured; 1 a proxy answered wrongly; 2 the benchmark could not run.",
    )
    add = parser.add_argument
    add("--binary", type=Path, metavar="PATH", help="measure this build, with the NGINX library beside it")
    add(
        "--scenario",
        choices=SCENARIOS,
        action="append",
        help="repeatable; default: all, or plain with --hold",
    )
    add("--rounds", type=positive, metavar="N", help="default: 5")
    add("--seconds", type=positive, metavar="N", help="of each measurement; default: 2, or 60 with --hold")
    add(
        "--rate",
        type=positive,
        default=2000,
        metavar="N",
        help="requests a second for latency; default: 2000",
    )
    add("--json", type=Path, metavar="FILE", help="also write every round's figures")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--quick", action="store_true", help="a few requests, to show that everything works")
    mode("--hold", action="store_true", help="print Phasegate's pid and load it alone, for profiling")
    arguments = parser.parse_args()
    if arguments.hold and (arguments.json or arguments.rounds):
        parser.error("--hold runs no rounds and writes no --json")
    if arguments.hold and len(arguments.scenario or []) > 1:
        parser.error("--hold takes one scenario")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f'--json: there is no folder "{arguments.json.parent}"')
    return arguments
