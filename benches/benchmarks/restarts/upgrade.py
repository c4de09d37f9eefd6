"""Release 0.1 hands over to this build, after the one step that the changelog asks of its config."""

import argparse
import asyncio
import subprocess
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.harness import command
from benchmarks.harness.errors import WrongAnswer

from . import trial
from .proxies import Changes, Phasegate, run_or_fail

GRANT = 'zones = ["*"]\n'
KEPT = "hosts = ['kept.example']\n[[modules.responses.rules]]\nbody = 'kept'\n"


class Upgrade(Phasegate):
    """The tenant `kept` has a wrong file, so only the copy that 0.1 has stored can serve it."""

    def __init__(self, old: Path, folder: Path, binary: Path, origin_port: int) -> None:
        super().__init__(folder, old, origin_port)
        self._new = str(binary)

    def start(self) -> None:
        self._file = self._config("phasegate.toml", CONTROL="control.sock")
        config = Path(self._file)
        config.write_text(config.read_text().replace(GRANT, ""))
        self._edit_zone()
        kept = config.with_name("zones") / "kept.toml"
        kept.write_text(KEPT)
        self._launch(self._binary, "run", "-c", self._file)
        run_or_fail(self._binary, "reload", "-c", self._file)
        kept.write_text("hosts = [")
        subprocess.run([self._binary, "reload", "-c", self._file], capture_output=True, check=False)

    def changes(self) -> Changes:
        return {"upgrade": self._upgrade}

    def _upgrade(self) -> None:
        stored = self._stored()
        restart = [self._new, "restart", "-c", self._file, "--binary", self._new]
        refusal = subprocess.run(restart, capture_output=True, text=True, check=False)
        if refusal.returncode != 1 or "under [upstreams.origin]" not in refusal.stderr:
            raise WrongAnswer(f"the upgrade was not refused with the missing line: {refusal.stderr}")
        with Path(self._file).open("a") as config:
            config.write(GRANT)
        run_or_fail(*restart)
        if not stored or not stored <= self._stored():
            raise WrongAnswer(f"of the stored files {stored}, these are left: {self._stored()}")
        with closing(HTTPConnection("127.0.0.1", self.place.port)) as client:
            client.request("GET", "/", headers={"Host": "kept.example"})
            if client.getresponse().read() != b"kept":
                raise WrongAnswer("the last good copy of a zone no longer serves")

    def _stored(self) -> set[Path]:
        return {path for path in Path(self._file).with_suffix(".state").rglob("*") if path.is_file()}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benches/upgrade",
        description=__doc__,
        epilog="Exit codes: 0 nothing was lost; 1 something was; 2 the benchmark could not run.",
    )
    parser.add_argument("old", type=Path, help="the binary of release 0.1, built from commit f465764")
    parser.add_argument("--binary", type=Path, metavar="PATH", help="upgrade to this instead of building one")
    arguments = parser.parse_args()
    upgrade = partial(Upgrade, arguments.old.resolve())
    result = asyncio.run(trial.run(upgrade, command.phasegate(arguments.binary), 1))
    held = f"{' and '.join(result.cut)} cut" if result.cut else "whole"
    print("| Upgrade | Answered | Failed | WebSocket, download |\n|---|--:|--:|---|")
    print(f"| From 0.1 | {sum(result.answered.values()):,} | {sum(result.failed.values())} | {held} |")
    return command.verdict(result.losses())
