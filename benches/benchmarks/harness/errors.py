"""The ways in which a run ends early."""

# A wait this long is a hang. No verdict rests on a shorter one, so a slow machine fails nothing.
PATIENCE_SECONDS = 120


class WrongAnswer(Exception):
    """A proxy answered wrongly or not at all. Exit code 1."""


class CannotRun(Exception):
    """A program is missing or does not start. Exit code 2."""
