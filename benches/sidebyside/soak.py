"""The command line of benches/bridge-memory."""

import argparse
import signal
import sys
from pathlib import Path

from . import bridge, machine, measure, scenarios
from .cli import build, positive
from .errors import CannotRun, WrongAnswer, complain, exit_on

# The Lua heap swings between collections. This is still only two bytes for each of a million requests.
TOLERANCE = 2 * 2**20


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benches/bridge-memory",
        description="Send requests through NGINX with Phasegate's modules, and see whether its memory grows.",
        epilog="Exit codes: 0 it did not; 1 it grew, or answered wrongly; 2 the benchmark could not run.",
    )
    parser.add_argument("--library", type=Path, metavar="PATH", help="use this library and build none")
    parser.add_argument("--requests", type=positive, default=1_000_000, metavar="N", help="default: 1000000")
    arguments = parser.parse_args()
    exit_on(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    try:
        library = arguments.library.resolve() if arguments.library else bridge.library_beside(build())
        return _soak(library, arguments.requests)
    except (WrongAnswer, CannotRun, OSError) as error:
        return complain(error)


def _soak(library: Path, requests: int) -> int:
    scenario = scenarios.products(library)
    with (
        measure.staged(scenario, machine.choose_cores()) as stage,
        stage.start(scenarios.products_in_nginx(library), warm_up_seconds=0) as server,
    ):

        def send(count: int) -> int:
            sent = 0
            while sent < count:
                sent += stage.load.run([server], 1)[0].requests
            return sent

        # Until every zone has run, and LuaJIT has compiled what it will.
        send(requests // 5)
        before = server.pss_bytes()
        sent = send(requests)
        after = server.pss_bytes()
    print("| Requests through NGINX | PSS before, MiB | PSS after, MiB |\n|--:|--:|--:|")
    print(f"| {sent:,} | {before / 2**20:.1f} | {after / 2**20:.1f} |")
    if after - before > TOLERANCE:
        print(f"error: it grew by more than {TOLERANCE // 2**20} MiB", file=sys.stderr)
        return 1
    return 0
