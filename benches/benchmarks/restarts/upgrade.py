"""Release 0.1 hands over to this build, after the steps that the changelog asks of its config."""

import argparse
import asyncio
import shutil
import subprocess
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.harness import command
from benchmarks.harness.errors import WrongAnswer
from benchmarks.harness.servers import BENCHES

from . import trial
from .proxies import Changes, Phasegate, run_or_fail

GRANT = 'zones = ["*"]\n'
KEPT = "hosts = ['kept.example']\n[[modules.responses.rules]]\nbody = 'kept'\n"
# For each table, what a refusal must say, and the line that the changelog gives.
STEPS = {
    "[legacy]\n": ("client_address", 'client_address = "none"\n'),
    "[upstreams.origin]\n": ("under [upstreams.origin]", GRANT),
}
# As 0.1 wrote them.
ACME_FILES = BENCHES.parent / "crates/phasegate/tests/compatibility/v1/running/phasegate.state/acme"


class Upgrade(Phasegate):
    """The tenant `kept` has a wrong file, so only the copy that 0.1 has stored can serve it."""

    def __init__(self, old: Path, folder: Path, binary: Path, origin_port: int) -> None:
        super().__init__(folder, old, origin_port)
        self._new = str(binary)

    def start(self) -> None:
        self._file = self._config("phasegate.toml", CONTROL="control.sock")
        config = Path(self._file)
        cohort = f'[cohorts.trial]\nshare = 10\n[legacy]\naddress = "127.0.0.1:{self.place.origin_port}"\n'
        config.write_text(config.read_text().replace(GRANT, "") + cohort)
        shutil.copytree(ACME_FILES, config.with_suffix(".state") / "acme")
        self._edit_zone()
        kept = config.with_name("zones") / "kept.toml"
        kept.write_text(KEPT)
        self._launch(self._binary, "run", "-c", self._file)
        run_or_fail(self._binary, "reload", "-c", self._file)
        run_or_fail(self._binary, "cohort", "-c", self._file, "trial", "37")
        kept.write_text("hosts = [")
        subprocess.run([self._binary, "reload", "-c", self._file], capture_output=True, check=False)

    def changes(self) -> Changes:
        return {"upgrade": self._upgrade}

    def _upgrade(self) -> None:
        stored = self._stored()
        restart = [self._new, "restart", "-c", self._file, "--binary", self._new]
        config = Path(self._file)
        for table, (advice, line) in STEPS.items():
            refusal = subprocess.run(restart, capture_output=True, text=True, check=False)
            if refusal.returncode != 1 or advice not in refusal.stderr:
                raise WrongAnswer(f"the upgrade was not refused with the missing line: {refusal.stderr}")
            config.write_text(config.read_text().replace(table, table + line))
        run_or_fail(*restart)
        if lost := [path for path, _ in stored.items() - self._stored().items()]:
            raise WrongAnswer(f"these stored files are gone or changed: {lost}")
        if "37" not in run_or_fail(self._new, "cohort", "-c", self._file, "--json"):
            raise WrongAnswer("the share that was set in 0.1 no longer holds")
        with closing(HTTPConnection("127.0.0.1", self.place.port)) as client:
            client.request("GET", "/", headers={"Host": "kept.example"})
            if client.getresponse().read() != b"kept":
                raise WrongAnswer("the last good copy of a zone no longer serves")

    def _stored(self) -> dict[Path, bytes]:
        paths = Path(self._file).with_suffix(".state").rglob("*")
        stored = {path: path.read_bytes() for path in paths if path.is_file()}
        if not {"zones", "cohorts.json", "shop.example.json"} <= {path.name for path in stored}:
            raise WrongAnswer(f"only these files are stored: {list(stored)}")
        return stored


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
