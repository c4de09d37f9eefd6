"""An OTLP/HTTP receiver on OpenTelemetry's own protobuf classes.

It prints its port, and then a line of JSON for each span. At /partial it says that it rejected one.
Given a file with a certificate and its key, it speaks TLS.
"""

import json
import ssl
import sys
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def attributes(pairs: Iterable[KeyValue]) -> dict[str, object]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value") or "") for pair in pairs}


def describe(span: Span) -> dict[str, object]:
    return {
        "name": span.name,
        "kind": Span.SpanKind.Name(span.kind),
        "trace": span.trace_id.hex(),
        "id": span.span_id.hex(),
        "parent": span.parent_span_id.hex(),
        "state": span.trace_state,
        "start": span.start_time_unix_nano,
        "end": span.end_time_unix_nano,
        "failed": span.status.code == Status.STATUS_CODE_ERROR,
        **attributes(span.attributes),
    }


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        assert self.headers["Content-Type"] == "application/x-protobuf"
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        size = request.ByteSize()
        request.DiscardUnknownFields()
        assert request.ByteSize() == size, "the request has a field that OTLP does not"

        for resource in request.resource_spans:
            common = {"posted_to": self.path, "key": self.headers["X-Key"]} | attributes(
                resource.resource.attributes
            )
            for scope in resource.scope_spans:
                for span in scope.spans:
                    print(json.dumps(common | describe(span)), flush=True)

        response = ExportTraceServiceResponse()
        if self.path == "/partial":
            response.partial_success.rejected_spans = 1
            response.partial_success.error_message = "too old " * 40
        self.send_response_only(200)
        self.send_header("Content-Length", str(response.ByteSize()))
        self.end_headers()
        self.wfile.write(response.SerializeToString())


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", 0), Receiver)
    for identity in sys.argv[1:]:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(identity)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()
