"""CPU per request in plain proxying, as a share of each peer that Debian 12 does not have."""

from collections.abc import Callable
from functools import partial

from benchmarks.harness import checks, command, pairs, servers, zones
from benchmarks.harness.load import Load
from benchmarks.harness.pairs import Bench
from benchmarks.harness.process import named_program
from benchmarks.harness.servers import PEERS, Place, fill
from benchmarks.harness.traffic import Request


def main() -> int:
    rows = {"caddy": partial(_row, "Caddy", _caddy), "pingora": partial(_row, "Pingora", _pingora)}
    return pairs.run("rivals", "| Peer | HTTP/1.1, our share of its CPU |\n|---|--:|", rows)


def _row(name: str, configure: Callable[[Place], list[str]], bench: Bench) -> str:
    bare = {"plain": zones.bare_zone(Request().host)}
    with (
        bench.start("the origin", servers.origin, None) as origin,
        bench.start(name, configure, origin) as peer,
        bench.start(
            "Phasegate", partial(servers.phasegate, binary=bench.binary, zone_files=bare), origin
        ) as ours,
    ):
        checks.bare(peer)
        checks.with_headers(ours)
        ratios = bench.ratios(Load([Request()], bench.cores.load, bench.folder), ours, peer)
    return f"| {name} | {command.spread(ratios)} |"


def _caddy(place: Place) -> list[str]:
    return [
        named_program("Caddy"),
        "run",
        "--adapter=caddyfile",
        "--config",
        fill(PEERS / "Caddyfile", place),
    ]


def _pingora(place: Place) -> list[str]:
    binary = command.build("pingora-peer", "--release", f"--manifest-path={PEERS}/pingora/Cargo.toml")
    return [str(binary), f"127.0.0.1:{place.port}", f"127.0.0.1:{place.origin_port}"]
