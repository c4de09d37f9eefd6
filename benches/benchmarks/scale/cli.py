"""The command line of benches/scale, and its rows for many rules and many idle connections."""

import json
import random
import resource
import socket
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from http.client import HTTPResponse
from ipaddress import IPv4Address
from pathlib import Path

from benchmarks.harness import checks, pairs, servers, zones
from benchmarks.harness.command import spread
from benchmarks.harness.errors import PATIENCE_SECONDS, WrongAnswer
from benchmarks.harness.load import Load
from benchmarks.harness.pairs import Bench
from benchmarks.harness.process import Server
from benchmarks.harness.servers import Place
from benchmarks.harness.traffic import BODY, TARGETS, Request

from . import many_zones


def main() -> int:
    rows = {"zones": many_zones.measure, "rules": _rules, "idle": _idle}
    return pairs.run("scale", "| Measure | Phasegate | Compared with |\n|---|--:|---|", rows)


def _rules(bench: Bench) -> str:
    """No request matches, so each passes every rule."""
    networks = 1000 if bench.is_quick else 1_000_000
    load = Load([Request(target) for target in TARGETS], bench.cores.load, bench.folder)
    with (
        bench.start("the origin", servers.origin, None) as origin,
        bench.start("Phasegate", partial(_firewall, bench.binary, 1000, networks), origin) as large,
        bench.start("Phasegate with 10 rules", partial(_firewall, bench.binary, 10, 10), origin) as small,
    ):
        for server, last in ((large, 995), (small, 5)):
            checks.ask(server, Request(f"/a/probe-{last}/b"), 403)
            checks.ask(server, Request(source="127.66.0.1"), 403)
        ratios = bench.ratios(load, large, small)
    return f"| 1,000 rules, {networks:,} networks: CPU per request | {spread(ratios)} | 1 for 10 and 10 |"


def _firewall(binary: Path, rules: int, networks: int, place: Place) -> list[str]:
    kinds = [
        'http.request.uri.path contains "/probe-{}/"',
        'http.request.uri.path eq "/private/{}"',
        'starts_with(http.request.uri.path, "/old-{}/")',
        'lower(http.user_agent) contains "bot{}/"',
        'http.request.uri.query matches "(?i)attack{}=[0-9]+"',
    ]
    conditions = ["ip.src in $blocked", *(kinds[n % len(kinds)].format(n) for n in range(1, rules))]
    tables = (f'[[modules.firewall.rules]]\naction = "block"\nwhen = {json.dumps(it)}\n' for it in conditions)
    zone = zones.bare_zone(Request().host) + 'lists.blocked.file = "shop/blocked.txt"\n' + "".join(tables)
    run = servers.phasegate(place, binary, {"shop": zone})
    # Blocks of four addresses that do not touch, all below the loopback network.
    starts = random.Random(0).sample(range(1 << 24, 127 << 24, 8), networks - 1)
    (place.folder / "zones/shop").mkdir()
    lines = ["127.66.0.0/16", *(f"{IPv4Address(start)}/30" for start in starts)]
    (place.folder / "zones/shop/blocked.txt").write_text("\n".join(lines))
    return run


def _idle(bench: Bench) -> str:
    """Each connection has had one request. The kernel's memory is not counted."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Both proxies set two descriptors aside for each client.
    count = min(100 if bench.is_quick else 10_000, most // 2 - 100)
    bare = {"plain": zones.bare_zone(Request().host)}
    proxies: dict[str, Callable[[Place], list[str]]] = {
        "Phasegate": partial(servers.phasegate, binary=bench.binary, zone_files=bare),
        "HAProxy": partial(_roomy_haproxy, count),
    }
    each = []
    with bench.start("the origin", servers.origin, None) as origin:
        for name, configure in proxies.items():
            with bench.start(name, configure, origin) as server, ExitStack() as held:
                checks.bare(server)
                before = server.pss_bytes()
                for _ in range(count):
                    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS)
                    _use(server, held.enter_context(connection))
                each.append((server.pss_bytes() - before) // count)
    return f"| {count:,} idle connections: memory for each | {each[0]:,} B | {each[1]:,} B for HAProxy |"


def _roomy_haproxy(connections: int, place: Place) -> list[str]:
    run = servers.haproxy(place)
    config = Path(run[-1])
    config.write_text(config.read_text().replace("maxconn 480", f"maxconn {connections + 10}"))
    return run


def _use(server: Server, connection: socket.socket) -> None:
    connection.sendall(Request().encode())
    with HTTPResponse(connection) as response:
        response.begin()
        if response.read() != BODY or response.will_close:
            raise WrongAnswer(f"{server.name} gave a wrong answer, or will not keep the connection")
