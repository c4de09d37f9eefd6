"""The zones of the products scenario, stated once and written out for both Phasegate and the Lua edge."""

import json
from dataclasses import dataclass
from typing import TypeAlias

from .traffic import Request

# (operator, field, value), ("and" | "or", a, b) or ("not", a). The Lua edge reads this form as JSON.
Condition: TypeAlias = (
    tuple[str, str, str | int | list[str]] | tuple[str, "Condition", "Condition"] | tuple[str, "Condition"]
)

PATH = "http.request.uri.path"
QUERY = "http.request.uri.query"
ERROR_CONDITION: Condition = ("ge", "http.response.code", 500)
REMOVED_FROM_REQUEST = "x-internal"
REMOVED_FROM_RESPONSE = "x-powered-by"


@dataclass(frozen=True)
class Block:
    """A firewall rule, with a request that it alone matches."""

    when: Condition
    example: Request
    status: int = 403


@dataclass(frozen=True)
class Redirect:
    """A redirect rule, with a request that it alone matches."""

    when: Condition
    example: Request
    to: str
    status: int = 301


@dataclass(frozen=True)
class Zone:
    """One tenant. Rules that hold its name are its own; the others are the same in every zone."""

    name: str
    limit: int = 100_000_000
    window_seconds: int = 60

    @property
    def host(self) -> str:
        return f"{self.name}.example"

    @property
    def request_headers(self) -> dict[str, str]:
        return {"x-tenant": self.name}

    @property
    def response_headers(self) -> dict[str, str]:
        return {"x-frame-options": "DENY", "x-site": self.name}

    @property
    def error_page(self) -> str:
        return f"<h1>{self.name} is sorry</h1>" + "<p>Request {{request_id}} for {{path}}</p>"

    def firewall(self) -> list[Block]:
        name = self.name
        # The loopback network lets a check come from inside the set.
        networks = ["192.0.2.0/24", "198.51.100.0/25", "203.0.113.64/26", "2001:db8::/32", "127.64.0.0/10"]
        staff_only: Condition = (
            "and",
            ("starts_with", PATH, f"/admin-{name}"),
            ("not", ("in", "ip.src", ["10.0.0.0/8"])),
        )
        return [
            Block(("in", "ip.src", networks), Request(source="127.66.0.1")),
            Block(("in", "http.request.method", ["PROPFIND", "TRACK"]), Request(method="PROPFIND"), 405),
            Block(("contains", PATH, "/.git"), Request("/app/.git/config"), 404),
            Block(("ends_with", PATH, ".php"), Request("/wp-login.php")),
            Block(
                ("contains", "lower(http.user_agent)", "scanbot"),
                Request(headers={"User-Agent": "ScanBot/2.1"}),
            ),
            Block(("matches", QUERY, "(?i)union.{1,8}select|<script"), Request("/?q=UNION+SELECT")),
            Block(staff_only, Request(f"/admin-{name}/users")),
            Block(
                ("contains", "http.referer", f"spam-{name}.example"),
                Request(headers={"Referer": f"https://spam-{name}.example/"}),
            ),
            Block(
                ("contains", "http.cookie", f"banned={name}"),
                Request(headers={"Cookie": f"a=1; banned={name}"}),
            ),
            Block(
                ("matches", PATH, f"^/(backup|export)/{name}-[0-9]+[.](sql|zip)$"),
                Request(f"/export/{name}-7.zip"),
            ),
        ]

    def redirects(self) -> list[Redirect]:
        name = self.name

        def page(path: str, to: str, status: int = 301) -> Redirect:
            return Redirect(("eq", PATH, path), Request(path), to, status)

        def section(prefix: str, to: str, status: int = 301) -> Redirect:
            return Redirect(("starts_with", PATH, prefix), Request(f"{prefix}page"), to, status)

        signing_in: Condition = ("or", ("eq", PATH, "/signin"), ("eq", PATH, "/sign-in"))
        return [
            page("/index.html", "/"),
            page("/feed", "/feed.xml"),
            Redirect(signing_in, Request("/sign-in"), "/login", 302),
            section("/api/v1/", "/api/retired", 308),
            section("/blog/", f"https://blog.{self.host}/"),
            page(f"/about-{name}", "/about"),
            page(f"/{name}-sale", "/offers", 302),
            page(f"/products/{name}-classic", "/products/classic"),
            section(f"/{name}/help/", f"https://help.{self.host}/"),
            section(f"/assets/{name}/", "/assets/retired", 307),
        ]

    def for_phasegate(self) -> str:
        """The zone's file in `zones_dir`."""
        tables = [
            *(
                _table("firewall.rules", when=_expression(rule.when), action="block", status=rule.status)
                for rule in self.firewall()
            ),
            *(
                _table("redirects.rules", when=_expression(rule.when), to=rule.to, status=rule.status)
                for rule in self.redirects()
            ),
            _table("headers.request", set=self.request_headers, remove=[REMOVED_FROM_REQUEST]),
            _table("headers.response", set=self.response_headers, remove=[REMOVED_FROM_RESPONSE]),
            _table("rate_limit.rules", requests=self.limit, per=f"{self.window_seconds}s"),
            _table("custom_errors.rules", when=_expression(ERROR_CONDITION), body=self.error_page),
        ]
        return "\n".join([bare_zone(self.host), *tables])

    def for_lua(self) -> dict[str, object]:
        """The zone's line in zones.jsonl."""
        return {
            "name": self.name,
            "hosts": [self.host],
            "firewall": [{"when": rule.when, "status": rule.status} for rule in self.firewall()],
            "redirects": [
                {"when": rule.when, "to": rule.to, "status": rule.status} for rule in self.redirects()
            ],
            "request_headers": [{"set": self.request_headers, "remove": [REMOVED_FROM_REQUEST]}],
            "response_headers": [{"set": self.response_headers, "remove": [REMOVED_FROM_RESPONSE]}],
            "rate_limit": [{"requests": self.limit, "seconds": self.window_seconds}],
            "custom_errors": [{"when": ERROR_CONDITION, "body": self.error_page}],
        }


def bare_zone(host: str) -> str:
    """A Phasegate zone file without modules."""
    return f'hosts = ["{host}"]\nupstream = "origin"\n'


def _expression(condition: Condition) -> str:
    """Spells a condition in the Rules language."""
    match condition:
        case ("not", tuple() as inner):
            return f"not ({_expression(inner)})"
        case ("and" | "or" as operator, tuple() as left, tuple() as right):
            return f"({_expression(left)}) {operator} ({_expression(right)})"
        case ("in", str(field), list(values)):
            members = values if field == "ip.src" else [json.dumps(value) for value in values]
            return f"{field} in {{{' '.join(members)}}}"
        case ("starts_with" | "ends_with" as function, str(field), value):
            return f"{function}({field}, {json.dumps(value)})"
        case (operator, str(field), value):
            return f"{field} {operator} {json.dumps(value)}"
    raise ValueError(f"{condition!r} is not a condition")


def _table(name: str, **keys: object) -> str:
    # With this separator, flat ASCII JSON is TOML.
    lines = (f"{key} = {json.dumps(value, separators=(', ', ' = '))}\n" for key, value in keys.items())
    return f"[[modules.{name}]]\n{''.join(lines)}"


def loaded(count: int) -> list[Zone]:
    return [Zone(f"site{number:04}") for number in range(count)]


# Takes no load. It differs only in its limit, which a check can reach at any pace.
LIMITED = Zone("limited", limit=3, window_seconds=3600)
