"""CPU per request on TLS, HTTP/2, new connections and large bodies, as a share of each peer's."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.harness import pairs, servers
from benchmarks.harness.command import spread
from benchmarks.harness.errors import WrongAnswer
from benchmarks.harness.h2load import H2load, Handshakes
from benchmarks.harness.load import Load
from benchmarks.harness.pairs import Bench
from benchmarks.harness.process import Server, program
from benchmarks.harness.servers import PEERS, Place, fill
from benchmarks.harness.traffic import BODY, LARGE_BODY, Request


@dataclass(frozen=True)
class Work:
    """One row. Without `h2load` options, each request has a connection of its own."""

    title: str
    url: str
    h2load: tuple[str, ...] = ()
    body: bytes = BODY
    groups: str = "X25519:P-256:P-384:P-521"

    @property
    def is_secure(self) -> bool:
        return self.url.startswith("https")


WORK = {
    "tls": Work("HTTP/1.1 over TLS", "https://127.0.0.1:{port}/", ("--h1", "-c64")),
    "http2": Work("HTTP/2 over TLS", "https://127.0.0.1:{port}/", ("--npn-list=h2", "-c8", "-m8")),
    "connections": Work("A new connection for each request", "http://127.0.0.1:{port}/"),
    "handshakes": Work("A full TLS handshake for each request", "https://127.0.0.1:{port}/"),
    "x25519": Work("The same, if the client has only X25519", "https://127.0.0.1:{port}/", groups="X25519"),
    "large": Work("1 MiB bodies", "http://127.0.0.1:{port}/large", ("--h1", "-c8"), LARGE_BODY),
}


def main() -> int:
    head = "| Work | Share of NGINX | Share of HAProxy | Share of H2O |\n|---|--:|--:|--:|"
    return pairs.run("protocols", head, {name: partial(_row, work) for name, work in WORK.items()})


def _row(work: Work, bench: Bench) -> str:
    load = _load(work, bench)
    servers.make_certificate(bench.folder / "cert.pem", bench.folder / "key.pem")
    peers: dict[str, Callable[[bool, Place], list[str]]] = {"NGINX": _nginx, "HAProxy": _haproxy, "H2O": _h2o}
    cells = []
    with (
        bench.start("the origin", servers.origin_with_large_body, None) as origin,
        bench.start("Phasegate", partial(_phasegate, bench.binary, work.is_secure), origin) as ours,
    ):
        _check(work, ours)
        for name, configure in peers.items():
            with bench.start(name, partial(configure, work.is_secure), origin) as peer:
                _check(work, peer)
                cells.append(spread(bench.ratios(load, ours, peer)))
    return f"| {' | '.join([work.title, *cells])} |"


def _load(work: Work, bench: Bench) -> pairs.Generator:
    if not work.h2load and not work.is_secure:
        return Load([Request(headers={"Connection": "close"})], bench.cores.load, bench.folder)
    h2load = H2load(
        work.url,
        work.h2load or ("--h1", f"--groups={work.groups}"),
        len(work.body),
        bench.cores.load,
        bench.folder,
    )
    return h2load if work.h2load else Handshakes(h2load)


def _check(work: Work, server: Server) -> None:
    curl = [program("curl"), "--silent", "--insecure", "--noproxy", "*", work.url.format(port=server.port)]
    if subprocess.run(curl, capture_output=True, check=False).stdout != work.body:
        raise WrongAnswer(f"{server.name} does not give the origin's body")


def _phasegate(binary: Path, is_secure: bool, place: Place) -> list[str]:
    servers.copy_certificate(place)
    listen = '\ncertificates = [{ cert = "cert.pem", key = "key.pem" }]' if is_secure else ""
    return [str(binary), "run", "-c", fill(PEERS / "protocols/phasegate.toml", place, LISTEN=listen)]


def _nginx(is_secure: bool, place: Place) -> list[str]:
    servers.copy_certificate(place)
    return servers.nginx_from(PEERS / "protocols/nginx.conf", place, LISTEN="ssl http2" if is_secure else "")


def _haproxy(is_secure: bool, place: Place) -> list[str]:
    servers.copy_certificate(place)
    (place.folder / "key.pem").rename(place.folder / "cert.pem.key")
    listen = "ssl crt cert.pem alpn h2,http/1.1" if is_secure else ""
    return [program("haproxy"), "-db", "-f", fill(PEERS / "protocols/haproxy.cfg", place, LISTEN=listen)]


def _h2o(is_secure: bool, place: Place) -> list[str]:
    servers.copy_certificate(place)
    tls = "ssl: { certificate-file: cert.pem, key-file: key.pem, ocsp-update-interval: 0 }"
    return servers.h2o(place, tls if is_secure else "")
