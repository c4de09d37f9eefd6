"""The proxy under abuse: its config, its origins, and the operator's commands."""

import base64
import os
import resource
import socket
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import machine, process, servers
from benchmarks.harness.errors import PATIENCE_SECONDS, CannotRun
from benchmarks.harness.servers import PEERS, Place
from benchmarks.harness.traffic import BODY

from .cgroup import Cgroup

DESCRIPTORS = 4096
TENANT = 'hosts = ["tenant.test"]\nmodules.responses.rules = [{ body = "ok" }]\n'


@dataclass(frozen=True)
class Site:
    """A running proxy."""

    binary: Path
    folder: Path
    port: int
    admin_port: int

    def command(self, verb: str) -> subprocess.CompletedProcess[str]:
        line = [str(self.binary), verb, "-c", str(self.folder / "phasegate.toml")]
        return subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)

    def shed(self) -> list[str]:
        """The series that count what was given up."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        lines = opener.open(f"http://127.0.0.1:{self.admin_port}/metrics").read().decode().splitlines()
        return [line for line in lines if line.startswith("phasegate_shed_total") and not line.endswith(" 0")]

    def write_costly_tenant(self) -> None:
        """4.8 MB that would take over 1 GiB to parse."""
        costly = TENANT + "x = [" + "{a.a.a.a.a.a.a.a.a.a=1}," * 200_000 + "]\n"
        (self.folder / "zones/tenant.toml").write_text(costly)


@contextmanager
def running(binary: Path, folder: Path, group: Cgroup) -> Iterator[Site]:
    """Its stderr is a full pipe that nobody reads."""
    with ExitStack() as stack:
        deaf = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=DESCRIPTORS))
        good, bad = (stack.enter_context(_origin(folder / name)) for name in ("good", "bad"))
        site = Site(binary, folder, process.free_port(), process.free_port())
        _write_config(site, good.port, bad.port, deaf.getsockname()[1])

        def confine() -> None:
            group.join()
            resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))

        line = [str(binary), "run", "-c", str(folder / "phasegate.toml")]
        stderr = stack.enter_context(_full_pipe())
        child = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=stderr, preexec_fn=confine)
        if not process.eventually(
            lambda: process.listens(site.port) and site.command("status").returncode == 0
        ):
            raise CannotRun(f"the proxy did not start: {site.command('check').stderr}")
        yield site
        child.kill()
        child.wait()


@contextmanager
def _origin(folder: Path) -> Iterator[process.Server]:
    (folder / "files").mkdir(parents=True)
    (folder / "files/page").write_bytes(BODY)
    (folder / "files/text").write_bytes(base64.b64encode(os.urandom(3 << 19)))
    (folder / "files/object").write_bytes(os.urandom(50_000))
    (folder / "files/large").write_bytes(os.urandom(8_380_000))
    place = Place(folder, process.free_port(), 0)
    command = servers.nginx_from(PEERS / "abuse/origin.conf", place)
    if folder.name == "bad":
        command = [process.program("nice"), *command]
    with process.serve("the origin", command, place.port, machine.choose_cores().load, folder) as server:
        yield server


@contextmanager
def _full_pipe() -> Iterator[int]:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    try:
        yield writer
    finally:
        os.close(reader)
        os.close(writer)


def _write_config(site: Site, good: int, bad: int, deaf: int) -> None:
    rule = "[[zones.keys.modules.rate_limit.rules]]\n"
    limit = rule + "requests = {}\nper = '1h'\nby = ['http.request.uri.query']\n"
    rewrite = "[[zones.keys.modules.rewrites.rules]]\nregex = '^/p{}/([0-9]+)$'\npath = '/page'\n"
    checked = f"[upstreams.u{{}}]\nservers = ['http://127.0.0.1:{bad}']\nhealth_check.path = '/page'\n"
    lists = [(limit, range(1000, 1064)), (rewrite, range(10_000)), (checked, range(5000))]
    servers.fill(
        PEERS / "abuse/phasegate.toml",
        Place(site.folder, site.port, good),
        ADMIN_PORT=str(site.admin_port),
        BAD_PORT=str(bad),
        DEAF_PORT=str(deaf),
        LISTS="".join(template.format(number) for template, numbers in lists for number in numbers),
    )
    (site.folder / "zones").mkdir()
    (site.folder / "zones/tenant.toml").write_text(TENANT)
