"""The command line of benches/soak."""

import argparse
import asyncio
import logging
import math
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import command, machine
from benchmarks.harness.command import positive

from .order import MIB
from .trial import Plan, Round, Trial

# Each round makes each change once, and lasts as long as that and a few visits take.
QUICK = Plan(
    seconds=0,
    rounds_with_restarts=1,
    steady_rounds=1,
    seconds_between_changes=0.25,
    longest_stall=0.5,
    seconds_to_settle=0.1,
    mourning_seconds=math.inf,
)
# Pools, the cache and the allocator fill during these rounds of the last process.
WARM_UP_ROUNDS = 2
MEMORY_GROWTH, LATENCY_GROWTH = 1.15, 2


def main() -> int:
    arguments = _parse()
    # It warns of each write to a TLS connection that the proxy has closed.
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    # The longest stall outlasts the grace that a draining process gives idle connections.
    plan = (
        QUICK
        if arguments.quick
        else Plan(60 * arguments.minutes, 2, 8, 1, longest_stall=8, seconds_to_settle=1.5, mourning_seconds=1)
    )
    trial = Trial(plan)
    asyncio.run(trial.run(command.phasegate(arguments.binary)))
    _report(trial)
    faults = [f"{trial.tally.wrong} answers were wrong"] if trial.tally.wrong else []
    if not arguments.quick:
        faults += _growth(trial.rounds[plan.rounds_with_restarts + WARM_UP_ROUNDS :])
    return command.verdict(faults)


def _growth(rounds: list[Round]) -> Iterator[str]:
    """Compares the best of the first two with the best of the last two, as noise only ever adds."""
    for name, factor in (("memory", MEMORY_GROWTH), ("descriptors", 1), ("median_latency", LATENCY_GROWTH)):
        early, late = (min(getattr(it, name) for it in part) for part in (rounds[:2], rounds[-2:]))
        if late > early * factor:
            yield f"{name.replace('_', ' ')} grew from {early:,} to {late:,}"


def _report(trial: Trial) -> None:
    tally = trial.tally
    print(f"{machine.describe()}.\n")
    print("| Seconds | Process | Right answers | Memory, MiB | Descriptors | Median latency, ms |")
    print("| --: " * 6 + "|")
    for it in trial.rounds:
        cells = f"{it.memory / MIB:.1f} | {it.descriptors} | {it.median_latency * 1000:.2f}"
        print(f"| {it.ended_at:.0f} | {it.pid} | {it.right:,} | {cells} |")
    print(f"\nChanges: {', '.join(f'{count} {name}s' for name, count in trial.changes.items())}.")
    print(f"Right: {'; '.join(f'{count:,} {kind}' for kind, count in sorted(tally.right.items()))}.")
    print(f"Abandoned: {tally.abandoned:,}. Died with an origin: {tally.excused:,}. Wrong: {tally.wrong:,}.")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/soak",
        description="Check every answer through restarts, reloads, dying origins and awkward clients.",
        epilog="Exit codes: 0 all was right and flat; 1 it was not; 2 the soak could not run.",
    )
    add = parser.add_argument
    add("--binary", type=Path, metavar="PATH", help="soak this binary instead of building one")
    length = parser.add_mutually_exclusive_group().add_argument
    length(
        "--minutes",
        type=positive,
        default=20,
        metavar="N",
        help="default: 20; under 10, caches that still fill look like growth",
    )
    length(
        "--quick", action="store_true", help="two short rounds, which check the answers but not for growth"
    )
    return parser.parse_args()
