"""Measure `flamingo compare` on loopback: its time at a high concurrency, and its memory on a long log.

Both sides are one NGINX worker that gives each answer a new id and cookie, so noise is learnt from every
request. A comparison is three requests. Hurl, if installed, sends as many and checks only their status.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import command, servers
from benchmarks.harness.errors import CannotRun, WrongAnswer
from benchmarks.harness.process import eventually, free_port, listens, program, run_measured

NGINX = """daemon off; pid nginx.pid; worker_rlimit_nofile %(files)d;
events { worker_connections %(files)d; }
http {
    include %(edge)s/temp-paths.conf;
    access_log off; keepalive_requests 1000000000; default_type application/json;
    server {
        listen 127.0.0.1:%(port)d backlog=8192;
        listen 127.0.0.2:%(port)d backlog=8192;
        add_header X-Request-Id $request_id;
        add_header Set-Cookie "sid=$request_id; Path=/";
        return 200 '{"id": "$request_id", "path": "$uri", "items": [1, 2, 3]}';
    }
}
"""
LINE = '192.0.2.1 - - [01/Jan/2026:00:00:00 +0000] "GET /item/%d HTTP/1.1" 200 5 "-" "bench"\n'


def compare(binary: Path, folder: Path, url: str, count: int, concurrency: int) -> None:
    log, report = folder / "access.log", folder / "report.json"
    with log.open("w") as file:
        file.writelines(LINE % number for number in range(count))
    new = url.replace("127.0.0.1", "127.0.0.2")
    options = ["--legacy", url, "--new", new, "--concurrency", str(concurrency), "--json", str(report)]
    cells = run_measured([str(binary), "compare", str(log), *options], folder, subprocess.DEVNULL)
    if json.loads(report.read_text())["passed"] != count:
        raise WrongAnswer("not every line was compared")
    print(f"| Flamingo, {count:,} comparisons | {concurrency:,} | {cells} |", flush=True)


def hurl(folder: Path, url: str, count: int, concurrency: int) -> None:
    if not shutil.which("hurl"):
        print("Hurl is not installed, so it has no row", file=sys.stderr)
        return
    file = folder / "three.hurl"
    file.write_text(f"GET {url}/item\nHTTP 200\n" * 3)
    options = ["--parallel", f"--jobs={concurrency}", f"--repeat={count}"]
    cells = run_measured(["hurl", *options, str(file)], folder, subprocess.DEVNULL)
    print(f"| Hurl, {count:,} files of three requests | {concurrency:,} | {cells} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/compare", description=__doc__)
    parser.add_argument("--binary", type=Path, metavar="PATH", help="measure this flamingo and build none")
    parser.add_argument("--comparisons", type=int, default=10_000)
    parser.add_argument("--concurrency", type=int, default=2_000)
    parser.add_argument("--lines", type=int, default=1_000_000, help="of the long log; a tenth is run too")
    args = parser.parse_args()
    binary = (args.binary or command.build("flamingo", "--release", "-p", "phasegate-flamingo")).resolve()
    port = free_port()
    files = min(args.concurrency * 4 + 1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])

    with tempfile.TemporaryDirectory() as name:
        folder, url = Path(name), f"http://127.0.0.1:{port}"
        (folder / "nginx.conf").write_text(NGINX % {"port": port, "files": files, "edge": servers.LUA_EDGE})
        with subprocess.Popen([program("nginx"), "-p", name, "-c", "nginx.conf", "-e", "stderr"]) as server:
            try:
                if not eventually(lambda: listens(port)):
                    raise CannotRun("NGINX did not start")
                print("| Run | Concurrency | Seconds | Peak memory, MiB |\n|---|---|---|---|")
                compare(binary, folder, url, args.comparisons, args.concurrency)
                hurl(folder, url, args.comparisons, args.concurrency)
                for lines in (args.lines // 10, args.lines):
                    compare(binary, folder, url, lines, 64)
            finally:
                server.terminate()
    return 0
