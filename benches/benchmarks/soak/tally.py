"""What was answered, and what went wrong."""

import math
import sys
import time
from collections import Counter

from .order import Order

MAX_PRINTED = 20


class Tally:
    def __init__(self, mourning_seconds: float) -> None:
        self._mourning_seconds = mourning_seconds
        self.right: Counter[str] = Counter()
        self.abandoned = self.excused = self.wrong = 0
        self.latencies: list[float] = []
        self._excused_until = 0.0

    def origin_died(self) -> None:
        self._excused_until = math.inf

    def origin_returned(self) -> None:
        self._excused_until = time.monotonic() + self._mourning_seconds

    def answered(self, kind: str, order: Order, body: bytes) -> None:
        """For a 200 that looked whole. Nothing excuses a wrong one."""
        if body == order.download():
            self.right[kind] += 1
        else:
            self.fault(f"{kind} {order.path}: a wrong body of {len(body)} bytes, from {body[:20]!r}")

    def failed(self, kind: str, order: Order, started: float, error: object) -> None:
        """For a failure that the client could see. A hang has no excuse."""
        if order.zone == "mortal" and started < self._excused_until and not isinstance(error, TimeoutError):
            self.excused += 1
        else:
            self.fault(f"{kind} {order.path}: {error!r:.200} after {time.monotonic() - started:.1f} s")

    def fault(self, text: str) -> None:
        self.wrong += 1
        if self.wrong <= MAX_PRINTED:
            print(f"wrong: {text}", file=sys.stderr)
