"""Who is compared with whom, on which requests."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from . import bridge, cache, checks, servers, zones
from .process import Server
from .traffic import TARGETS, Request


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


def plain(binary: Path) -> Scenario:
    zone_files = {"plain": zones.bare_zone(Request().host)}
    phasegate = partial(servers.phasegate, binary=binary, zone_files=zone_files)
    return Scenario(
        name="plain",
        summary="Proxying alone. Phasegate adds its five forwarding headers; a peer adds none unless stated.",
        requests=[Request()],
        phasegate=Proxy("Phasegate", phasegate, checks.with_headers),
        baseline=Proxy("NGINX", servers.nginx, checks.bare),
        others=(
            Proxy("NGINX with Phasegate's headers", servers.nginx_with_headers, checks.with_headers),
            Proxy("HAProxy", servers.haproxy, checks.bare),
            Proxy("H2O", servers.h2o, checks.bare),
        ),
    )


def products(binary: Path) -> Scenario:
    every_zone = [*zones.LOADED, zones.LIMITED]
    zone_files = {zone.name: zone.for_phasegate() for zone in every_zone}
    phasegate = partial(servers.phasegate, binary=binary, zone_files=zone_files)
    requests = [Request(target, zone.host) for zone in zones.LOADED for target in TARGETS]
    random.Random(0).shuffle(requests)
    return Scenario(
        name="products",
        summary=f"{len(zones.LOADED):,} zones, each with 10 firewall and 10 redirect rules, header rules, "
        "a rate limit and a custom error. Every request passes all of them.",
        requests=requests,
        phasegate=Proxy("Phasegate", phasegate, checks.products),
        baseline=Proxy("NGINX with Lua", partial(servers.lua_edge, zones=every_zone), checks.products),
        others=(products_in_nginx(bridge.library_beside(binary)),),
    )


def products_in_nginx(library: Path) -> Proxy:
    zone_files = {zone.name: zone.for_phasegate() for zone in [*zones.LOADED, zones.LIMITED]}
    configure = partial(bridge.configure, library=library, zone_files=zone_files)
    return Proxy("NGINX with Phasegate's modules", configure, checks.products)


def fallback(binary: Path) -> Scenario:
    falling_back = partial(servers.phasegate_falling_back, binary=binary)
    return Scenario(
        name="fallback",
        summary="No zone, so every request falls back as its own bytes. The origin stands in for legacy.",
        requests=[Request()],
        phasegate=Proxy("Phasegate falling back", falling_back, checks.unchanged),
        baseline=replace(plain(binary).phasegate, name="Phasegate proxying"),
        origin=servers.origin_with_mirror,
    )


def cache_hits(binary: Path) -> Scenario:
    phasegate = partial(servers.phasegate, binary=binary, zone_files={"cache": cache.ZONE})
    return Scenario(
        name="cache",
        summary=f"Every request is a hit, on one of {len(cache.REQUESTS)} objects.",
        requests=cache.REQUESTS,
        phasegate=Proxy("Phasegate", phasegate, cache.hits),
        baseline=Proxy("NGINX with proxy_cache", cache.nginx, cache.hits),
    )


SCENARIOS = {"plain": plain, "products": products, "fallback": fallback, "cache": cache_hits}
