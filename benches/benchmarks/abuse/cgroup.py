"""A cgroup that caps the memory of all generations of the proxy, with their sockets and page cache."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.errors import CannotRun
from benchmarks.harness.process import eventually

MOUNT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroup:
    """Its folder, in either version of cgroups."""

    folder: Path
    is_unified: bool

    def join(self) -> None:
        (self.folder / "cgroup.procs").write_text("0")

    def processes(self) -> list[int]:
        return [int(pid) for pid in (self.folder / "cgroup.procs").read_text().split()]

    def anonymous_bytes(self) -> int:
        return self._figure("memory.stat", "anon" if self.is_unified else "rss")

    def kills(self) -> int:
        """How many processes the kernel has ended for lack of memory."""
        return self._figure("memory.events" if self.is_unified else "memory.oom_control", "oom_kill")

    def _figure(self, file: str, name: str) -> int:
        return int(dict(line.split() for line in (self.folder / file).read_text().splitlines())[name])


@contextmanager
def capped(limit: int) -> Iterator[Cgroup]:
    """Whatever is still in it ends with the block."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    is_unified = "memory" not in groups
    parent = MOUNT if is_unified else MOUNT / "memory" / groups["memory"].lstrip("/")
    group = Cgroup(parent / f"phasegate-abuse-{os.getpid()}", is_unified)
    try:
        group.folder.mkdir()
    except OSError as error:
        raise CannotRun(f"cannot make a cgroup, which needs root: {error}") from error
    try:
        (group.folder / ("memory.max" if is_unified else "memory.limit_in_bytes")).write_text(str(limit))
        yield group
    finally:
        for pid in group.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: not group.processes())
        group.folder.rmdir()
