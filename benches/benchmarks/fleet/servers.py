"""etcd, Redis, the origin and the instances, each a process on loopback."""

import base64
import http.client
import json
import subprocess
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Self

from benchmarks.harness.errors import PATIENCE_SECONDS, CannotRun
from benchmarks.harness.process import eventually, free_port, program


class Process:
    """Runs for the length of a `with` block, in which it can be killed and started again."""

    def __init__(self, folder: Path, port: int, command: list[str]) -> None:
        self.port = port
        self._folder = folder
        self._command = command
        self._child: subprocess.Popen[bytes] | None = None
        folder.mkdir(exist_ok=True)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.kill()
        if isinstance(error, Exception):
            lines = (self._folder / "output.log").read_text(errors="replace").splitlines()[-3:]
            error.add_note("\n  ".join([f"{self._folder.name} logged:", *lines]))

    def start(self) -> None:
        with (self._folder / "output.log").open("ab") as log:
            self._child = subprocess.Popen(
                self._command, cwd=self._folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()


def etcd(folder: Path) -> Process:
    port = free_port()
    url, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    flags = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peer}"]
    return Process(folder / "etcd", port, [program("etcd"), "--data-dir=data", *flags])


def redis(folder: Path) -> Process:
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port)]
    return Process(folder / "redis", port, [*command, "--save", ""])


def origin(folder: Path) -> Process:
    port = free_port()
    process = Process(
        folder / "origin", port, [program("nginx"), "-p", ".", "-e", "stderr", "-c", "nginx.conf"]
    )
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "origin/nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; keepalive_requests 1000000000; {temp_paths}\n"
        f"server {{ listen 127.0.0.1:{port}; return 200 ok; }} }}\n"
    )
    return process


class Instance(Process):
    """Phasegate with one worker, and the defaults of [etcd] and [redis]."""

    def __init__(self, folder: Path, binary: Path, origin_port: int, etcd_port: int, redis_port: int) -> None:
        super().__init__(folder, free_port(), [str(binary), "run", "-c", "phasegate.toml"])
        self._admin = free_port()
        (folder / "phasegate.toml").write_text(
            f"[server]\nworkers = 1\nadmin = '127.0.0.1:{self._admin}'\nstate_dir = 'state'\n"
            f"[[listeners]]\naddress = '127.0.0.1:{self.port}'\n"
            f"[upstreams.app]\nservers = ['http://127.0.0.1:{origin_port}']\nzones = ['*']\n"
            f"[etcd]\nendpoints = ['http://127.0.0.1:{etcd_port}']\n"
            f"[redis]\nurl = 'redis://127.0.0.1:{redis_port}'\n"
        )

    def serves(self, host: str) -> bool:
        return ask(self.port, "/", host)[0] == http.client.OK

    def shows(self, sample: str) -> bool:
        return sample in ask(self._admin, "/metrics")[1].decode().splitlines()


def put_zone(port: int, name: str, requests: int) -> bool:
    """A zone named like its host, which lets so many requests pass in an hour."""
    zone = f"hosts = ['{name}']\nupstream = 'app'\n"
    zone += f"modules.rate_limit.rules = [{{ requests = {requests}, per = '1h' }}]\n"
    fields = {"key": f"/phasegate/zones/{name}", "value": zone}
    body = json.dumps({field: base64.b64encode(text.encode()).decode() for field, text in fields.items()})
    return ask(port, "/v3/kv/put", body=body)[0] == http.client.OK


def ask(port: int, path: str, host: str = "127.0.0.1", body: str | None = None) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST" if body else "GET", path, body, {"Host": host})
        response = connection.getresponse()
        return response.status, response.read()


def wait_until(what: str, holds: Callable[[], bool], failure: type[Exception] = CannotRun) -> None:
    if not eventually(holds, pause=0.002):
        raise failure(f"gave up after {PATIENCE_SECONDS} s of waiting until {what}")
