"""The memory that each download takes while its client does not read, beside NGINX's."""

import argparse
import os
import socket
import ssl
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import command, http2, machine, process, servers
from benchmarks.harness.errors import WrongAnswer
from benchmarks.harness.servers import PEERS, Place

# More than the kernel's buffers take.
BODY_SIZE = 6 << 20
WARM_UP = 50
CLIENTS = 200
HTTP1 = b"GET /large HTTP/1.1\r\nHost: a.test\r\n\r\n"
WIDE_WINDOW = http2.frame(http2.WINDOW_UPDATE, 0, 1, (1 << 30).to_bytes(4))
HTTP2 = http2.preface() + http2.get(1, "a.test", "/large")


@dataclass(frozen=True)
class Stall:
    """One row. `listen` is for NGINX's directive."""

    title: str
    request: bytes
    listen: str = ""


STALLS = [
    Stall("HTTP/1.1", HTTP1),
    Stall("HTTP/1.1 over TLS", HTTP1, "ssl"),
    Stall("HTTP/2, at its window's end", HTTP2, "http2"),
    Stall("HTTP/2, with a full socket", HTTP2 + WIDE_WINDOW, "http2"),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="measure this build")
    binary = command.phasegate(parser.parse_args().binary)
    cores = machine.choose_cores()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "files").mkdir()
        (folder / "files/large").write_bytes(os.urandom(BODY_SIZE))
        pem = folder / "site.pem"
        servers.make_certificate(pem, pem)
        origin = Place(folder, process.free_port(), 0)
        line = servers.nginx_from(PEERS / "abuse/origin.conf", origin)
        with process.serve("the origin", line, origin.port, cores.load, folder):
            print("| A stalled download | Phasegate, KiB | NGINX, KiB |\n|---|--:|--:|")
            for stall in STALLS:
                cells = [stall.title]
                for proxy in (binary, None):
                    place = Place(Path(tempfile.mkdtemp(dir=folder)), process.free_port(), origin.port)
                    place.folder.chmod(0o755)
                    line = _command(proxy, stall, place, pem)
                    with process.serve("the proxy", line, place.port, cores.proxy, place.folder) as server:
                        cells.append(f"{_bytes_each(server, stall) / 1024:.0f}")
                print(f"| {' | '.join(cells)} |")
    return 0


def _command(binary: Path | None, stall: Stall, place: Place, pem: Path) -> list[str]:
    """Phasegate's, or else NGINX's."""
    if binary is None:
        return servers.nginx_from(PEERS / "abuse/stalls.conf", place, LISTEN=stall.listen, PEM=str(pem))
    tls = f'certificates = [{{ cert = "{pem}", key = "{pem}" }}]' if stall.listen == "ssl" else ""
    return [str(binary), "run", "-c", servers.fill(PEERS / "abuse/stalls.toml", place, TLS=tls)]


def _bytes_each(server: process.Server, stall: Stall) -> float:
    sizes = []
    with ExitStack() as clients:
        for count in (WARM_UP, CLIENTS):
            for _ in range(count):
                clients.enter_context(_stalled(server, stall))
            # The proxy reads the rest from the origin, and then returns what it has freed.
            _wait_until_idle(server)
            time.sleep(2.5)
            sizes.append(server.pss_bytes())
    return (sizes[1] - sizes[0]) / CLIENTS


def _stalled(server: process.Server, stall: Stall) -> socket.socket:
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", server.port))
    if stall.listen == "ssl":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        client = context.wrap_socket(client)
    client.sendall(stall.request)
    client.settimeout(30)
    # No error page is this long.
    if len(client.makefile("rb", buffering=2048).read(2048)) < 2048:
        raise WrongAnswer(f"{stall.title}: the download did not begin")
    return client


def _wait_until_idle(server: process.Server) -> None:
    def is_idle() -> bool:
        before = server.cpu_nanoseconds()
        time.sleep(0.3)
        return server.cpu_nanoseconds() - before < 5_000_000

    process.eventually(is_idle)
