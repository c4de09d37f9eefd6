"""Phasegate with the soak's listeners and zones."""

from pathlib import Path

from benchmarks.harness.errors import CannotRun, WrongAnswer
from benchmarks.harness.process import free_port
from benchmarks.harness.servers import PEERS, fill
from benchmarks.restarts.proxies import Phasegate, run_or_fail


class Soaked(Phasegate):
    def __init__(self, folder: Path, binary: Path, origin_port: int, mortal_port: int) -> None:
        super().__init__(folder, binary, origin_port)
        taken = {self.place.port, self.tls_port}
        self.tcp_port = next(port for port in iter(free_port, 0) if port not in taken)
        self.nginx_port = next(port for port in iter(free_port, 0) if port not in {*taken, self.tcp_port})
        self.flamingo = binary.with_name("flamingo")
        self._ports = {"TLS_PORT": self.tls_port, "TCP_PORT": self.tcp_port, "NGINX_PORT": self.nginx_port}
        self._ports["MORTAL_PORT"] = mortal_port

    def start(self) -> None:
        if not self.flamingo.exists():
            raise CannotRun("build Flamingo too: cargo build --release -p phasegate-flamingo")
        self._config("nginx.conf")
        super().start()

    def only_pid(self) -> int:
        if len(pids := self.pids()) != 1:
            raise WrongAnswer(f"{len(pids)} processes run where one should")
        return pids.pop()

    def _reload(self) -> None:
        self._edit_zone()
        run_or_fail(self._binary, "reload", "-c", self._file)

    def _config(self, name: str, **values: str) -> str:
        return fill(
            PEERS / "soak" / name, self.place, **{key: str(port) for key, port in self._ports.items()}
        )


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def memory(pid: int) -> int:
    """Without the pages of files, which the kernel drops and reads as it likes."""
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) * 1024
