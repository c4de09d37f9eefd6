"""The command line of benches/fleet."""

import argparse
import statistics
from pathlib import Path

from benchmarks.harness import command, machine
from benchmarks.harness.command import positive

from . import trial
from .trial import Result


def main() -> int:
    arguments = _parse()
    binary = command.phasegate(arguments.binary)
    result = trial.run(binary, arguments.writes, arguments.limit, arguments.seconds)
    print(f"{machine.describe()}.\n\n{_table(result)}")
    faults = result.faults()
    return command.verdict(faults)


def _table(result: Result) -> str:
    median, slowest = (1000 * pick(result.spread_seconds) for pick in (statistics.median, max))
    error = result.admitted / result.limit - 1
    rows = [
        ["Three instances under load", "Result"],
        ["---", "---"],
        [
            "From a write to etcd until all serve the zone",
            f"median {median:.0f} ms, slowest {slowest:.0f} ms, of {len(result.spread_seconds)} writes",
        ],
        [
            f"Admitted under a shared limit of {result.limit:,}",
            f"{result.admitted:,} ({error:+.1%}), of {sum(result.offered):,} offered",
        ],
        [
            "Failed while etcd and Redis were killed and started again",
            f"{result.failed:,} of {result.answered:,} requests",
        ],
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/fleet",
        description="Run three instances under load around etcd and Redis, and print a Markdown table.",
        epilog="Exit codes: 0 every zone served within 1 s, the limit held within 10%, and no request "
        "failed; 1 one of these did not hold; 2 the benchmark could not run.",
    )
    add = parser.add_argument
    add("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    add("--writes", type=positive, default=50, metavar="N", help="zones written to etcd; default: 50")
    add("--limit", type=positive, default=1000, metavar="N", help="the shared limit; default: 1000")
    add("--seconds", type=positive, default=3, metavar="N", help="length of each step under load; default: 3")
    return parser.parse_args()
