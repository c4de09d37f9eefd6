"""`PORT CA_FILE` loads a page, uploads and downloads over HTTP/3 on loopback, and prints what it sees."""

import asyncio
import random
import sys

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import QuicEvent


class Client(QuicConnectionProtocol):
    def __init__(self, *args: object, **keywords: object) -> None:
        super().__init__(*args, **keywords)
        self.http = H3Connection(self._quic)
        self.events = asyncio.Queue()

    def quic_event_received(self, event: QuicEvent) -> None:
        for received in self.http.handle_event(event):
            self.events.put_nowait(received)

    async def ask(self, method: str, path: str, body: bytes = b"") -> tuple[str | None, bytes]:
        stream = self._quic.get_next_available_stream_id()
        head = {":method": method, ":scheme": "https", ":authority": "shop.example", ":path": path}
        self.http.send_headers(stream, [(name.encode(), value.encode()) for name, value in head.items()])
        self.http.send_data(stream, body, end_stream=True)
        self.transmit()
        status, answer = None, bytearray()
        while True:
            event = await self.events.get()
            if isinstance(event, HeadersReceived):
                status = dict(event.headers)[b":status"].decode()
            elif isinstance(event, DataReceived):
                answer += event.data
            if event.stream_ended:
                return status, bytes(answer)


async def main(port: str, ca_file: str) -> None:
    settings = QuicConfiguration(alpn_protocols=["h3"], server_name="shop.example")
    settings.load_verify_locations(ca_file)
    async with connect("127.0.0.1", int(port), configuration=settings, create_protocol=Client) as client:
        print("page:", *await client.ask("GET", "/bytes/5"))
        noise = random.Random(1).randbytes(1 << 20)
        print("1 MiB came back:", await client.ask("POST", "/", noise) == ("200", noise))


asyncio.run(main(*sys.argv[1:]))
