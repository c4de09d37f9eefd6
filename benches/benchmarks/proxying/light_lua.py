"""A Lua edge that does less than Phasegate's zones, in the cheapest way."""

import json
import shutil
from collections.abc import Sequence

from benchmarks.harness import servers
from benchmarks.harness.checks import ask
from benchmarks.harness.process import Server
from benchmarks.harness.traffic import BODY, Request
from benchmarks.harness.zones import REMOVED_FROM_RESPONSE, Zone

FOLDER = servers.PEERS / "light-lua"


def configure(zones: Sequence[Zone], place: servers.Place) -> list[str]:
    shutil.copyfile(FOLDER / "edge.lua", place.folder / "edge.lua")
    settings = (
        {"name": it.name, "host": it.host, "blocked": _blocked(it), "redirects": _redirects(it)}
        for it in zones
    )
    (place.folder / "zones.jsonl").write_text("".join(f"{json.dumps(it)}\n" for it in settings))
    return servers.nginx_with_lua(FOLDER / "nginx.conf", place)


def check(zones: Sequence[Zone], server: Server) -> None:
    for zone in zones:
        answer = ask(server, Request(host=zone.host), 200)
        answer.expect("the body", answer.body, BODY)
        edited = [answer.headers["x-site"], answer.headers[REMOVED_FROM_RESPONSE]]
        answer.expect("the edited headers", edited, [zone.name, None])
    zone = zones[-1]
    for target in [*_blocked(zone), "/export/a-7.zip", "/?q=UNION+SELECT"]:
        ask(server, Request(target, zone.host), 403)
    for target, to in _redirects(zone).items():
        answer = ask(server, Request(target, zone.host), 301)
        answer.expect("location", answer.headers["location"], to)
    answer = ask(server, Request("/echo", zone.host), 200)
    answer.expect("x-tenant at the origin", answer.echoed().get("x-tenant"), zone.name)
    answer = ask(server, Request("/broken/", zone.host), 500)
    answer.expect_match("the error page", answer.body.decode(), ".* is sorry.*")


def _blocked(zone: Zone) -> list[str]:
    shared = ["/.git", "/.env", "/wp-login", "/cgi-bin/", "/phpmyadmin"]
    return [*shared, *(f"/{kind}-{zone.name}" for kind in ("admin", "staff", "drafts"))]


def _redirects(zone: Zone) -> dict[str, str]:
    return {redirect.example.target: redirect.to for redirect in zone.redirects()}
