"""The command line of benches/unused-modules."""

import argparse
import json
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from statistics import median

from benchmarks.harness import checks, command, machine, servers
from benchmarks.harness.command import positive, progress, spread
from benchmarks.harness.errors import PATIENCE_SECONDS, CannotRun, WrongAnswer
from benchmarks.harness.process import Server, free_port, program, serve
from benchmarks.harness.traffic import BODY, Request

MODULES = 130
EXAMPLES = ("no-modules", "many-modules")


def main() -> int:
    arguments = _parse()
    rounds, requests = (1, 20) if arguments.quick else (arguments.rounds, arguments.requests)
    folder = arguments.binaries.resolve() if arguments.binaries else _build(arguments.profile)
    none, many = (folder / name for name in EXAMPLES)
    if _modules(none) or len(names := _modules(many)) != MODULES:
        raise WrongAnswer(f"{none} must list no module, and {many} {MODULES}")
    baseline = Proxy("None built in", none)
    proxies = [Proxy(f"{MODULES} built in, none used", many), baseline]
    if not arguments.quick:
        proxies.append(Proxy("None built in, again as control", none))
    proxies.append(Proxy(f"{MODULES} built in, all used", many, names))
    counts = _measure(proxies, rounds, requests)

    print(f"{machine.describe()}. Median (range) of {rounds} x {requests:,} requests.\n")
    print("| Modules | Instructions, share of none built in | Instructions per request |\n|---|--:|--:|")
    for proxy, each in counts.items():
        shares = [count / median(counts[baseline]) for count in each]
        print(f"| {proxy.name} | {'1' if proxy is baseline else spread(shares, 3)} | {spread(each, 0)} |")
    return 0


@dataclass(frozen=True)
class Proxy:
    """One row: a binary, and the modules that its zone turns on."""

    name: str
    binary: Path
    used: tuple[str, ...] = ()


def _measure(proxies: Sequence[Proxy], rounds: int, requests: int) -> dict[Proxy, list[float]]:
    counts: dict[Proxy, list[float]] = {proxy: [] for proxy in proxies}
    with _place() as place, _serve("the origin", servers.origin(place), place) as origin:
        for number in range(1, rounds + 1):
            for proxy in proxies:
                counts[proxy].append(_instructions(proxy, origin, requests) / requests)
                progress(f"round {number} of {rounds}: {proxy.name}: {counts[proxy][-1]:,.0f}")
    return counts


def _instructions(proxy: Proxy, origin: Server, requests: int) -> int:
    """What every thread adds to its count between a warm-up and that many requests later.

    Both readings are of one process: starts differ by a million instructions, as TLS gathers entropy.
    """
    with _place(origin) as place:
        tables = "".join(f'modules.{name}.word = "bench"\n' for name in proxy.used)
        admin_port, warm_up = free_port(), requests // 10
        template = servers.PEERS / "unused-modules.toml"
        config = servers.fill(template, place, ADMIN_PORT=str(admin_port), MODULES=tables)
        pipes = f"--vgdb-prefix={place.folder}/vgdb"
        # Valgrind cannot follow io_uring.
        arguments = ["env", "PHASEGATE_IO=epoll", program("valgrind"), "--quiet", "--tool=callgrind", pipes]
        arguments += [
            "--instr-atstart=no",
            "--callgrind-out-file=counts",
            str(proxy.binary),
            "run",
            "-c",
            config,
        ]
        with _serve(proxy.name, arguments, place) as server:
            _send(server, 1)
            _tell_callgrind(server, pipes, "instrumentation", "on")
            _send(server, warm_up)
            _tell_callgrind(server, pipes, "zero")
            _send(server, requests)
            _tell_callgrind(server, pipes, "dump")
            _check_who_ran(proxy, Server(proxy.name, admin_port, server.pid), warm_up + requests)
        dump = (place.folder / "counts.1").read_text(errors="replace")
        total = re.search(r"^totals: ([1-9]\d*)$", dump, re.MULTILINE)
        if total is None:
            raise CannotRun(f"callgrind counted nothing for {proxy.name}")
        return int(total[1])


def _tell_callgrind(server: Server, pipes: str, *words: str) -> None:
    arguments = [program("vgdb"), pipes, f"--pid={server.pid}", f"--cmd-time-out={PATIENCE_SECONDS}", *words]
    told = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if told.returncode != 0:
        raise CannotRun(f"vgdb could not reach {server.name}: {told.stderr.strip()}")


def _send(server: Server, requests: int) -> None:
    """One at a time: requests that shared a wake-up would share its instructions, by the luck of timing."""
    head = Request().encode()
    try:
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS) as connection:
            for _ in range(requests):
                connection.sendall(head)
                with HTTPResponse(connection) as response:
                    response.begin()
                    if response.status != 200 or response.read() != BODY:
                        raise WrongAnswer(f"{server.name}: an answer was not a 200 with the origin's body")
    except (OSError, HTTPException) as error:
        raise WrongAnswer(f"{server.name}: {error!r}") from error


def _check_who_ran(proxy: Proxy, admin: Server, requests: int) -> None:
    answer = checks.ask(admin, Request("/metrics", f"127.0.0.1:{admin.port}"), 200)
    events = re.findall(r'module="(\w+)",event="ran"\} (\d+)', answer.body.decode())
    ran = {name for name, count in events if int(count) >= requests}
    answer.expect("the modules that did not run on every request", sorted(set(proxy.used) - ran), [])
    answer.expect("the number of modules that ran", len(events), len(proxy.used))


@contextmanager
def _place(origin: Server | None = None) -> Iterator[servers.Place]:
    with tempfile.TemporaryDirectory(prefix="phasegate-bench-") as folder:
        port = free_port()
        yield servers.Place(Path(folder), port, origin.port if origin else port)


@contextmanager
def _serve(name: str, arguments: list[str], place: servers.Place) -> Iterator[Server]:
    cores = machine.choose_cores()
    core = cores.load if place.port == place.origin_port else cores.proxy
    with serve(name, arguments, place.port, core, place.folder) as server:
        yield server


def _modules(binary: Path) -> tuple[str, ...]:
    listed = subprocess.run([binary, "modules", "--graph", "json"], stdout=subprocess.PIPE, check=False)
    if listed.returncode != 0:
        raise CannotRun(f"{binary} could not list its modules")
    return tuple(module["name"] for module in json.loads(listed.stdout)["modules"])


def _build(profile: str) -> Path:
    options = ["--profile", profile, "-p", "phasegate-unused-modules", "--examples"]
    return command.build(EXAMPLES[0], *options).parent


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/unused-modules",
        description=f"Count the instructions per request with {MODULES} modules built in, and with none.",
        epilog="Exit codes: 0 measured; 1 a proxy answered wrongly; 2 the benchmark could not run.",
    )
    source = parser.add_mutually_exclusive_group().add_argument
    source("--profile", default="release", metavar="NAME", help="cargo's, to build with; default: release")
    source("--binaries", type=Path, metavar="DIR", help=f"measure {' and '.join(EXAMPLES)} in this folder")
    add = parser.add_argument
    add("--rounds", type=positive, default=3, metavar="N", help="default: 3")
    add("--requests", type=positive, default=2000, metavar="N", help="in each round; default: 2000")
    add("--quick", action="store_true", help="a few requests, to show that everything works")
    return parser.parse_args()
