"""Puts one proxy through its changes under load."""

import asyncio
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.errors import WrongAnswer
from benchmarks.harness.process import eventually
from benchmarks.harness.servers import make_certificate

from .clients import KINDS, Load
from .held import Held
from .origin import Origin
from .proxies import Proxy

WARM_UP_SECONDS = 1
# After each change. Above the 0.1 s that NGINX waits before it retires its old workers.
GAP_SECONDS = 0.15
# Phasegate looks through its pools once a second.
SETTLE_SECONDS = 1.5
# Allocators keep some of what was freed.
MEMORY_SLACK = 2 * 2**20


@dataclass(frozen=True)
class Result:
    """One row of the table. A pair is before and after."""

    name: str
    changes: str
    answered: dict[str, int]
    failed: dict[str, int]
    refused: int
    cut: list[str]
    held_throughout: bool
    left_over: int
    descriptors: tuple[int, int]
    memory: tuple[int, int]

    def losses(self) -> list[str]:
        faults = [f"{count} requests failed ({kind})" for kind, count in self.failed.items() if count]
        faults += [f"no request was answered ({kind})" for kind, count in self.answered.items() if not count]
        faults += [f"the {name} was cut" for name in self.cut]
        others = {
            f"{self.refused} HTTP/2 streams were refused": self.refused > 0,
            f"{self.left_over} old processes did not exit": self.left_over > 0,
        }
        return faults + [fault for fault, holds in others.items() if holds]

    def faults(self) -> list[str]:
        leaks = {
            "descriptors grew": self.descriptors[1] > self.descriptors[0],
            "memory grew": self.memory[1] > self.memory[0] + MEMORY_SLACK,
        }
        return self.losses() + [leak for leak, holds in leaks.items() if holds]


async def run(kind: Callable[[Path, Path, int], Proxy], binary: Path, count: int) -> Result:
    origin = Origin()
    server = await asyncio.start_server(origin.serve, "127.0.0.1", 0)
    with tempfile.TemporaryDirectory(prefix="phasegate-restarts-") as name:
        folder = Path(name).resolve()
        make_certificate(folder / "site.pem", key=folder / "site.pem")
        proxy = kind(folder, binary, server.sockets[0].getsockname()[1])
        try:
            proxy.start()
            return await _measure(proxy, origin, count)
        except Exception as error:
            error.add_note("\n  ".join([f"{proxy.name} logged:", *proxy.log()]))
            raise
        finally:
            proxy.stop()
            server.close()


async def _measure(proxy: Proxy, origin: Origin, count: int) -> Result:
    ports = (proxy.place.port, proxy.tls_port)
    warm_up, load = (Load(*ports, proxy.place.folder / "site.pem") for _ in range(2))
    async with warm_up:
        await asyncio.sleep(WARM_UP_SECONDS)
    if warm_up.failed.total():
        raise WrongAnswer(f"{proxy.name} failed requests before any change: {dict(warm_up.failed)}")
    before = await _at_rest(proxy, origin)

    held = Held(origin, proxy.place.port)
    changes = [change for change in proxy.changes().values() for _ in range(count)]
    held_from = len(changes) - 1 if proxy.changes_one_at_a_time else 0
    async with load:
        for number, change in enumerate(changes):
            await asyncio.sleep(GAP_SECONDS)
            if number == held_from:
                await held.open()
            await asyncio.to_thread(change)
        await asyncio.sleep(2 * GAP_SECONDS)
        cut = await held.finish()
    await asyncio.to_thread(eventually, lambda: len(proxy.pids()) <= proxy.steady_processes)
    after = await _at_rest(proxy, origin)
    return Result(
        name=proxy.name,
        changes=", ".join(f"{count} {name}{'s' * (count > 1)}" for name in proxy.changes()),
        answered={kind: load.answered[kind] for kind in KINDS},
        failed={kind: load.failed[kind] for kind in KINDS},
        refused=load.refused,
        cut=cut,
        held_throughout=held_from == 0,
        left_over=len(proxy.pids()) - proxy.steady_processes,
        descriptors=(before[0], after[0]),
        memory=(before[1], after[1]),
    )


async def _at_rest(proxy: Proxy, origin: Origin) -> tuple[int, int]:
    """Descriptors and anonymous memory of all its processes, with no client and empty pools."""
    origin.hang_up()
    await asyncio.sleep(SETTLE_SECONDS)
    processes = [Path(f"/proc/{pid}") for pid in proxy.pids()]
    rollups = ((process / "smaps_rollup").read_text() for process in processes)
    memory = sum(int(rollup.split("Pss_Anon:")[1].split()[0]) * 1024 for rollup in rollups)
    return sum(len(list((process / "fd").iterdir())) for process in processes), memory
