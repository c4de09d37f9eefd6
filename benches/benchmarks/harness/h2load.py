"""Full load from h2load, which speaks TLS and HTTP/2 and lets the client fix the cipher."""

import re
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import CannotRun, WrongAnswer
from .load import Cost, Length, Requests, Seconds
from .process import Server, program, spawn
from .traffic import BROWSER_HEADERS


@dataclass(frozen=True)
class H2load:
    """It does not keep bodies, so answers are checked by their status and their total length."""

    url: str
    options: Sequence[str]
    body_length: int
    core: int
    folder: Path

    def run(self, servers: Sequence[Server], length: Length) -> list[Cost]:
        before = [server.cpu_nanoseconds() for server in servers]
        headers = [f"--header={name}: {value}" for name, value in BROWSER_HEADERS.items()]
        end = f"--duration={length.count}" if isinstance(length, Seconds) else f"--requests={length.count}"
        command = [program("h2load"), end, "--tls13-ciphers=TLS_AES_128_GCM_SHA256", *headers]
        commands = [[*command, *self.options, self.url.format(port=server.port)] for server in servers]
        with ExitStack() as stack:
            running = [
                stack.enter_context(spawn(each, self.core, self.folder, subprocess.PIPE)) for each in commands
            ]
            outputs = [child.communicate()[0].decode(errors="replace") for child in running]
        return [
            Cost(self._count(server, output), server.cpu_nanoseconds() - start)
            for server, output, start in zip(servers, outputs, before, strict=True)
        ]

    def _count(self, server: Server, output: str) -> int:
        counts = re.search(r"(\d+) succeeded, (\d+) failed.*, (\d+) 3xx.*\((\d+)\) data", output, re.DOTALL)
        if counts is None:
            raise CannotRun(f"h2load failed against {server.name}: {output}")
        succeeded, failed, redirected, received = map(int, counts.groups())
        if failed or redirected or not succeeded or received < succeeded * self.body_length:
            raise WrongAnswer(f"{server.name} under load: {output}")
        return succeeded


@dataclass(frozen=True)
class Handshakes:
    """A new connection for each request, 400 a second to each server. h2load resumes no session."""

    h2load: H2load

    def run(self, servers: Sequence[Server], length: Length) -> list[Cost]:
        count = 400 * length.count if isinstance(length, Seconds) else length.count
        options = [*self.h2load.options, f"--clients={count}", "--rate=8", "--rate-period=20ms"]
        return replace(self.h2load, options=options).run(servers, Requests(count))
