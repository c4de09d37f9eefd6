"""The command line of benches/bridge-memory."""

import argparse
from pathlib import Path

from benchmarks.harness import command, machine, zones
from benchmarks.harness.command import positive
from benchmarks.harness.load import Seconds
from benchmarks.proxying import bridge, measure, scenarios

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
    library = arguments.library or bridge.library_beside(command.phasegate(None))
    return _measure(library.resolve(), arguments.requests)


def _measure(library: Path, requests: int) -> int:
    subject = scenarios.Subject(library)
    proxy = scenarios.products_in_nginx(library, zones.loaded(subject.zone_count))
    with (
        measure.staged(scenarios.products(subject), machine.choose_cores()) as stage,
        stage.start(proxy, warm_up_seconds=0) as server,
    ):

        def send(count: int) -> int:
            sent = 0
            while sent < count:
                sent += stage.load.run([server], Seconds(1))[0].requests
            return sent

        # Until every zone has run, and LuaJIT has compiled what it will.
        send(requests // 5)
        before = server.pss_bytes()
        sent = send(requests)
        after = server.pss_bytes()
    print("| Requests through NGINX | PSS before, MiB | PSS after, MiB |\n|--:|--:|--:|")
    print(f"| {sent:,} | {before / 2**20:.1f} | {after / 2**20:.1f} |")
    has_grown = after - before > TOLERANCE
    return command.verdict([f"it grew by more than {TOLERANCE // 2**20} MiB"] if has_grown else [])
