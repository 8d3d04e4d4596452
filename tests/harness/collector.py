"""OTLP collectors, which read what they are sent with the official message classes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
import pytest
from google.protobuf.any_pb2 import Any
from google.protobuf.duration_pb2 import Duration
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1 import trace_pb2

from .engine import Engine
from .process import reserve_port
from .tls import server_context
from .waiting import wait_until

GRPC_STATUSES = {"busy": grpc.StatusCode.UNAVAILABLE, "denied": grpc.StatusCode.UNAUTHENTICATED}
HTTP_STATUSES = {"busy": 503, "denied": 401, "throttled": 429}
PAUSE_SECS = 1


def _retry_details():
    """A google.rpc.Status with a RetryInfo, whose classes grpcio does not ship."""

    def field(number, value):
        return bytes([number << 3 | 2, len(value)]) + value

    info = field(1, Duration(seconds=PAUSE_SECS).SerializeToString())
    detail = Any(type_url="type.googleapis.com/google.rpc.RetryInfo", value=info)
    return b"\x08\x08" + field(2, b"throttled") + field(3, detail.SerializeToString())


def _attributes(pairs):
    values = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}
    assert len(values) == len(pairs), f"a key is repeated: {pairs}"
    return values


class Span:
    def __init__(self, message, resource):
        self.message = message
        self.name = message.name
        self.kind = trace_pb2.Span.SpanKind.Name(message.kind).removeprefix("SPAN_KIND_")
        self.trace_id, self.id = message.trace_id.hex(), message.span_id.hex()
        self.parent_id = message.parent_span_id.hex()
        self.start, self.end = message.start_time_unix_nano, message.end_time_unix_nano
        self.failed = message.status.code == trace_pb2.Status.STATUS_CODE_ERROR
        self.attributes = _attributes(message.attributes)
        self.resource = _attributes(resource.attributes)

    def __repr__(self):
        return f"<Span {self.name} {self.attributes}>"

    def has(self, attributes):
        return attributes.items() <= self.attributes.items()


class Export(NamedTuple):
    request: trace_service_pb2.ExportTraceServiceRequest
    headers: dict
    connection: object
    path: str | None = None


class Collector:
    """`mood` is how it answers: "fine", "busy", "denied", "picky" (about one span), "silent" or
    "throttled", in which it asks for a pause of `PAUSE_SECS`.
    """

    def __init__(self):
        self.mood = "fine"
        self.exports = []
        self.taken = []
        self._closing = threading.Event()

    @property
    def spans(self):
        return [
            Span(span, group.resource)
            for export in list(self.taken)
            for group in export.request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def wait_for_spans(self, count):
        wait_until(lambda: len(self.spans) >= count, lambda: f"{count} spans: {self.spans}")
        spans = self.spans
        assert len(spans) == count, spans
        return spans

    def _receive(self, export):
        mood = self.mood
        self.exports.append(export)
        response = trace_service_pb2.ExportTraceServiceResponse()
        if mood == "silent":
            self._closing.wait()
        elif mood == "picky":
            response.partial_success.rejected_spans = 1
            response.partial_success.error_message = "too old"
        elif mood == "fine":
            self.taken.append(export)
        return mood, response


class GrpcCollector(Collector, trace_service_pb2_grpc.TraceServiceServicer):
    protocol = "grpc"

    def __init__(self, pair=None, clients_of=None):
        super().__init__()
        # Held until `close`, so that no other program gets the port while this is stopped.
        self._reservation = reserve_port()
        self.address = f"127.0.0.1:{self._reservation.getsockname()[1]}"
        self._credentials = pair and grpc.ssl_server_credentials(
            [(pair.key.read_bytes(), pair.certificate.read_bytes())],
            clients_of and clients_of.certificate.read_bytes(),
            require_client_auth=bool(clients_of),
        )
        self.start()

    def Export(self, request, context):
        headers = dict(context.invocation_metadata())
        mood, response = self._receive(Export(request, headers, context.peer()))
        if mood == "throttled":
            context.set_trailing_metadata([("grpc-status-details-bin", _retry_details())])
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, mood)
        if mood in GRPC_STATUSES:
            context.abort(GRPC_STATUSES[mood], mood)
        return response

    def start(self):
        self._server = grpc.server(ThreadPoolExecutor(8))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._server)
        if self._credentials:
            self._server.add_secure_port(self.address, self._credentials)
        else:
            self._server.add_insecure_port(self.address)
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def close(self):
        self._closing.set()
        self.stop()
        self._reservation.close()


class HttpCollector(Collector):
    protocol = "http/protobuf"

    def __init__(self, pair=None, clients_of=None):
        super().__init__()
        self._server = Engine(script=self._serve, tls=pair and server_context(pair, clients_of))
        self.address = f"127.0.0.1:{self._server.port}"
        self.start, self.stop = self._server.start, self._server.stop

    def _serve(self, exchange):
        assert exchange.method == "POST"
        assert exchange.headers.get("content-type") == "application/x-protobuf"
        request = trace_service_pb2.ExportTraceServiceRequest.FromString(exchange.body)
        export = Export(request, exchange.headers, exchange.link, exchange.target)
        mood, response = self._receive(export)
        exchange.reply(
            response.SerializeToString(),
            HTTP_STATUSES.get(mood, 200),
            {"Retry-After": PAUSE_SECS} if mood == "throttled" else {},
            content_type="application/x-protobuf",
        )

    def close(self):
        self._closing.set()
        self._server.close()


@pytest.fixture
def start_collector(cleanup):
    def start(kind=GrpcCollector, *arguments):
        collector = kind(*arguments)
        cleanup.callback(collector.close)
        return collector

    return start


def exporting_to(collector):
    """Options for a router that sends its spans there, promptly."""
    return {
        "otel_endpoint": collector.address,
        "otel_protocol": collector.protocol,
        "otel_export_interval": "5ms",
    }
