"""The two ways in which a run ends early."""


class WrongAnswer(Exception):
    """A proxy answered wrongly or not at all. Exit code 1."""


class CannotRun(Exception):
    """A program is missing or does not start. Exit code 2."""
