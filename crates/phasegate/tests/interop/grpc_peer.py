"""`serve` is a server that prints its port. `ADDRESS [CA_FILE HOST]` is a client that prints what it sees.

Messages are plain bytes, so there is no schema to compile.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import grpc


def shout(request: bytes, context: grpc.ServicerContext) -> bytes:
    order = dict(context.invocation_metadata()).get("order")
    context.set_trailing_metadata([("receipt", f"trailer for order {order}")])
    return request.upper()


def give_up(request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    yield request
    context.abort(grpc.StatusCode.ABORTED, "gave up")


def serve() -> None:
    methods = {
        "Shout": grpc.unary_unary_rpc_method_handler(shout),
        "Count": grpc.unary_stream_rpc_method_handler(lambda n, _: (b"%d" % i for i in range(int(n)))),
        "Join": grpc.stream_unary_rpc_method_handler(lambda parts, _: b"+".join(parts)),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda lines, _: (line.upper() for line in lines)),
        "Find": grpc.unary_unary_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.NOT_FOUND, "no such café")
        ),
        "GiveUp": grpc.unary_stream_rpc_method_handler(give_up),
    }
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("Test", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port)
    server.wait_for_termination()


def connect(address: str, ca_file: str = "", host: str = "") -> grpc.Channel:
    if not ca_file:
        return grpc.insecure_channel(address)
    trust = grpc.ssl_channel_credentials(Path(ca_file).read_bytes())
    return grpc.secure_channel(address, trust, [("grpc.ssl_target_name_override", host)])


def call_what_succeeds(channel: grpc.Channel) -> None:
    reply, call = channel.unary_unary("/Test/Shout").with_call(b"hello", metadata=[("order", "7")])
    print(f"unary: {reply.decode()}, {dict(call.trailing_metadata())['receipt']}")
    print("2 MiB came back:", channel.unary_unary("/Test/Shout")(b"a" * (2 << 20)) == b"A" * (2 << 20))
    print("server stream:", *(reply.decode() for reply in channel.unary_stream("/Test/Count")(b"3")))
    print("client stream:", channel.stream_unary("/Test/Join")(iter([b"a", b"b", b"c"])).decode())

    # Each message waits for the reply to the last, so a proxy that held back either direction would hang.
    outbox: SimpleQueue[bytes | None] = SimpleQueue()
    replies = channel.stream_stream("/Test/Chat")(iter(outbox.get, None))
    heard = []
    for message in (b"ping", b"pong"):
        outbox.put(message)
        heard.append(next(replies))
    outbox.put(None)
    print("both streams:", b" ".join([*heard, *replies]).decode())


def call_what_fails(channel: grpc.Channel) -> None:
    error = channel.unary_unary("/Test/Find").future(b"").exception()
    print("error:", error.code().name, error.details())
    replies = channel.unary_stream("/Test/GiveUp")(b"first")
    first = next(replies).decode()
    try:
        next(replies)
    except grpc.RpcError as late:
        print("error after a message:", first, late.code().name, late.details())
    print("unknown method:", channel.unary_unary("/Test/Other").future(b"").code().name)


if sys.argv[1] == "serve":
    serve()
else:
    with connect(*sys.argv[1:]) as opened:
        call_what_succeeds(opened)
        call_what_fails(opened)
