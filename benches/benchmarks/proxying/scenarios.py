"""Who is compared with whom, on which requests."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.harness import checks, servers, zones
from benchmarks.harness.process import Server
from benchmarks.harness.traffic import TARGETS, Request

from . import bridge, cache, light_lua

ON_EPOLL = ["env", "PHASEGATE_IO=epoll"]


@dataclass(frozen=True)
class Subject:
    """The build to measure, and how many zones the products scenario gives it."""

    binary: Path
    zone_count: int = 1000


@dataclass(frozen=True)
class Proxy:
    """One row of a table."""

    name: str
    configure: Callable[[servers.Place], list[str]]
    check: Callable[[Server], None]


@dataclass(frozen=True)
class Scenario:
    """One table. Every proxy's CPU time is given as a share of the baseline's."""

    name: str
    summary: str
    requests: list[Request]
    phasegate: Proxy
    baseline: Proxy
    others: tuple[Proxy, ...] = ()
    origin: Callable[[servers.Place], list[str]] = servers.origin

    @property
    def proxies(self) -> list[Proxy]:
        control = replace(self.baseline, name=f"{self.baseline.name}, a second copy as control")
        return [self.phasegate, self.baseline, control, *self.others]


def plain(subject: Subject) -> Scenario:
    zone_files = {"plain": zones.bare_zone(Request().host)}
    phasegate = partial(servers.phasegate, binary=subject.binary, zone_files=zone_files)
    return Scenario(
        name="plain",
        summary="Proxying alone. Phasegate adds its five forwarding headers; a peer adds none unless stated.",
        requests=[Request()],
        phasegate=Proxy("Phasegate", phasegate, checks.with_headers),
        baseline=Proxy("NGINX", servers.nginx, checks.bare),
        others=(
            Proxy("Phasegate on epoll", lambda place: [*ON_EPOLL, *phasegate(place)], checks.with_headers),
            Proxy("NGINX with Phasegate's headers", servers.nginx_with_headers, checks.with_headers),
            Proxy("HAProxy", servers.haproxy, checks.bare),
            Proxy("H2O", servers.h2o, checks.bare),
        ),
    )


def products(subject: Subject) -> Scenario:
    loaded = zones.loaded(subject.zone_count)
    check = partial(checks.products, loaded)
    every_zone = [*loaded, zones.LIMITED]
    zone_files = {zone.name: zone.for_phasegate() for zone in every_zone}
    phasegate = partial(servers.phasegate, binary=subject.binary, zone_files=zone_files)
    requests = [Request(target, zone.host) for zone in loaded for target in TARGETS]
    random.Random(0).shuffle(requests)
    return Scenario(
        name="products",
        summary=f"{len(loaded):,} zones, each with 10 firewall and 10 redirect rules, header rules, "
        "a rate limit and a custom error. Every request passes all of them.",
        requests=requests,
        phasegate=Proxy("Phasegate", phasegate, check),
        baseline=Proxy("NGINX with Lua", partial(servers.lua_edge, zones=every_zone), check),
        others=(products_in_nginx(bridge.library_beside(subject.binary), loaded),),
    )


def light_products(subject: Subject) -> Scenario:
    loaded = zones.loaded(subject.zone_count)
    edge = Proxy(
        "NGINX with light Lua", partial(light_lua.configure, loaded), partial(light_lua.check, loaded)
    )
    summary = "The same zones in Phasegate, beside a Lua edge with simpler rules."
    return replace(products(subject), name="light", summary=summary, baseline=edge, others=())


def products_in_nginx(library: Path, loaded: list[zones.Zone]) -> Proxy:
    zone_files = {zone.name: zone.for_phasegate() for zone in [*loaded, zones.LIMITED]}
    configure = partial(bridge.configure, library=library, zone_files=zone_files)
    return Proxy("NGINX with Phasegate's modules", configure, partial(checks.products, loaded))


def fallback(subject: Subject) -> Scenario:
    falling_back = partial(servers.phasegate_falling_back, binary=subject.binary)
    return Scenario(
        name="fallback",
        summary="No zone, so every request falls back as its own bytes. The origin stands in for legacy.",
        requests=[Request()],
        phasegate=Proxy("Phasegate falling back", falling_back, checks.unchanged),
        baseline=replace(plain(subject).phasegate, name="Phasegate proxying"),
        origin=servers.origin_with_mirror,
    )


def cache_hits(subject: Subject) -> Scenario:
    phasegate = partial(servers.phasegate, binary=subject.binary, zone_files={"cache": cache.ZONE})
    return Scenario(
        name="cache",
        summary=f"Every request is a hit, on one of {len(cache.REQUESTS)} objects.",
        requests=cache.REQUESTS,
        phasegate=Proxy("Phasegate", phasegate, cache.hits),
        baseline=Proxy("NGINX with proxy_cache", cache.nginx, cache.hits),
    )


SCENARIOS = {
    "plain": plain,
    "products": products,
    "light": light_products,
    "fallback": fallback,
    "cache": cache_hits,
}
