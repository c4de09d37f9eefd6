"""100,000 zones of the products scenario, beside one zone and beside the Lua edge."""

import json
import random
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.harness import checks, servers
from benchmarks.harness.command import spread
from benchmarks.harness.errors import WrongAnswer
from benchmarks.harness.load import Cost, Length, Load, Requests
from benchmarks.harness.pairs import Bench
from benchmarks.harness.process import Server
from benchmarks.harness.servers import Place
from benchmarks.harness.traffic import TARGETS, Request
from benchmarks.harness.zones import Zone

# Writing out each zone would take longer than all the measuring, so its name is put into this one's text.
TEMPLATE = Zone("@NAME@")


@dataclass(frozen=True)
class Started:
    """A proxy that has all the zones."""

    server: Server
    folder: Path
    load_seconds: float


class Spread:
    """A load that goes through the zones in a random order. Each run goes on where the last one ended."""

    def __init__(self, bench: Bench, zones: Sequence[Zone]) -> None:
        self._bench = bench
        # wrk's LuaJIT hashes only samples of a long string, among them its end. So that must differ.
        self._requests = [
            Request(TARGETS[number % len(TARGETS)], zone.host, headers={"X-Number": str(number)})
            for number, zone in enumerate(random.Random(0).sample(zones, len(zones)))
        ]
        self.answered = 0

    def run(self, servers: Sequence[Server], length: Length) -> list[Cost]:
        # wrk takes one request for a check of its own, and does not send it.
        start = (self.answered - 1) % len(self._requests)
        requests = self._requests[start:] + self._requests[:start]
        costs = Load(requests, self._bench.cores.load, self._bench.folder).run(servers, length)
        self.answered += min(cost.requests for cost in costs)
        return costs

    def finish_pass(self, server: Server) -> None:
        while (left := len(self._requests) - self.answered) > 0:
            self.run([server], Requests(left))


def measure(bench: Bench) -> str:
    zones = [Zone(f"site{number:06}") for number in range(50 if bench.is_quick else 100_000)]
    first = zones[0]
    catch_all = first.for_phasegate().replace(f'"{first.host}"]', f'"{first.host}", "*"]', 1)
    with_one = partial(servers.phasegate, binary=bench.binary, zone_files={first.name: catch_all})
    with (
        bench.start("the origin", servers.origin, None) as origin,
        bench.start("Phasegate with one zone", with_one, origin) as one,
        _start(bench, "NGINX with Lua", partial(_lua_edge, zones), origin, zones[-1]) as lua,
        _start(bench, "Phasegate", partial(_phasegate, bench.binary, zones), origin, zones[-1]) as ours,
    ):
        both = (ours.server, lua.server)
        # A reload waits for the last good copies, which are written after the start.
        began = time.monotonic()
        _reload(bench, ours, first)
        copy_seconds = time.monotonic() - began
        to_one = Load([Request(target, first.host) for target in TARGETS], bench.cores.load, bench.folder)
        one_in_use = bench.ratios(to_one, ours.server, one)
        memory_at_rest = [server.pss_bytes() for server in both]
        reload_seconds = _reload_one(bench, ours, first)

        # The Lua edge goes first and alone: at its pace, Phasegate would drop the first plans before the end.
        Spread(bench, zones).finish_pass(lua.server)
        to_all = Spread(bench, zones)
        first_requests = bench.ratios(to_all, ours.server, one)
        to_all.finish_pass(ours.server)
        memory_in_use = [server.pss_bytes() for server in both]
        all_in_use = bench.ratios(to_all, ours.server, one)
        all_beside_lua = bench.ratios(to_all, *both)
    beside_lua = [
        ("from start to the first answer", *(f"{it.load_seconds:.1f} s" for it in (ours, lua))),
        ("memory, one in use", *(f"{size >> 20:,} MiB" for size in memory_at_rest)),
        ("memory, after a request to each", *(f"{size >> 20:,} MiB" for size in memory_in_use)),
        ("CPU per request beside Lua, spread over all", spread(all_beside_lua), "1"),
    ]
    rows = [(what, own, f"{peer} for NGINX with Lua") for what, own, peer in beside_lua] + [
        ("CPU per request, spread over all", spread(all_in_use), "1 for one zone"),
        ("CPU for a zone's first request", spread(first_requests), "1 for one zone"),
        ("CPU per request, one in use", spread(one_in_use), "1 for one zone"),
        ("from the first answer until the last good copies are written", f"{copy_seconds:.1f} s", ""),
        ("`reload --zone` until it serves", f"{reload_seconds * 1000:.0f} ms", ""),
    ]
    return "\n".join(f"| {len(zones):,} zones: {what} | {own} | {peer} |" for what, own, peer in rows)


@contextmanager
def _start(
    bench: Bench, name: str, configure: Callable[[Place], list[str]], origin: Server, last: Zone
) -> Iterator[Started]:
    configured = list[tuple[Path, float]]()

    def timed(place: Place) -> list[str]:
        run = configure(place)
        configured.append((place.folder, time.monotonic()))
        return run

    with bench.start(name, timed, origin, on_both_cores=True) as server:
        checks.ask(server, Request(host=last.host), 200)
        [(folder, began)] = configured
        seconds = time.monotonic() - began
        server.pin(bench.cores.proxy)
        for rule in last.firewall():
            checks.ask(server, replace(rule.example, host=last.host), rule.status)
        yield Started(server, folder, seconds)


def _phasegate(binary: Path, zones: Sequence[Zone], place: Place) -> list[str]:
    text = TEMPLATE.for_phasegate()
    return servers.phasegate(place, binary, {it.name: text.replace(TEMPLATE.name, it.name) for it in zones})


def _lua_edge(zones: Sequence[Zone], place: Place) -> list[str]:
    """With room for each zone's regex and counter."""
    run, line = servers.lua_edge(place, []), json.dumps(TEMPLATE.for_lua()) + "\n"
    (place.folder / "zones.jsonl").write_text("".join(line.replace(TEMPLATE.name, it.name) for it in zones))
    config = Path(run[-1])
    roomy = config.read_text().replace("max_entries 4096", f"max_entries {len(zones) + 100}")
    config.write_text(roomy.replace("counters 4m", "counters 16m"))
    return run


def _reload_one(bench: Bench, proxy: Started, zone: Zone) -> float:
    changed = zone.for_phasegate().replace("DENY", "SAMEORIGIN")
    (proxy.folder / "zones" / f"{zone.name}.toml").write_text(changed)
    began = time.monotonic()
    _reload(bench, proxy, zone)
    answer = checks.ask(proxy.server, Request(host=zone.host), 200)
    seconds = time.monotonic() - began
    answer.expect("x-frame-options after the reload", answer.headers["x-frame-options"], "SAMEORIGIN")
    return seconds


def _reload(bench: Bench, proxy: Started, zone: Zone) -> None:
    reload = [str(bench.binary), "reload", "-c", str(proxy.folder / "phasegate.toml"), "--zone", zone.name]
    done = subprocess.run(reload, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise WrongAnswer(f"reload --zone {zone.name} failed: {done.stderr.strip()}")
