"""Each function writes one server's config into a folder, and returns the command that starts it."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import CannotRun
from .process import INSTALL, program
from .traffic import BODY, LARGE_BODY
from .zones import Zone

BENCHES = Path(__file__).resolve().parents[2]
PEERS = BENCHES / "peers"
LUA_EDGE = BENCHES.parent / "flamingo-tests/legacy-vs-new/targets/lua-edge"
LUA_MODULE = Path("/usr/lib/nginx/modules/ngx_http_lua_module.so")


@dataclass(frozen=True)
class Place:
    """Where a server keeps its files, listens and forwards to."""

    folder: Path
    port: int
    origin_port: int


def phasegate(place: Place, binary: Path, zone_files: dict[str, str]) -> list[str]:
    zones = place.folder / "zones"
    zones.mkdir()
    for name, text in zone_files.items():
        (zones / f"{name}.toml").write_text(text)
    return [str(binary), "run", "-c", fill(PEERS / "phasegate.toml", place)]


def phasegate_falling_back(place: Place, binary: Path) -> list[str]:
    return [str(binary), "run", "-c", fill(PEERS / "fallback.toml", place)]


def origin(place: Place) -> list[str]:
    return nginx_from(PEERS / "origin.conf", place, BODY=BODY.decode(), MODULES="", EXTRA="")


def origin_with_large_body(place: Place) -> list[str]:
    (place.folder / "large").write_bytes(LARGE_BODY)
    large = "location = /large { root .; sendfile on; }"
    return nginx_from(PEERS / "origin.conf", place, BODY=BODY.decode(), MODULES="", EXTRA=large)


def origin_with_mirror(place: Place) -> list[str]:
    """Also answers /mirror with the request's head, byte for byte, which NGINX shows only to Lua."""
    _require_lua()
    modules = f"load_module {LUA_MODULE.with_name('ndk_http_module.so')}; load_module {LUA_MODULE};"
    mirror = "location = /mirror { content_by_lua_block { ngx.print(ngx.req.raw_header()) } }"
    return nginx_from(PEERS / "origin.conf", place, BODY=BODY.decode(), MODULES=modules, EXTRA=mirror)


def nginx(place: Place) -> list[str]:
    return nginx_from(PEERS / "nginx.conf", place, EXTRA="")


def nginx_with_headers(place: Place) -> list[str]:
    return nginx_from(PEERS / "nginx.conf", place, EXTRA="include forwarding.conf;")


def lua_edge(place: Place, zones: Sequence[Zone]) -> list[str]:
    _require_lua()
    shutil.copytree(LUA_EDGE, place.folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    (place.folder / "zones.jsonl").write_text("".join(f"{json.dumps(zone.for_lua())}\n" for zone in zones))
    return nginx_from(LUA_EDGE / "nginx.conf", place)


def nginx_with_lua(template: Path, place: Place) -> list[str]:
    _require_lua()
    return nginx_from(template, place)


def haproxy(place: Place) -> list[str]:
    return [program("haproxy"), "-db", "-f", fill(PEERS / "haproxy.cfg", place)]


def h2o(place: Place, listen: str = "") -> list[str]:
    return [program("h2o"), "-c", fill(PEERS / "h2o.conf", place, LISTEN=listen)]


def _require_lua() -> None:
    if not LUA_MODULE.exists():
        raise CannotRun(f"{LUA_MODULE} is missing; run: {INSTALL}")


def nginx_from(template: Path, place: Place, **values: str) -> list[str]:
    for include in ("forwarding.conf", "temp-paths.conf"):
        shutil.copyfile(LUA_EDGE / include, place.folder / include)
    return [
        program("nginx"),
        "-p",
        f"{place.folder}/",
        "-e",
        "stderr",
        "-c",
        fill(template, place, **values),
    ]


def fill(template: Path, place: Place, **values: str) -> str:
    text = template.read_text()
    for name, value in {"PORT": place.port, "ORIGIN_PORT": place.origin_port, **values}.items():
        text = text.replace(f"@{name}@", str(value))
    config = place.folder / template.name
    config.write_text(text)
    return str(config)


def make_certificate(certificate: Path, key: Path, names: Sequence[str] = ()) -> None:
    """A self-signed one for 127.0.0.1 and `names`. The two paths may be the same."""
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost"
    subjects = ",".join(["IP:127.0.0.1", *(f"DNS:{name}" for name in names)])
    command = [program("openssl"), *options.split(), "-addext", f"subjectAltName={subjects}"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE"]
    pem = subprocess.run([*command, "-keyout", key], capture_output=True, check=True).stdout
    certificate.write_bytes(key.read_bytes() + pem if certificate == key else pem)


def copy_certificate(place: Place) -> None:
    """Gives a server the run's `cert.pem` and `key.pem`."""
    for name in ("cert.pem", "key.pem"):
        shutil.copyfile(place.folder.parent / name, place.folder / name)
