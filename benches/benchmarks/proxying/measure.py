"""The method: which processes run together, in what order, and what is recorded."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks.harness import latency, servers
from benchmarks.harness.command import progress
from benchmarks.harness.load import Length, Load, Seconds
from benchmarks.harness.machine import Cores
from benchmarks.harness.process import Server, free_port, serve

from .scenarios import Proxy, Scenario

ORIGIN = "The origin, with no proxy"


@dataclass(frozen=True)
class Settings:
    """How long and how often to measure."""

    rounds: int
    length: Length
    warm_up_seconds: int
    latency_seconds: float
    rate: int


@dataclass
class Row:
    """One proxy's figures. Each list has an entry for every round; the baseline's CPU, for every pair."""

    name: str
    cpu_ratio: list[float] = field(default_factory=list)
    cpu_microseconds: list[float] = field(default_factory=list)
    p50_microseconds: list[float] = field(default_factory=list)
    p99_microseconds: list[float] = field(default_factory=list)
    pss_bytes: int | None = None


@dataclass(frozen=True)
class Table:
    """One scenario's figures."""

    scenario: str
    summary: str
    baseline: str
    rows: list[Row]


@dataclass(frozen=True)
class Stage:
    """A running origin, and the load that proxies in front of it will get."""

    folder: Path
    cores: Cores
    origin: Server
    load: Load

    @contextmanager
    def start(self, proxy: Proxy, warm_up_seconds: int) -> Iterator[Server]:
        """Runs a proxy whose answers have been checked."""
        place = servers.Place(Path(tempfile.mkdtemp(dir=self.folder)), free_port(), self.origin.port)
        with serve(proxy.name, proxy.configure(place), place.port, self.cores.proxy, place.folder) as server:
            proxy.check(server)
            if warm_up_seconds:
                self.load.run([server], Seconds(warm_up_seconds))
            yield server


def compare(scenario: Scenario, settings: Settings, cores: Cores) -> Table:
    rows = {name: Row(name) for name in [*(proxy.name for proxy in scenario.proxies), ORIGIN]}
    with staged(scenario, cores) as stage, ExitStack() as stack:
        # Alone, because copies of one program would divide its pages among them.
        for proxy in scenario.proxies:
            progress(f"{scenario.name}: answers and memory of {proxy.name}")
            with stage.start(proxy, settings.warm_up_seconds) as server:
                rows[proxy.name].pss_bytes = server.pss_bytes()

        progress(f"{scenario.name}: starting every proxy")
        running = [stack.enter_context(stage.start(p, settings.warm_up_seconds)) for p in scenario.proxies]
        baseline = running[scenario.proxies.index(scenario.baseline)]
        for number in range(1, settings.rounds + 1):
            progress(f"{scenario.name}: round {number} of {settings.rounds}")
            # Every other round runs backwards, so that nobody is always first.
            order = 1 if number % 2 else -1
            for server in running[::order]:
                if server is not baseline:
                    _time_pair(stage.load, [server, baseline][::order], baseline, settings.length, rows)
            sample = partial(latency.sample, requests=scenario.requests, rate=settings.rate)
            samples = sample(running, seconds=settings.latency_seconds)
            # The origin is compared with nobody, so it gets less time.
            samples |= sample([stage.origin], seconds=settings.latency_seconds / 4)
            for server, times in samples.items():
                times.sort()
                rows[server.name].p50_microseconds.append(times[len(times) // 2])
                rows[server.name].p99_microseconds.append(times[len(times) * 99 // 100])
    return Table(scenario.name, scenario.summary, baseline.name, list(rows.values()))


def hold(scenario: Scenario, length: Length, cores: Cores) -> None:
    """Prints Phasegate's pid and keeps it under load, for a profiler."""
    with staged(scenario, cores) as stage, stage.start(scenario.phasegate, warm_up_seconds=0) as server:
        print(server.pid, flush=True)
        progress(f"{scenario.name}: loading 127.0.0.1:{server.port} for {length}")
        [cost] = stage.load.run([server], length)
        progress(f"{cost.requests:,} requests, {cost.microseconds_per_request:.1f} µs of CPU each")


def _time_pair(
    load: Load, pair: list[Server], baseline: Server, length: Length, rows: dict[str, Row]
) -> None:
    """Both share one core at one time, so whatever slows the machine slows both and leaves their ratio."""
    costs = zip(pair, load.run(pair, length), strict=True)
    each = {server.name: cost.microseconds_per_request for server, cost in costs}
    for name, microseconds in each.items():
        rows[name].cpu_microseconds.append(microseconds)
        if name != baseline.name:
            rows[name].cpu_ratio.append(microseconds / each[baseline.name])
            progress(f"  {name}: {rows[name].cpu_ratio[-1]:.2f} of {baseline.name}")


@contextmanager
def staged(scenario: Scenario, cores: Cores) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="phasegate-bench-") as name:
        folder, port = Path(name), free_port()
        command = scenario.origin(servers.Place(folder, port, port))
        with serve(ORIGIN, command, port, cores.load, folder) as origin:
            yield Stage(folder, cores, origin, Load(scenario.requests, cores.load, folder))
