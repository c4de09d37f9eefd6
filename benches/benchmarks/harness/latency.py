"""Latency at a fixed rate, with evenly spaced requests that do not wait for earlier answers.

wrk has no fixed rate. h2load has one, but sends a single Host, and so would reach a single zone.
"""

import gc
import random
import select
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import cycle
from time import perf_counter

from .errors import PATIENCE_SECONDS, WrongAnswer
from .process import Server
from .traffic import BODY, CONNECTIONS, Request

TURN_SECONDS = 0.05
# These requests open each turn, and bring the server back into the processor's caches.
UNTIMED = 5


def sample(
    servers: Sequence[Server], requests: Sequence[Request], rate: int, seconds: float
) -> dict[Server, list[float]]:
    """Gives each server that many seconds, in short turns, so that a bad spell of the machine hits them all.

    Returns each request's time in microseconds, from before its write to after its last read.
    """
    encoded = [request.encode() for request in requests]
    heads = {server: cycle(encoded) for server in servers}
    times: dict[Server, list[float]] = {server: [] for server in servers}
    turns = max(1, round(seconds / TURN_SECONDS))
    with ExitStack() as stack:
        # This process's own pauses would be charged to whoever has the turn.
        gc.disable()
        stack.callback(gc.enable)
        connections: dict[Server, list[socket.socket]] = {}
        try:
            for server in servers:
                address = ("127.0.0.1", server.port)
                opened = (socket.create_connection(address) for _ in range(CONNECTIONS))
                connections[server] = [stack.enter_context(connection) for connection in opened]
                # A connection's first request pays for accepting it.
                _pace(connections[server], heads[server], rate, CONNECTIONS)
            for _ in range(turns):
                # In a fixed order, a timer of the machine could keep meeting the same server.
                for server in random.sample(servers, len(servers)):
                    _pace(connections[server], heads[server], rate, UNTIMED)
                    count = max(1, round(rate * seconds / turns))
                    times[server] += _pace(connections[server], heads[server], rate, count)
        except (OSError, WrongAnswer) as error:
            raise WrongAnswer(f"{server.name} at a fixed rate: {error}") from error
    return times


def _pace(connections: list[socket.socket], heads: Iterator[bytes], rate: int, total: int) -> list[float]:
    idle = deque(connections)
    waiting: dict[socket.socket, tuple[float, bytes]] = {}
    times: list[float] = []
    sent = 0
    # Requests that fell due while every connection was busy are timed from then, or a stall would hide them.
    starved_until = 0.0
    start = perf_counter()
    while len(times) < total:
        due = start + sent / rate
        can_send = sent < total and bool(idle)
        now = perf_counter()
        if can_send and now >= due:
            connection = idle.popleft()
            waiting[connection] = (due if due < starved_until else now, b"")
            connection.sendall(next(heads))
            sent += 1
            timeout = 0.0 if due + 1 / rate <= now else due + 1 / rate - now
        else:
            timeout = due - now if can_send else PATIENCE_SECONDS

        # Unlike epoll, select takes a timeout finer than a millisecond.
        ready, _, _ = select.select(waiting, [], [], timeout)
        if not ready and not can_send:
            raise WrongAnswer(f"no answer within {PATIENCE_SECONDS} s")
        for connection in ready:
            data = connection.recv(65536)
            now = perf_counter()
            if not data:
                raise WrongAnswer("a connection was closed")
            began, earlier = waiting.pop(connection)
            if not _is_complete(earlier + data):
                waiting[connection] = (began, earlier + data)
                continue
            times.append((now - began) * 1e6)
            if not idle:
                starved_until = now
            idle.append(connection)
    return times


def _is_complete(answer: bytes) -> bool:
    head, separator, body = answer.partition(b"\r\n\r\n")
    if separator and not (head.startswith(b"HTTP/1.1 200") and BODY.startswith(body)):
        raise WrongAnswer(f"an answer was not a 200 with the origin's body: {answer[:200]!r}")
    return len(body) == len(BODY)
