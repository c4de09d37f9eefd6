"""CPU per request as a share of NGINX's, when both run the same nginx.conf."""

from functools import partial
from pathlib import Path

from benchmarks import content
from benchmarks.harness import pairs, servers
from benchmarks.harness.command import spread
from benchmarks.harness.load import Load
from benchmarks.harness.pairs import Bench
from benchmarks.harness.servers import PEERS, Place
from benchmarks.harness.traffic import Request

WORK = {
    "kept": content.Work("`proxy_pass` with `keepalive`", "/kept"),
    "closed": content.Work("`proxy_pass`, with a connection for each request", "/closed"),
    "small": content.WORK["small"],
    "fastcgi": content.WORK["fastcgi"],
}


def main() -> int:
    head = "| Work | Share of NGINX on the same file |\n|---|--:|"
    return pairs.run("nginx-conf", head, {name: partial(_row, work) for name, work in WORK.items()})


def _row(work: content.Work, bench: Bench) -> str:
    site = content.make_site(work, bench)
    behind = partial(content.php_fpm, site) if work.is_php else servers.origin
    with (
        bench.start("the origin", behind, None) as origin,
        bench.start("Phasegate", partial(_phasegate, bench.binary, site), origin) as ours,
        bench.start("NGINX", partial(_nginx, site), origin) as peer,
    ):
        ratios = bench.ratios(Load([Request(work.target)], bench.cores.load, bench.folder), ours, peer)
    return f"| {work.title} | {spread(ratios)} |"


def _nginx(site: Path, place: Place) -> list[str]:
    return servers.nginx_from(PEERS / "content/same.conf", place, SITE=str(site))


def _phasegate(binary: Path, site: Path, place: Place) -> list[str]:
    return [str(binary), "run", "--nginx", _nginx(site, place)[-1]]
