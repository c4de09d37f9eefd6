"""Latency at a fixed rate, with evenly spaced requests that do not wait for earlier answers.

wrk has no fixed rate. h2load has one, but sends a single Host, and so would reach a single zone.
"""

import select
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from time import perf_counter

from .errors import WrongAnswer
from .process import Server
from .traffic import BODY, CONNECTIONS, Request

ANSWER_SECONDS = 10


def sample(server: Server, requests: Sequence[Request], rate: int, seconds: float) -> list[float]:
    """Returns each request's time in microseconds, from before its write to after its last read."""
    heads = [request.encode() for request in requests]
    address = ("127.0.0.1", server.port)
    try:
        with ExitStack() as stack:
            connections = [stack.enter_context(socket.create_connection(address)) for _ in range(CONNECTIONS)]
            # A connection's first request pays for accepting it.
            _pace(connections, heads, rate, CONNECTIONS)
            return _pace(connections, heads, rate, max(1, round(rate * seconds)))
    except (OSError, WrongAnswer) as error:
        raise WrongAnswer(f"{server.name} at a fixed rate: {error}") from error


def _pace(connections: list[socket.socket], heads: list[bytes], rate: int, total: int) -> list[float]:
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
            connection.sendall(heads[sent % len(heads)])
            sent += 1
            timeout = 0.0 if due + 1 / rate <= now else due + 1 / rate - now
        else:
            timeout = due - now if can_send else ANSWER_SECONDS

        # Unlike epoll, select takes a timeout finer than a millisecond.
        ready, _, _ = select.select(waiting, [], [], timeout)
        if not ready and not can_send:
            raise WrongAnswer(f"no answer within {ANSWER_SECONDS} s")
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
