"""What a proxy must answer before it is timed. Both sides of a comparison meet the same expectations."""

import html
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from email.message import Message
from http.client import HTTPException, HTTPResponse
from itertools import zip_longest

from . import zones
from .errors import PATIENCE_SECONDS, WrongAnswer
from .process import Server
from .traffic import BODY, Request
from .zones import Zone


@dataclass(frozen=True)
class Answer:
    """A server's answer to one request."""

    asked: str
    status: int
    headers: Message
    body: bytes

    def expect(self, what: str, got: object, wanted: object) -> None:
        if got != wanted:
            raise WrongAnswer(f"{self.asked}: {what} is {got!r:.200}, not {wanted!r:.200}")

    def expect_match(self, what: str, got: str, pattern: str) -> None:
        if not re.fullmatch(pattern, got):
            raise WrongAnswer(f"{self.asked}: {what} is {got!r:.200}, which does not match {pattern!r}")

    def echoed(self) -> dict[str, str]:
        """The request headers that the origin saw, for a request to /echo. A missing one is empty."""
        return dict(re.findall(r"^([a-z-]+)=(.*)$", self.body.decode(errors="replace"), re.MULTILINE))


def bare(server: Server) -> None:
    """The body arrives whole, and the origin sees the client's Host."""
    answer = ask(server, Request(), 200)
    answer.expect("the body", answer.body, BODY)
    answer.expect(zones.REMOVED_FROM_RESPONSE, answer.headers[zones.REMOVED_FROM_RESPONSE], "origin")
    echo = ask(server, Request("/echo"), 200)
    echo.expect("host at the origin", echo.echoed().get("host"), Request().host)


def with_headers(server: Server) -> None:
    """As `bare`, and the origin gets the forwarding headers."""
    bare(server)
    _forwarding(server, Request().host)


def unchanged(server: Server) -> None:
    """As `bare`, and the origin gets the very bytes that were sent, even those that a proxy would tidy."""
    bare(server)
    # No space after a value: NGINX overwrites it while parsing, so its mirror cannot show it.
    untidy = {"x-MiXed": "  padded", "Connection": "keep-alive, X-Hop", "X-Hop": "1"}
    for request in (Request("/mirror"), Request("/a/..//%6dirror?q=%2f", headers=untidy)):
        answer = ask(server, request, 200)
        for got, sent in zip_longest(answer.body.split(b"\n"), request.encode().split(b"\n")):
            answer.expect("a line of the head at the origin", got, sent)


def products(loaded: Sequence[Zone], server: Server) -> None:
    """Every zone is served with its own settings, and in a sample of zones every rule acts."""
    for zone in loaded:
        answer = ask(server, Request(host=zone.host), 200)
        answer.expect("the body", answer.body, BODY)
        _response_headers(answer, zone)
    for zone in (loaded[0], loaded[len(loaded) // 2], loaded[-1]):
        _forwarding(server, zone.host)
        _request_headers(server, zone)
        _firewall_and_redirects(server, zone)
        _custom_error(server, zone)
    _rate_limit(server, zones.LIMITED)


def _forwarding(server: Server, host: str) -> None:
    answer = ask(server, Request("/echo", host), 200)
    seen = answer.echoed()
    for name, pattern in {
        "host": re.escape(host),
        "x-forwarded-for": re.escape("127.0.0.1"),
        "x-forwarded-proto": "http",
        "x-forwarded-host": re.escape(host),
        "x-request-id": r"\S+",
    }.items():
        answer.expect_match(f"{name} at the origin", seen.get(name, ""), pattern)


def _request_headers(server: Server, zone: Zone) -> None:
    forged = dict.fromkeys([zones.REMOVED_FROM_REQUEST, *zone.request_headers], "forged")
    answer = ask(server, Request("/echo", zone.host, headers=forged), 200)
    for name in forged:
        answer.expect(f"{name} at the origin", answer.echoed().get(name), zone.request_headers.get(name, ""))


def _response_headers(answer: Answer, zone: Zone) -> None:
    for name, value in zone.response_headers.items():
        answer.expect(name, answer.headers.get_all(name), [value])
    answer.expect(zones.REMOVED_FROM_RESPONSE, answer.headers[zones.REMOVED_FROM_RESPONSE], None)


def _firewall_and_redirects(server: Server, zone: Zone) -> None:
    for block in zone.firewall():
        _response_headers(ask(server, replace(block.example, host=zone.host), block.status), zone)
    for redirect in zone.redirects():
        answer = ask(server, replace(redirect.example, host=zone.host), redirect.status)
        answer.expect("location", answer.headers["location"], redirect.to)
        _response_headers(answer, zone)


def _custom_error(server: Server, zone: Zone) -> None:
    path = "/broken/this&that"
    answer = ask(server, Request(path, zone.host), 500)
    around_id = zone.error_page.replace("{{path}}", html.escape(path)).split("{{request_id}}")
    pattern = r"[\w-]+".join(map(re.escape, around_id))
    answer.expect_match("the error page", answer.body.decode(errors="replace"), pattern)
    _response_headers(answer, zone)


def _rate_limit(server: Server, zone: Zone) -> None:
    request = Request(host=zone.host)
    for _ in range(zone.limit):
        ask(server, request, 200)
    answer = ask(server, request, 429)
    answer.expect_match("retry-after", answer.headers.get("retry-after", ""), r"[1-9]\d*")
    ask(server, replace(request, source="127.0.0.2"), 200)


def ask(server: Server, request: Request, status: int) -> Answer:
    asked = f"{server.name}: {request.method} {request.host}{request.target} from {request.source}"
    if request.headers:
        asked += f" with {request.headers}"
    try:
        address = ("127.0.0.1", server.port)
        with socket.create_connection(address, PATIENCE_SECONDS, (request.source, 0)) as connection:
            connection.sendall(request.encode())
            with HTTPResponse(connection) as response:
                response.begin()
                answer = Answer(asked, response.status, response.headers, response.read())
    except (OSError, HTTPException) as error:
        raise WrongAnswer(f"{asked}: {error!r}") from error
    answer.expect("the status", answer.status, status)
    return answer
