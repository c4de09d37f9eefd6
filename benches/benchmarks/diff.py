"""Measure `phasegate diff`: its time and peak memory on a long access log, and on a tenth of it.

Both configs use six modules. Every line has its own URL, and nearly every line its own client, so the
rate limit's counters fill up. The new config blocks a few requests and adds a header to all the others.
One line in a thousand is unreadable. It fails unless the report has exactly those counts.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.harness import command
from benchmarks.harness.errors import WrongAnswer
from benchmarks.harness.process import run_measured

OLD = """[[listeners]]
address = "127.0.0.1:8080"
[upstreams.app]
servers = ["http://127.0.0.1:3000"]
[upstreams.api]
servers = ["http://127.0.0.1:3001"]
[zones.shop]
hosts = ["shop.example"]
upstream = "app"
[zones.shop.modules]
rate_limit.rules = [{ requests = 100, per = "1h" }]
redirects.rules = [{ when = 'http.request.uri.path eq "/old"', to = "/new" }]
routes.rules = [{ when = 'starts_with(http.request.uri.path, "/api/")', upstream = "api" }]
custom_errors.rules = [{ when = "http.response.code ge 500", body = "Sorry. {{request_id}}" }]
[[zones.shop.modules.headers.request]]
set = { x-client = "{{ip}}" }
[[zones.shop.modules.firewall.rules]]
when = 'http.user_agent matches "(?i)sqlmap|nikto" or ip.src in {203.0.113.0/24}'
action = "block"
"""
ADDED = """[[zones.shop.modules.firewall.rules]]
when = 'starts_with(http.request.uri.path, "/export/")'
action = "block"
[[zones.shop.modules.headers.response]]
set = { x-frame-options = "DENY" }
"""
AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
START = 1_767_225_600


def line(number: int, form: str) -> str:
    if number % 1000 == 999:
        return "this line was cut\n"
    folder = "export" if number % 250 == 0 else "api" if number % 3 == 0 else "item"
    target, status = f"/{folder}/{number}?page=2", 503 if number % 100 == 1 else 200
    client = f"10.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"
    when = time.gmtime(START + number // 1000)
    if form == "combined":
        stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", when)
        return f'{client} - - [{stamp}] "GET {target} HTTP/1.1" {status} 512 "-" "{AGENT}"\n'
    return (
        f'{{"time":"{time.strftime("%Y-%m-%dT%H:%M:%S.000Z", when)}","request_id":"{number:032x}",'
        f'"client_ip":"{client}","zone":"shop","scheme":"https","host":"shop.example","method":"GET",'
        f'"target":"{target}","protocol":"HTTP/2","status":{status},"served_by":"self",'
        '"responder":"upstream","server":"127.0.0.1:3000","bytes_received":0,"bytes_sent":512,'
        f'"duration_ms":1.5,"referer":null,"user_agent":"{AGENT}"}}\n'
    )


def measure(binary: Path, folder: Path, form: str, lines: int) -> None:
    with (folder / "access.log").open("w") as log:
        log.writelines(line(number, form) for number in range(lines))
    diff = [str(binary), "diff", "old.toml", "new.toml", "--traffic", "access.log", "--json"]
    with (folder / "report").open("w") as output:
        cells = run_measured(diff, folder, output.fileno(), exit_code=1)

    report = json.loads((folder / "report").read_text())
    unreadable, blocked = lines // 1000, len(range(0, lines, 250))
    found = [cause["requests"] for cause in report["causes"]], [it["lines"] for it in report["skipped"]]
    if found != ([lines - unreadable - blocked, blocked], [unreadable]):
        raise WrongAnswer(f"the report has the wrong counts: {found}")
    print(f"| {form} | {lines:,} | {cells} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/diff", description=__doc__)
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this binary and build none")
    parser.add_argument("--lines", type=int, default=1_000_000, help="of the long log; at least 10,000")
    args = parser.parse_args()
    if args.lines < 10_000:
        parser.error("--lines must be at least 10,000")
    binary = command.phasegate(args.binary)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "old.toml").write_text(OLD)
        (folder / "new.toml").write_text(OLD + ADDED)
        print("| Log | Lines | Seconds | Peak memory, MiB |\n|---|---|---|---|")
        for form in ("combined", "JSON"):
            for lines in (args.lines // 10, args.lines):
                measure(binary, folder, form, lines)
    return 0
