"""CPU per request for static files and FastCGI, as a share of NGINX's."""

import subprocess
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.harness import pairs, servers
from benchmarks.harness.command import spread
from benchmarks.harness.errors import WrongAnswer
from benchmarks.harness.h2load import H2load
from benchmarks.harness.load import Load
from benchmarks.harness.pairs import Bench
from benchmarks.harness.process import Server, program
from benchmarks.harness.servers import PEERS, Place, fill
from benchmarks.harness.traffic import BODY, LARGE_BODY, Request


@dataclass(frozen=True)
class Work:
    """One row."""

    title: str
    target: str
    body: bytes = BODY

    @property
    def is_php(self) -> bool:
        return self.target.endswith(".php")


WORK = {
    "small": Work("A file of 1 KiB", "/small"),
    "large": Work("A file of 1 MiB", "/large", LARGE_BODY),
    "fastcgi": Work("A PHP script that prints 1 KiB", "/page.php"),
}
FILE_CACHE = "open_file_cache max=1000;"
# Phasegate reads a file anew for each request until it has been unchanged for this long.
SETTLE_SECONDS = 3


def main() -> int:
    head = "| Content | Share of NGINX | Share of NGINX with open_file_cache |\n|---|--:|--:|"
    return pairs.run("content", head, {name: partial(_row, work) for name, work in WORK.items()})


def make_site(work: Work, bench: Bench) -> Path:
    site = bench.place(None).folder / "site"
    site.mkdir()
    (site / work.target[1:]).write_bytes(b"<?php echo '%s';" % work.body if work.is_php else work.body)
    if not bench.is_quick:
        time.sleep(SETTLE_SECONDS)
    return site


def _row(work: Work, bench: Bench) -> str:
    site = make_site(work, bench)
    url = "http://127.0.0.1:{port}" + work.target
    load: pairs.Generator = (
        Load([Request(work.target)], bench.cores.load, bench.folder)
        if work.body == BODY
        else H2load(url, ("--h1", "-c8"), len(work.body), bench.cores.load, bench.folder)
    )
    cells = []
    with (
        bench.start("php-fpm", partial(php_fpm, site), None) as php,
        bench.start("Phasegate", partial(_phasegate, bench.binary, work, site), php) as ours,
    ):
        _check(url, work, ours)
        for file_cache in ["", FILE_CACHE]:
            with bench.start("NGINX", partial(_nginx, site, file_cache), php) as peer:
                _check(url, work, peer)
                cells.append(spread(bench.ratios(load, ours, peer)))
    return f"| {' | '.join([work.title, *cells])} |"


def _check(url: str, work: Work, server: Server) -> None:
    curl = [program("curl"), "--silent", "--noproxy", "*", url.format(port=server.port)]
    if subprocess.run(curl, capture_output=True, check=False).stdout != work.body:
        raise WrongAnswer(f"{server.name} does not give the body of {work.target}")


def php_fpm(site: Path, place: Place) -> list[str]:
    config = fill(PEERS / "content/php-fpm.conf", place, SITE=str(site))
    return [program("php-fpm8.2"), "--nodaemonize", "--allow-to-run-as-root", "-n", "--fpm-config", config]


def _phasegate(binary: Path, work: Work, site: Path, place: Place) -> list[str]:
    php = f'protocol = "fastcgi"\nservers = ["unix:{site.parent}/php.sock"]' if work.is_php else ""
    return [str(binary), "run", "-c", fill(PEERS / "content/phasegate.toml", place, SITE=str(site), PHP=php)]


def _nginx(site: Path, file_cache: str, place: Place) -> list[str]:
    return servers.nginx_from(PEERS / "content/nginx.conf", place, SITE=str(site), FILE_CACHE=file_cache)
