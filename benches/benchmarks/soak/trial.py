"""One soak. Restarts come first, because each would hide a leak; one process then serves all other rounds."""

import asyncio
import itertools
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.errors import WrongAnswer
from benchmarks.harness.process import eventually
from benchmarks.harness.servers import make_certificate

from . import http3
from .clients import Clients
from .origin import Origin
from .proxy import Soaked, descriptors, memory
from .tally import Tally


@dataclass(frozen=True)
class Plan:
    seconds: float
    rounds_with_restarts: int
    steady_rounds: int
    seconds_between_changes: float
    longest_stall: float
    # The proxy sweeps its pools once a second, so an exact count of descriptors takes longer than that.
    seconds_to_settle: float
    # How long after an origin's return the proxy may still meet one of its dead connections.
    mourning_seconds: float


@dataclass(frozen=True)
class Round:
    """Memory and descriptors are taken at its end, with no connection open."""

    ended_at: float
    pid: int
    right: int
    memory: int
    descriptors: int
    median_latency: float


class Trial:
    def __init__(self, plan: Plan) -> None:
        self.tally = Tally(plan.mourning_seconds)
        self.rounds: list[Round] = []
        self.changes: Counter[str] = Counter()
        self._plan = plan
        self._origin, self._mortal = Origin(self.tally), Origin(self.tally)

    async def run(self, binary: Path) -> None:
        await self._origin.start()
        await self._mortal.start()
        with tempfile.TemporaryDirectory(prefix="phasegate-soak-") as name:
            folder = Path(name).resolve()
            make_certificate(folder / "site.pem", key=folder / "site.pem", names=http3.ZONES)
            self._proxy = Soaked(folder, binary, self._origin.port, self._mortal.port)
            try:
                self._proxy.start()
                await self._run_rounds()
            except Exception as error:
                error.add_note("\n  ".join(["Phasegate logged:", *self._proxy.log()]))
                raise
            finally:
                self._proxy.stop()

    async def _run_rounds(self) -> None:
        plan, started = self._plan, time.monotonic()
        clients = Clients(self._proxy, self.tally, plan.longest_stall)
        count = plan.rounds_with_restarts + plan.steady_rounds
        for number in range(count):
            changes = ["restart"] * (number < plan.rounds_with_restarts) + ["death", "reload"]
            stop = asyncio.Event()
            traffic = asyncio.create_task(clients.run(stop))
            try:
                await self._disturb(changes, until=started + plan.seconds * (number + 1) / count)
            finally:
                stop.set()
                await traffic
            self.rounds.append(await self._at_rest(started))
            print(f"round {number + 1} of {count}: {self.rounds[-1]}", file=sys.stderr)

    async def _disturb(self, changes: list[str], until: float) -> None:
        """Makes each change at least once."""
        for made, change in enumerate(itertools.cycle(changes)):
            await asyncio.sleep(self._plan.seconds_between_changes)
            if made >= len(changes) and time.monotonic() >= until:
                return
            self.changes[change] += 1
            if change == "death":
                self.tally.origin_died()
                self._mortal.die()
                await asyncio.sleep(self._plan.seconds_between_changes / 4)
                await self._mortal.start()
                self.tally.origin_returned()
            else:
                await asyncio.to_thread(self._proxy.changes()[change])

    async def _at_rest(self, started: float) -> Round:
        if not await asyncio.to_thread(eventually, lambda: len(self._proxy.pids()) <= 1):
            raise WrongAnswer("an old process stays although its clients have left")
        pid, counts = self._proxy.only_pid(), list[int]()
        while len(counts) < 4 or len(set(counts[-4:])) > 1:
            # This empties the proxy's pools, whose size would blur the count.
            self._origin.hang_up()
            self._mortal.hang_up()
            await asyncio.sleep(self._plan.seconds_to_settle / 3)
            counts.append(descriptors(pid))
        if not self.tally.latencies:
            raise WrongAnswer("no timed request was answered in a whole round")
        latency = statistics.median(self.tally.latencies)
        self.tally.latencies.clear()
        return Round(
            time.monotonic() - started, pid, self.tally.right.total(), memory(pid), counts[-1], latency
        )
