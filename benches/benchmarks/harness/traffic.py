"""The requests that are sent, and the answer that the origin gives."""

from dataclasses import dataclass, field

CONNECTIONS = 64
BODY = b"0123456789abcdef" * 64
LARGE_BODY = BODY * 1024

BROWSER_HEADERS = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "Accept-Language": "en-US,en;q=0.5",
    "Accept-Encoding": "gzip, deflate, br",
    "Referer": "https://search.example/results?q=walking+boots",
    "Cookie": "session=4f9c2d7e8a1b4c6d9e0f1a2b3c4d5e6f; theme=dark",
}

TARGETS = (
    "/",
    "/products/walking-boots?colour=brown&size=42",
    "/assets/app.3f9a1c.js",
    "/api/v2/cart/items",
    "/articles/how-to-choose-a-tent",
)


@dataclass(frozen=True)
class Request:
    """A browser's request. `headers` adds to its usual ones, or replaces them."""

    target: str = "/"
    host: str = "www.example.com"
    method: str = "GET"
    headers: dict[str, str] = field(default_factory=dict)
    source: str = "127.0.0.1"

    def encode(self) -> bytes:
        headers = {"Host": self.host} | BROWSER_HEADERS | self.headers
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{self.method} {self.target} HTTP/1.1\r\n{lines}\r\n".encode()
