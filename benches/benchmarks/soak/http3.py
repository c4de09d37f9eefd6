"""Flamingo is the soak's HTTP/3 client."""

import asyncio
import json
from collections.abc import Sequence

from .order import Order
from .proxy import Soaked

# Flamingo checks the certificate for each of these names.
ZONES = ("plain", "cached", "compressed")


async def play(proxy: Soaked, orders: Sequence[Order]) -> str | None:
    """Returns what was wrong with the answers."""
    suite = proxy.place.folder / "suite.toml"
    suite.write_text("".join(_test(number, order) for number, order in enumerate(orders)))
    options = [
        "--protocol=http3",
        f"--target=https://127.0.0.1:{proxy.tls_port}",
        f"--ca={proxy.place.folder}/site.pem",
    ]
    flamingo = await asyncio.create_subprocess_exec(
        proxy.flamingo,
        "run",
        suite,
        *options,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await flamingo.communicate()
    return output.decode(errors="replace")[:500] if flamingo.returncode else None


def _test(number: int, order: Order) -> str:
    upload, download = (json.dumps(body.decode()) for body in (order.upload(), order.download()))
    request = f'method = "{order.method}", url = "https://{order.zone}{order.path}"'
    body = f", body = {upload}" if order.up else ""
    return (
        f'[[tests]]\nname = "{number}"\nrequest = {{ {request}{body} }}\n'
        f"expect = {{ status = 200, body = {download} }}\n"
    )
