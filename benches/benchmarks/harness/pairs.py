"""Commands whose rows each time Phasegate beside one other proxy, on the same core at the same time."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from . import command, machine, servers
from .command import positive
from .load import QUICK, Cost, Length, Seconds
from .process import Server, free_port, serve


class Generator(Protocol):
    """Loads servers at once."""

    def run(self, servers: Sequence[Server], length: Length) -> list[Cost]: ...


@dataclass(frozen=True)
class Bench:
    """One run's settings, and its folder."""

    binary: Path
    rounds: int
    length: Length
    is_quick: bool
    cores: machine.Cores
    folder: Path

    def place(self, origin: Server | None) -> servers.Place:
        folder, port = Path(tempfile.mkdtemp(dir=self.folder)), free_port()
        # Under root, the peers' workers are another user.
        folder.chmod(0o755)
        return servers.Place(folder, port, origin.port if origin else port)

    @contextmanager
    def start(
        self,
        name: str,
        configure: Callable[[servers.Place], list[str]],
        origin: Server | None,
        *,
        on_both_cores: bool = False,
    ) -> Iterator[Server]:
        """Runs a proxy in front of `origin`, or without one, the origin."""
        place, core = self.place(origin), self.cores.proxy if origin else self.cores.load
        with serve(
            name, configure(place), place.port, self.cores.both if on_both_cores else core, place.folder
        ) as server:
            yield server

    def ratios(self, load: Generator, ours: Server, other: Server) -> list[float]:
        """Our CPU time for a request as a share of the other's, in each round."""
        if not self.is_quick:
            load.run([ours, other], Seconds(1))
        ratios = []
        for number in range(self.rounds):
            order = 1 if number % 2 else -1
            own, theirs = load.run([ours, other][::order], self.length)[::order]
            ratios.append(own.microseconds_per_request / theirs.microseconds_per_request)
        return ratios


def run(name: str, head: str, rows: Mapping[str, Callable[[Bench], str]], seconds: int = 2) -> int:
    """Parses the command line, and prints the rows that it asks for under `head`."""
    parser = argparse.ArgumentParser(
        prog=f"benches/{name}",
        epilog="Exit codes: 0 measured; 1 a proxy answered wrongly; 2 the benchmark could not run.",
    )
    add = parser.add_argument
    add("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    add("--only", choices=rows, action="append", help="default: all")
    add("--rounds", type=positive, default=5, metavar="N", help="default: 5")
    add("--seconds", type=positive, default=seconds, metavar="N", help=f"of each round; default: {seconds}")
    add("--quick", action="store_true", help="a few requests, to show that everything works")
    arguments = parser.parse_args()
    rounds = 1 if arguments.quick else arguments.rounds
    length = QUICK if arguments.quick else Seconds(arguments.seconds)
    binary = command.phasegate(arguments.binary)
    with tempfile.TemporaryDirectory(prefix="phasegate-bench-") as folder:
        Path(folder).chmod(0o755)
        bench = Bench(binary, rounds, length, arguments.quick, machine.choose_cores(), Path(folder))
        print(f"{machine.describe()}. Median (range) of {rounds} x {length}.\n\n{head}")
        for row in arguments.only or rows:
            print(rows[row](bench), flush=True)
    return 0
