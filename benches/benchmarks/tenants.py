"""How soon one more tenant is live beside many, each with its own origin and certificate."""

import argparse
import base64
import datetime
import json
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.fleet import servers
from benchmarks.harness import command
from benchmarks.harness.errors import CannotRun, WrongAnswer
from benchmarks.harness.process import eventually, free_port

NEWCOMERS = 10
START_SECONDS = 300
ETCD_WRITES_AT_ONCE = 128


class Tenant:
    """A host, a zone for it, and a client that trusts only its certificate."""

    def __init__(self, number: int, origin_port: int) -> None:
        self.name = f"t{number}"
        self.host = f"{self.name}.example"
        self.certificate, key = self_signed(self.host)
        self.zone = (
            f"hosts = ['{self.host}']\nupstream = 'own'\n"
            f"upstreams.own.servers = ['http://127.0.0.1:{origin_port}']\n"
            f"certificates = [{{ cert = {json.dumps(self.certificate)}, key = {json.dumps(key)} }}]\n"
        )

    def client(self) -> ssl.SSLContext:
        client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        client.load_verify_locations(cadata=self.certificate)
        return client


def self_signed(host: str) -> tuple[str, str]:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)])
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem).decode(), private.decode()


def visit(
    port: int, host: str, client: ssl.SSLContext, session: ssl.SSLSession | None = None
) -> ssl.SSLSession | None:
    """The session, if the origin's answer came. A given session must resume."""
    with (
        nullcontext() if session else suppress(ssl.SSLError),
        socket.create_connection(("127.0.0.1", port)) as plain,
        client.wrap_socket(plain, server_hostname=host, session=session) as secure,
    ):
        secure.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secure.sendall(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        is_served = secure.recv(4096).startswith(b"HTTP/1.1 200")
        if session and not (is_served and secure.session_reused):
            raise WrongAnswer(f"the TLS session of {host} did not resume")
        return secure.session if is_served else None
    return None


def put(etcd_port: int, tenants: Sequence[Tenant]) -> None:
    def encoded(text: str) -> str:
        return base64.b64encode(text.encode()).decode()

    for start in range(0, len(tenants), ETCD_WRITES_AT_ONCE):
        puts = [
            {"request_put": {"key": encoded(f"/phasegate/zones/{it.name}"), "value": encoded(it.zone)}}
            for it in tenants[start : start + ETCD_WRITES_AT_ONCE]
        ]
        status, body = servers.ask(etcd_port, "/v3/kv/txn", body=json.dumps({"success": puts}))
        if status != 200:
            raise CannotRun(f"etcd refused the zones: {body!r}")


def time_until_live(port: int, tenant: Tenant, add: Callable[[Tenant], None]) -> float:
    """In milliseconds, from the write to the origin's answer under the tenant's certificate."""
    client, started = tenant.client(), time.perf_counter()
    add(tenant)
    servers.wait_until(f"{tenant.host} is live", lambda: bool(visit(port, tenant.host, client)), WrongAnswer)
    return (time.perf_counter() - started) * 1000


def trial(binary: Path, folder: Path, count: int, *, in_etcd: bool) -> str:
    with ExitStack() as running:
        origin, port = running.enter_context(servers.origin(folder)), free_port()
        tenants = [Tenant(number, origin.port) for number in range(count + NEWCOMERS)]
        proxy = servers.Process(folder / "proxy", port, [str(binary), "run", "-c", "phasegate.toml"])
        config = f"[[listeners]]\naddress = '127.0.0.1:{port}'\ntls = true\n"
        config += "[tenants]\nnetworks = ['127.0.0.1']\n"

        def write(tenant: Tenant) -> None:
            (folder / f"proxy/zones/{tenant.name}.toml").write_text(tenant.zone)

        def add(tenant: Tenant) -> None:
            if in_etcd:
                put(etcd.port, [tenant])
            else:
                write(tenant)
                reload = [str(binary), "reload", "-c", "phasegate.toml", "--zone", tenant.name]
                subprocess.run(reload, cwd=folder / "proxy", check=True, capture_output=True)

        if in_etcd:
            etcd = running.enter_context(servers.etcd(folder))
            servers.wait_until("etcd is up", lambda: b"true" in servers.ask(etcd.port, "/health")[1])
            put(etcd.port, tenants[:count])
            config += f"[etcd]\nendpoints = ['http://127.0.0.1:{etcd.port}']\n"
        else:
            (folder / "proxy/zones").mkdir()
            for tenant in tenants[:count]:
                write(tenant)
            config += "[server]\nzones_dir = 'zones'\n"
        (folder / "proxy/phasegate.toml").write_text(config)

        started, last = time.perf_counter(), tenants[count - 1]
        running.enter_context(proxy)
        client = last.client()
        if not eventually(lambda: bool(visit(port, last.host, client)), START_SECONDS):
            raise CannotRun("the proxy did not start")
        start, session = time.perf_counter() - started, visit(port, last.host, client)
        times = [time_until_live(port, tenant, add) for tenant in tenants[count:]]
        visit(port, last.host, client, session)
        source = "etcd" if in_etcd else "Files"
        return f"| {source} | {count:,} | {start:.1f} s | {command.spread(times, 0)} ms |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="instead of a release build of this checkout")
    parser.add_argument("--quick", action="store_true", help="with 100 tenants, to see that it runs")
    options = parser.parse_args()
    binary = command.phasegate(options.binary)
    print("| Tenants in | How many | Start | One more is live |\n|---|---|---|---|")
    for in_etcd in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            print(trial(binary, Path(folder), 100 if options.quick else 10_000, in_etcd=in_etcd))
    return 0
