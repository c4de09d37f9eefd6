"""Pinned child processes, and what the kernel says that they use."""

import os
import random
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .errors import CannotRun

INSTALL = "apt-get install nginx libnginx-mod-http-lua lua-cjson haproxy h2o wrk nghttp2-client valgrind"
EPHEMERAL_PORTS = Path("/proc/sys/net/ipv4/ip_local_port_range")
START_SECONDS = 300
STOP_SECONDS = 5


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

    def _processes(self) -> Iterator[Path]:
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError, PermissionError):
                if os.getpgid(int(process.name)) == self.pid:
                    yield process


@contextmanager
def serve(name: str, command: Sequence[str], port: int, core: int, folder: Path) -> Iterator[Server]:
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
def spawn(command: Sequence[str], core: int, folder: Path, output: int) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command on one core, in a process group of its own that ends with the block."""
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


def _wait_for_port(name: str, child: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        if child.poll() is not None:
            raise CannotRun(f"{name} exited with code {child.returncode} as it started")
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.02)
    raise CannotRun(f"{name} did not listen on port {port} within {START_SECONDS} s")
