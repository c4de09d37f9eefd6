"""The frame of every command: its exit codes, the binary that it measures, and how it prints a figure."""

import argparse
import json
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from .errors import CannotRun, WrongAnswer
from .servers import BENCHES


def run(main: Callable[[], int]) -> int:
    """Returns the exit code of `main`, or prints the error that ended it."""
    # As exceptions, these signals stop the servers and remove their files on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        return main()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (WrongAnswer, CannotRun, OSError, EOFError) as error:
        print(f"error: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
        return 1 if isinstance(error, WrongAnswer) else 2


def verdict(faults: Sequence[str]) -> int:
    """Prints the faults, and returns the exit code."""
    sys.stderr.writelines(f"error: {fault}\n" for fault in faults)
    return 1 if faults else 0


def phasegate(given: Path | None) -> Path:
    """The binary that --binary names, or else a release build with the NGINX library beside it."""
    if given:
        return given.resolve()
    return build("phasegate", "--release", "-p", "phasegate", "-p", "phasegate-nginx")


def build(name: str, *options: str) -> Path:
    """Runs `cargo build`, and returns the executable of that name."""
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics", *options]
    cargo = subprocess.run(command, cwd=BENCHES.parent, stdout=subprocess.PIPE, check=False)
    if cargo.returncode == 0:
        for message in map(json.loads, cargo.stdout.splitlines()):
            if message.get("executable") and message["target"]["name"] == name:
                return Path(message["executable"])
    raise CannotRun(f"cargo could not build {name}")


def positive(text: str) -> int:
    """The type of an option that counts something."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number above 0')
    return int(text)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, and the range if there are several values."""
    if not values:
        return ""
    middle, low, high = (f"{pick:,.{digits}f}" for pick in (median(values), min(values), max(values)))
    return middle if len(values) == 1 else f"{middle} ({low}\N{EN DASH}{high})"


def progress(message: str) -> None:
    print(message, file=sys.stderr)
