"""Pinned child processes, and what the kernel says that they use."""

import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import PATIENCE_SECONDS, CannotRun, WrongAnswer

INSTALL = (
    "apt-get install nginx libnginx-mod-http-lua lua-cjson haproxy h2o wrk nghttp2-client valgrind "
    "etcd-server redis-server strace"
)
EPHEMERAL_PORTS = Path("/proc/sys/net/ipv4/ip_local_port_range")
START_SECONDS = 300
STOP_SECONDS = 5
# One, or a list as `taskset` takes it.
Cpus = int | str


@dataclass(frozen=True)
class Server:
    """A running server. Its processes are the group that `pid` leads."""

    name: str
    port: int
    pid: int

    def cpu_nanoseconds(self) -> int:
        """User and kernel time so far, of every thread of every process."""
        files = (file for process in self._processes() for file in process.glob("task/*/schedstat"))
        total = sum(int(file.read_text().split()[0]) for file in files)
        if total == 0:
            raise CannotRun(f"/proc/{self.pid}/task/*/schedstat shows no CPU time for {self.name}")
        return total

    def pss_bytes(self) -> int:
        """Resident memory, with each shared page divided among the processes that map it."""
        rollups = ((process / "smaps_rollup").read_text() for process in self._processes())
        return sum(int(rollup.split("\nPss:")[1].split()[0]) * 1024 for rollup in rollups)

    def pin(self, core: int) -> None:
        for thread in self.threads_named(""):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), {core})

    def threads_named(self, prefix: str) -> set[str]:
        names = (file for process in self._processes() for file in process.glob("task/*/comm"))
        return {file.parent.name for file in names if file.read_text().startswith(prefix)}

    def _processes(self) -> Iterator[Path]:
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError, PermissionError):
                if os.getpgid(int(process.name)) == self.pid:
                    yield process


@contextmanager
def serve(name: str, command: Sequence[str], port: int, core: Cpus, folder: Path) -> Iterator[Server]:
    """Runs a server from when its port answers. An error that passes through gains the end of its log."""
    log = folder / "output.log"
    with log.open("wb") as output, spawn(command, core, folder, output.fileno()) as child:
        try:
            _wait_for_port(name, child, port)
            yield Server(name, port, child.pid)
        except Exception as error:
            if lines := log.read_text(errors="replace").splitlines()[-20:]:
                error.add_note("\n  ".join([f"{name} logged:", *lines]))
            raise


@contextmanager
def spawn(command: Sequence[str], core: Cpus, folder: Path, output: int) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a pinned command, in a process group of its own that ends with the block."""
    with subprocess.Popen(
        [program("taskset"), "-c", str(core), *command],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        process_group=0,
    ) as child:
        try:
            yield child
        finally:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(STOP_SECONDS)
            # Workers outlive a master that crashed.
            if child.returncode != 0:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)


def program(name: str) -> str:
    """Finds a program, also in the sbin folders that Debian leaves out of a user's PATH."""
    path = shutil.which(name) or shutil.which(name, path="/usr/local/sbin:/usr/sbin")
    if path is None:
        raise CannotRun(f"{name} is not installed; run: {INSTALL}")
    return path


def named_program(name: str) -> str:
    """A program that is newer than Debian 12's, and that NAME_BINARY names."""
    if path := os.environ.get(f"{name.upper()}_BINARY"):
        return path
    raise CannotRun(f"set {name.upper()}_BINARY to the path of a {name} that speaks HTTP/3")


def free_port() -> int:
    """One that the kernel does not hand out itself, so no connection takes it before its server starts."""
    low, high = map(int, EPHEMERAL_PORTS.read_text().split())
    unassigned = [port for port in range(10_000, 65_536) if not low <= port <= high]
    # Port 0 is for a machine where every port is ephemeral.
    for port in [*random.sample(unassigned, min(100, len(unassigned))), 0]:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return int(probe.getsockname()[1])
    raise CannotRun("no port is free on 127.0.0.1")


def eventually(holds: Callable[[], bool], seconds: float = PATIENCE_SECONDS, pause: float = 0.02) -> bool:
    """Whether `holds` comes true in time. A refused or broken connection counts as not yet."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            if holds():
                return True
        time.sleep(pause)
    return False


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run_measured(command: Sequence[str], folder: Path, output: int, exit_code: int = 0) -> str:
    """The seconds and the peak memory of a command that must end with `exit_code`, as two table cells."""
    started = time.monotonic()
    peak_kib = 0
    with subprocess.Popen(command, cwd=folder, stdout=output) as process:
        # The peak that wait4 gives includes this interpreter's, from before the exec.
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kib = int(status.partition("VmHWM:")[2].partition("kB")[0] or peak_kib)
            time.sleep(0.005)
    if process.returncode != exit_code:
        raise WrongAnswer(f"{command[0]} ended with {process.returncode}")
    return f"{time.monotonic() - started:.2f} | {peak_kib / 1024:.1f}"


def _wait_for_port(name: str, child: subprocess.Popen[bytes], port: int) -> None:
    if not eventually(lambda: child.poll() is not None or listens(port), START_SECONDS):
        raise CannotRun(f"{name} did not listen on port {port} within {START_SECONDS} s")
    if child.returncode is not None:
        raise CannotRun(f"{name} exited with code {child.returncode} as it started")
