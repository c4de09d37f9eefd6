"""NGINX with Phasegate's modules, as a peer."""

import os
import shutil
from pathlib import Path

from benchmarks.harness import servers
from benchmarks.harness.errors import CannotRun

LIBRARY = "libphasegate_nginx.so"
LUA = servers.BENCHES.parent / "crates/openresty/lua/phasegate.lua"
NGINX_CONF = servers.BENCHES.parent / "flamingo-tests/legacy-vs-bridge/targets/nginx.conf"


def library_beside(binary: Path) -> Path:
    """PHASEGATE_LIBRARY, or else the library of the same build."""
    return Path(os.environ.get("PHASEGATE_LIBRARY") or binary.with_name(LIBRARY)).resolve()


def configure(place: servers.Place, library: Path, zone_files: dict[str, str]) -> list[str]:
    if not library.is_file():
        raise CannotRun(f"{library} is missing; build phasegate-nginx, or set PHASEGATE_LIBRARY")
    (place.folder / LIBRARY).symlink_to(library)
    shutil.copyfile(LUA, place.folder / LUA.name)
    # For its files: the library reads the very config that the proxy does.
    servers.phasegate(place, library, zone_files)
    return servers.nginx_with_lua(NGINX_CONF, place)
