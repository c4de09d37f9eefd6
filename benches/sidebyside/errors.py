"""The ways in which a run ends early."""

import signal
import sys


class WrongAnswer(Exception):
    """A proxy answered wrongly or not at all. Exit code 1."""


class CannotRun(Exception):
    """A program is missing or does not start. Exit code 2."""


def exit_on(*signals: signal.Signals) -> None:
    """As exceptions, these signals stop the servers and remove their files on the way out."""
    for number in signals:
        signal.signal(number, lambda received, _: sys.exit(128 + received))


def complain(error: Exception) -> int:
    """Prints the error with its notes, and returns the exit code."""
    print(f"error: {error}", *getattr(error, "__notes__", []), sep="\n", file=sys.stderr)
    return 1 if isinstance(error, WrongAnswer) else 2
