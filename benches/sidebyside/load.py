"""Full load from wrk, and the CPU time that it costs."""

import json
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .errors import CannotRun, WrongAnswer
from .process import Server, program, spawn
from .servers import BENCHES
from .traffic import BODY, CONNECTIONS, Request


@dataclass(frozen=True)
class Cost:
    """What one proxy did under load."""

    requests: int
    cpu_nanoseconds: int

    @property
    def microseconds_per_request(self) -> float:
        return self.cpu_nanoseconds / self.requests / 1000


class Load:
    """A scenario's requests, ready to be sent from one core."""

    def __init__(self, requests: Sequence[Request], core: int, folder: Path) -> None:
        self._core = core
        self._folder = folder
        (folder / "requests").write_bytes(b"".join(request.encode() for request in requests))
        (folder / "body").write_bytes(BODY)

    def run(self, servers: Sequence[Server], seconds: int) -> list[Cost]:
        """Loads all the servers at once, each from a wrk of its own. One wrong answer is an error."""
        before = [server.cpu_nanoseconds() for server in servers]
        with ExitStack() as stack:
            generators = [
                stack.enter_context(spawn(_wrk(server, seconds), self._core, self._folder, subprocess.PIPE))
                for server in servers
            ]
            counts = [_count(server, wrk) for server, wrk in zip(servers, generators, strict=True)]
        return [
            Cost(count, server.cpu_nanoseconds() - start)
            for server, count, start in zip(servers, counts, before, strict=True)
        ]


def _wrk(server: Server, seconds: int) -> list[str]:
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=10s", "-s", str(BENCHES / "load.lua")]
    return [program("wrk"), *options, f"http://127.0.0.1:{server.port}/", "--", "requests", "body"]


def _count(server: Server, wrk: subprocess.Popen[bytes]) -> int:
    output = wrk.communicate()[0].decode(errors="replace").strip()
    if wrk.returncode != 0 or not output.endswith("}"):
        raise CannotRun(f"wrk failed against {server.name}: {output}")
    summary: dict[str, int] = json.loads(output.splitlines()[-1])
    if summary["wrong"] or summary["socket_errors"] or not summary["requests"]:
        raise WrongAnswer(
            f"{server.name} under load: {summary['wrong']} of {summary['requests']} answers were not "
            f"a 200 with the origin's body, and there were {summary['socket_errors']} socket errors"
        )
    return summary["requests"]
