"""Full load from wrk, and the CPU time that it costs."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .errors import PATIENCE_SECONDS, CannotRun, WrongAnswer
from .process import Server, eventually, program, spawn
from .traffic import BODY, CONNECTIONS, Request

# What load.lua writes when it has its count of answers.
ANSWERED = b"\0"


@dataclass(frozen=True)
class Seconds:
    """A load that lasts this long, to measure."""

    count: int

    def __str__(self) -> str:
        return f"{self.count} s"


@dataclass(frozen=True)
class Requests:
    """A load that lasts until this many are answered, however slow the machine is."""

    count: int

    def __str__(self) -> str:
        return f"{self.count:,} requests"


Length = Seconds | Requests
QUICK = Requests(2 * CONNECTIONS)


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

    def __init__(self, requests: Sequence[Request], core: int, folder: Path, body: bytes = BODY) -> None:
        self._core = core
        self._folder = folder
        (folder / "requests").write_bytes(b"".join(request.encode() for request in requests))
        (folder / "body").write_bytes(body)

    def run(self, servers: Sequence[Server], length: Length) -> list[Cost]:
        """Loads all the servers at once, each from a wrk of its own. One wrong answer is an error."""
        before = [server.cpu_nanoseconds() for server in servers]
        with ExitStack() as stack:
            generators = [
                stack.enter_context(spawn(_wrk(server, length), self._core, self._folder, subprocess.PIPE))
                for server in servers
            ]
            if isinstance(length, Requests):
                for wrk in generators:
                    _end_when_answered(wrk)
            counts = [_count(server, wrk) for server, wrk in zip(servers, generators, strict=True)]
        return [
            Cost(count, server.cpu_nanoseconds() - start)
            for server, count, start in zip(servers, counts, before, strict=True)
        ]


def _wrk(server: Server, length: Length) -> list[str]:
    seconds = length.count if isinstance(length, Seconds) else PATIENCE_SECONDS
    script = Path(__file__).with_name("load.lua")
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=10s", f"-s{script}"]
    arguments = ["requests", "body", *([str(length.count)] if isinstance(length, Requests) else [])]
    # An interrupt that comes before wrk has set its handler must not kill it.
    wrk = ["env", "--ignore-signal=INT", program("wrk")]
    return [*wrk, *options, f"http://127.0.0.1:{server.port}/", "--", *arguments]


def _end_when_answered(wrk: subprocess.Popen[bytes]) -> None:
    """wrk sleeps out its duration even when its script has stopped, unless it is interrupted."""
    assert wrk.stdout is not None
    # Byte by byte, since `communicate` would miss what a buffer had read ahead.
    while os.read(wrk.stdout.fileno(), 1) not in (ANSWERED, b""):
        pass

    def has_ended() -> bool:
        wrk.send_signal(signal.SIGINT)
        return wrk.poll() is not None

    eventually(has_ended)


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
