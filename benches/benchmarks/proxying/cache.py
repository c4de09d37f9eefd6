"""The cache scenario: its objects, the NGINX side, and the proof that both answer from their cache."""

import atexit
import shutil
import tempfile

from benchmarks.harness import checks, servers, zones
from benchmarks.harness.process import Server
from benchmarks.harness.traffic import BODY, Request

REQUESTS = [Request(f"/cached/{number}.js") for number in range(100)]
ZONE = f"{zones.bare_zone(Request().host)}\n[modules.cache]\n"


def nginx(place: servers.Place) -> list[str]:
    folder = tempfile.mkdtemp(prefix="phasegate-bench-", dir="/dev/shm")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return servers.nginx_from(servers.PEERS / "nginx-cache.conf", place, CACHE=folder)


def hits(server: Server) -> None:
    """The origin marks each of its answers, so one that comes twice was stored. This fills the cache."""
    for request in REQUESTS:
        first, second = checks.ask(server, request, 200), checks.ask(server, request, 200)
        first.expect_match("the origin's mark", first.headers.get("x-fetch", ""), r"\w{32}")
        second.expect("the origin's mark", second.headers["x-fetch"], first.headers["x-fetch"])
        second.expect("the body", second.body, BODY)
