"""The cores to run on, and the facts that belong beside the figures."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .process import program


@dataclass(frozen=True)
class Cores:
    """Proxies run on one core; the origin and the load generators on the other."""

    proxy: int
    load: int

    @property
    def both(self) -> str:
        return f"{self.proxy},{self.load}"


def choose_cores() -> Cores:
    """Avoids two threads of one physical core where it can. The two are equal if only one is usable."""
    *others, proxy = sorted(os.sched_getaffinity(0))
    apart = [core for core in others if _siblings(core) != _siblings(proxy)]
    return Cores(proxy, load=(apart or others or [proxy])[-1])


def describe() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, Linux {platform.release()}"


def versions(binary: Path) -> dict[str, str]:
    return {
        "Phasegate": _version(str(binary), "--version"),
        "NGINX": _version(program("nginx"), "-v"),
        "HAProxy": _version(program("haproxy"), "-v"),
        "wrk": _version(program("wrk"), "-v"),
    }


def _version(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    found = re.search(r"\d+\.\d+\.\d+", result.stdout + result.stderr)
    return found[0] if found else "(unknown version)"


def _siblings(core: int) -> str:
    file = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return file.read_text() if file.exists() else str(core)
