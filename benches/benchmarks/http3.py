"""CPU per request on HTTP/3, as a share of each peer's. Flamingo makes the load."""

import json
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.harness import pairs, servers
from benchmarks.harness.command import spread
from benchmarks.harness.errors import CannotRun, WrongAnswer
from benchmarks.harness.load import Cost, Length, Seconds
from benchmarks.harness.pairs import Bench
from benchmarks.harness.process import Server, named_program, spawn
from benchmarks.harness.servers import PEERS, Place, fill
from benchmarks.harness.traffic import BROWSER_HEADERS

# Flamingo plays a number of requests, and this many take about a second.
REQUESTS_FOR_A_SECOND = 5000


@dataclass(frozen=True)
class Flamingo:
    """64 connections, each with one request at a time. Every answer must be a 200."""

    bench: Bench

    def run(self, loaded: Sequence[Server], length: Length) -> list[Cost]:
        count = length.count * REQUESTS_FOR_A_SECOND if isinstance(length, Seconds) else length.count
        headers = [{"name": name, "value": value} for name, value in BROWSER_HEADERS.items()]
        request = {"method": "GET", "url": "https://127.0.0.1/", "headers": headers}
        entries = [{"request": request, "response": {"status": 200}}] * count
        folder, core = self.bench.folder, self.bench.cores.load
        (folder / "load.har").write_text(json.dumps({"log": {"entries": entries}}))
        flamingo = self.bench.binary.with_name("flamingo")
        if not flamingo.exists():
            raise CannotRun("build Flamingo too: cargo build --release -p phasegate-flamingo")
        command = [
            str(flamingo),
            "run",
            "load.har",
            "--protocol=http3",
            "--ca=cert.pem",
            "--send-credentials",
        ]

        before = [server.cpu_nanoseconds() for server in loaded]
        with ExitStack() as stack:
            commands = [[*command, f"--target=https://127.0.0.1:{server.port}"] for server in loaded]
            running = [stack.enter_context(spawn(each, core, folder, subprocess.PIPE)) for each in commands]
            for server, child in zip(loaded, running, strict=True):
                output = child.communicate()[0].decode(errors="replace")
                if child.returncode or f"{count:,} 2xx" not in output.replace(f"{count} ", f"{count:,} "):
                    raise WrongAnswer(f"{server.name} under load: {output}")
        return [Cost(count, it.cpu_nanoseconds() - start) for it, start in zip(loaded, before, strict=True)]


def main() -> int:
    """Debian 12 has neither peer with HTTP/3. CADDY_BINARY and NGINX_BINARY name them."""
    rows = {"caddy": partial(_row, "Caddy", _caddy), "nginx": partial(_row, "NGINX", _nginx)}
    return pairs.run("http3", "| Peer | HTTP/3, our share of its CPU |\n|---|--:|", rows)


def _row(name: str, configure: Callable[[str, Place], list[str]], bench: Bench) -> str:
    binary = named_program(name)
    servers.make_certificate(bench.folder / "cert.pem", bench.folder / "key.pem")
    with (
        bench.start("the origin", servers.origin, None) as origin,
        bench.start("Phasegate", partial(_phasegate, bench.binary), origin) as ours,
        bench.start(name, partial(configure, binary), origin) as peer,
    ):
        return f"| {name} | {spread(bench.ratios(Flamingo(bench), ours, peer))} |"


def _phasegate(binary: Path, place: Place) -> list[str]:
    servers.copy_certificate(place)
    listen = '\nprotocols = ["http1", "http3"]\ncertificates = [{ cert = "cert.pem", key = "key.pem" }]'
    return [str(binary), "run", "-c", fill(PEERS / "protocols/phasegate.toml", place, LISTEN=listen)]


def _caddy(binary: str, place: Place) -> list[str]:
    servers.copy_certificate(place)
    return [binary, "run", "--adapter=caddyfile", "--config", fill(PEERS / "protocols/Caddyfile", place)]


def _nginx(binary: str, place: Place) -> list[str]:
    servers.copy_certificate(place)
    listen = f"ssl; listen 127.0.0.1:{place.port} quic; quic_gso on"
    command = servers.nginx_from(PEERS / "protocols/nginx.conf", place, LISTEN=listen)
    # On HTTP/3, NGINX leaves `$http_host` empty, and the connections of earlier rounds linger.
    config = Path(command[-1])
    text = config.read_text().replace("worker_connections 1024", "worker_connections 16384")
    config.write_text(text.replace("$http_host", "$host"))
    return [binary, *command[1:]]
