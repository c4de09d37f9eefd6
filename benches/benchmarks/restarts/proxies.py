"""How each proxy is started, changed and stopped. A change returns once new processes or settings serve."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks.harness.errors import PATIENCE_SECONDS, CannotRun, WrongAnswer
from benchmarks.harness.process import eventually, free_port, listens, program
from benchmarks.harness.servers import BENCHES, LUA_EDGE, PEERS, Place, fill

Changes = dict[str, Callable[[], None]]


class Proxy:
    """Its processes are those that work in its folder, since successors leave their group and session."""

    name: str
    # How many it has when no old one is left.
    steady_processes: int
    # Whether a change has to wait until the previous one's old processes have exited.
    changes_one_at_a_time = False

    def __init__(self, folder: Path, binary: Path, origin_port: int) -> None:
        self.place = Place(folder, free_port(), origin_port)
        self.tls_port = next(port for port in iter(free_port, 0) if port != self.place.port)
        self._binary = str(binary)
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        raise NotImplementedError

    def changes(self) -> Changes:
        """By their names in the table, in the order in which they are made."""
        raise NotImplementedError

    def pids(self) -> set[int]:
        found = set()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(process / "cwd") == str(self.place.folder):
                    found.add(int(process.name))
        return found

    def stop(self) -> None:
        while pids := self.pids():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)
        if self._child:
            self._child.wait()

    def log(self) -> list[str]:
        logs = sorted(self.place.folder.glob("*.log"))
        return [line for log in logs for line in log.read_text(errors="replace").splitlines()[-20:]]

    def _config(self, name: str, **values: str) -> str:
        return fill(PEERS / "restarts" / name, self.place, TLS_PORT=str(self.tls_port), **values)

    def _launch(self, *command: str) -> int:
        with (self.place.folder / "output.log").open("wb") as log:
            self._child = subprocess.Popen(
                command,
                cwd=self.place.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self._wait("start", lambda: listens(self.tls_port) and len(self.pids()) == self.steady_processes)
        return self._child.pid

    def _wait(self, task: str, is_done: Callable[[], bool]) -> None:
        if not eventually(is_done):
            raise CannotRun(f"{self.name} did not {task} within {PATIENCE_SECONDS} s")


class Phasegate(Proxy):
    name = "Phasegate"
    steady_processes = 1
    _edits = 0

    def start(self) -> None:
        self._file = self._config("phasegate.toml", CONTROL="control.sock")
        self._edit_zone()
        self._launch(self._binary, "run", "-c", self._file)

    def changes(self) -> Changes:
        return {"restart": self._restart, "reload": self._reload}

    def _restart(self) -> None:
        run_or_fail(self._binary, "restart", "-c", self._file)

    def _reload(self) -> None:
        self._edit_zone()
        if "1 compiled" not in (printed := run_or_fail(self._binary, "reload", "-c", self._file)):
            raise WrongAnswer(f"a reload missed the changed zone: {printed}")

    def _edit_zone(self) -> None:
        self._edits += 1
        zones = Path(self._file).with_name("zones")
        zones.mkdir(exist_ok=True)
        header = f"[[modules.headers.response]]\nset = {{ x-edit = '{self._edits}' }}\n"
        (zones / "site.toml").write_text(f"hosts = ['*']\nupstream = 'origin'\n{header}")


class PhasegateUnderSystemd(Phasegate):
    """The shipped units, on other ports. Only for use inside scripts/with-systemd, which discards /etc."""

    name = "Phasegate, systemd"

    def start(self) -> None:
        deploy, etc = BENCHES.parent / "deploy", Path("/etc/phasegate")
        os.umask(0o022)
        run_or_fail("install", self._binary, "/usr/bin/phasegate")
        run_or_fail("systemd-sysusers", str(deploy / "phasegate.sysusers"))
        shutil.rmtree(etc, ignore_errors=True)
        config = self._config("phasegate.toml", CONTROL="/run/phasegate/control.sock")
        run_or_fail("install", "-Dm644", "-t", str(etc), config, str(self.place.folder / "site.pem"))
        self._file = str(etc / "phasegate.toml")
        self._edit_zone()

        units = Path("/etc/systemd/system")
        run_or_fail(
            "install", "-m644", str(deploy / "proxy.socket"), str(deploy / "proxy.service"), str(units)
        )
        ports = "".join(f"ListenStream=127.0.0.1:{port}\n" for port in (self.place.port, self.tls_port))
        (units / "proxy.socket.d").mkdir()
        (units / "proxy.socket.d/ports.conf").write_text(f"[Socket]\nListenStream=\n{ports}")
        run_or_fail("systemctl", "daemon-reload")
        run_or_fail("systemctl", "start", "proxy.socket", "proxy.service")

    def pids(self) -> set[int]:
        return set(
            map(int, Path("/sys/fs/cgroup/system.slice/proxy.service/cgroup.procs").read_text().split())
        )

    def stop(self) -> None:
        """It ends with the namespace."""

    def _restart(self) -> None:
        run_or_fail("systemctl", "reload", "proxy")


class Nginx(Proxy):
    name = "NGINX"
    steady_processes = 3

    def start(self) -> None:
        shutil.copy(LUA_EDGE / "temp-paths.conf", self.place.folder)
        prefix = f"{self.place.folder}/"
        self._launch(program("nginx"), "-p", prefix, "-e", "error.log", "-c", self._config("nginx.conf"))
        self._wait("write its pid", lambda: self._master() > 0)

    def changes(self) -> Changes:
        return {"reload": self._reload}

    def _reload(self) -> None:
        before = self.pids()
        os.kill(self._master(), signal.SIGHUP)
        self._wait("start new workers", lambda: len(self.pids() - before) >= 2)

    def _master(self) -> int:
        with suppress(OSError, ValueError):
            return int((self.place.folder / "nginx.pid").read_text())
        return 0


class NginxUpgrade(Nginx):
    """A master ignores USR2 for as long as the one before it lives."""

    changes_one_at_a_time = True

    def changes(self) -> Changes:
        return {"binary upgrade": self._upgrade}

    def _upgrade(self) -> None:
        self._wait("end its old master", lambda: len(self.pids()) == self.steady_processes)
        before, old = self.pids(), self._master()
        os.kill(old, signal.SIGUSR2)
        self._wait("upgrade", lambda: self._master() not in (0, old) and len(self.pids() - before) >= 3)
        os.kill(old, signal.SIGQUIT)


class Haproxy(Proxy):
    """Its master runs the binary anew on each reload, so that is its upgrade too."""

    name = "HAProxy"
    steady_processes = 2

    def start(self) -> None:
        master = str(self.place.folder / "master.sock")
        self._master = self._launch(program("haproxy"), "-W", "-S", master, "-f", self._config("haproxy.cfg"))
        self._reloads = 0
        self._wait("answer as master", self._has_caught_up)

    def changes(self) -> Changes:
        return {"reload": self._reload}

    def _reload(self) -> None:
        os.kill(self._master, signal.SIGUSR2)
        self._reloads += 1
        self._wait("reload", self._has_caught_up)

    def _has_caught_up(self) -> bool:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as master:
            master.settimeout(1)
            master.connect(str(self.place.folder / "master.sock"))
            master.sendall(b"show proc\n")
            return re.search(rb"master +%d \[failed: 0\]" % self._reloads, master.recv(65536)) is not None
        return False


PROXIES: dict[str, type[Proxy]] = {
    "phasegate": Phasegate,
    "systemd": PhasegateUnderSystemd,
    "nginx-reload": Nginx,
    "nginx-upgrade": NginxUpgrade,
    "haproxy": Haproxy,
}


def run_or_fail(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise WrongAnswer(f"`{' '.join(command)}` exited with {result.returncode}: {result.stderr.strip()}")
    return result.stdout
