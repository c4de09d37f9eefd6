"""A client of the zone that behaves. It never retries, and checks every answer."""

import http.client
import time
from dataclasses import dataclass, field
from statistics import quantiles

from benchmarks.harness.traffic import BODY

RATE = 100
REQUESTS_ON_A_CONNECTION = 10


@dataclass
class Tally:
    """What became of its requests."""

    seconds: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def percentile(self, percent: int) -> float:
        """In milliseconds."""
        return 1000 * quantiles(self.seconds, n=100)[percent - 1]


def ask(port: int, seconds: float) -> Tally:
    """A request's time counts from when it was due, so a stall counts for all that wait behind it."""
    tally = Tally()
    client = http.client.HTTPConnection("127.0.0.1", port, timeout=30, source_address=("127.0.0.2", 0))
    began = time.monotonic()
    for number in range(int(seconds * RATE)):
        due = began + number / RATE
        if due > time.monotonic():
            time.sleep(max(0, due - time.monotonic()))
            due = time.monotonic()
        if number % REQUESTS_ON_A_CONNECTION == 0:
            client.close()
        try:
            client.request("GET", "/page", headers={"Host": "good.test"})
            response = client.getresponse()
            if response.read() != BODY:
                tally.failures.append(f"status {response.status}")
        except (OSError, http.client.HTTPException) as error:
            tally.failures.append(repr(error))
            client.close()
        tally.seconds.append(time.monotonic() - due)
    return tally
