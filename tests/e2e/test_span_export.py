"""Spans reach a collector by either protocol, and a bad collector costs no request."""

import time

import pytest

from harness import CHAT, chat, hold, reserve_port, run_kvroute, wait_until, worker_urls
from harness.collector import PAUSE_SECS, GrpcCollector, HttpCollector, exporting_to
from harness.tls import Authority

pytest_plugins = ["harness.collector"]

HELLO = chat("hello")
SPANS = "kvroute_spans_total"
NOT_ON_TIME = {"otel_export_interval": 600}


@pytest.fixture(params=[GrpcCollector, HttpCollector], ids=["grpc", "http"])
def kind(request):
    return request.param


@pytest.fixture
def collector(start_collector, kind):
    return start_collector(kind)


@pytest.fixture
def start_traced(start_router, engine):
    return lambda collector, **options: start_router(
        worker_urls(engine), **exporting_to(collector) | options
    )


def send(router, count, path=CHAT):
    client = router.connect()
    assert [client.post(path, HELLO).status for _ in range(count)] == [200] * count
    client.close()


def test_variables_say_where_and_how(start_router, engine, collector, monkeypatch):
    variables = {
        "EXPORTER_OTLP_ENDPOINT": f"http://{collector.address}/",
        "EXPORTER_OTLP_PROTOCOL": "outranked",
        "EXPORTER_OTLP_TRACES_PROTOCOL": collector.protocol,
        "EXPORTER_OTLP_HEADERS": "Authorization=Basic%20YTpi==, X-Scope = a%2Cb,",
        "SERVICE_NAME": "front",
        "RESOURCE_ATTRIBUTES": "service.name=outranked,service.version=7,team=a%20b",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    router = start_router(worker_urls(engine), enable_trace=True, otel_export_interval="5ms")
    for count in (2, 4):
        send(router, 1)
        router.wait_for_metric(SPANS, count, outcome="exported")

    export, resource = collector.taken[0], collector.spans[0].resource
    assert export.headers.get("authorization") == "Basic YTpi=="
    assert export.headers.get("x-scope") == "a,b"
    assert {"service.name": "front", "service.version": "7"}.items() < resource.items()
    assert resource["team"] == "a b"
    assert len({export.connection for export in collector.taken}) == 1
    assert "YTpi" not in router.output


@pytest.mark.parametrize(
    "variable, given, asked",
    [
        ("ENDPOINT", "/otlp/", "/otlp/v1/traces"),
        ("ENDPOINT", "/v1/traces", "/v1/traces"),
        ("TRACES_ENDPOINT", "/spans", "/spans"),
    ],
)
def test_the_path_over_http(
    start_router, start_collector, engine, monkeypatch, variable, given, asked
):
    collector = start_collector(HttpCollector)
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{variable}", f"http://{collector.address}{given}")
    router = start_router(worker_urls(engine), enable_trace=True, otel_protocol="http/protobuf")
    send(router, 1)
    router.stop()
    assert {export.path for export in collector.taken} == {asked}


def test_tls_has_its_own_trust_and_identity(start_traced, start_collector, kind, tmp_path):
    authority = Authority(tmp_path, "authority")
    collector = start_collector(kind, authority.issue("collector"), authority)
    pair = authority.issue("router")
    options = {"otel_secure": True, "otel_tls_cert": pair.certificate, "otel_tls_key": pair.key}

    doubter = start_traced(collector, engine_tls_ca=authority.certificate, **options)
    send(doubter, 1)
    doubter.wait_for_output(r"not from a trusted authority \(--otel-tls-ca\)")
    assert collector.exports == []

    send(start_traced(collector, otel_tls_ca=authority.certificate, **options), 1)
    collector.wait_for_spans(2)


def test_full_batches_leave_at_once_and_the_rest_at_shutdown(start_traced, collector):
    router = start_traced(collector, **NOT_ON_TIME)
    send(router, 200, "/v1/" + "a" * 500)
    wait_until(lambda: collector.taken, "a full batch")
    assert len(collector.spans) < 400
    router.stop()
    assert len({span.id for span in collector.spans}) == 400


def test_a_request_cut_off_by_shutdown_is_exported(start_traced, collector, engine):
    engine.script = hold
    router = start_traced(collector, shutdown_timeout="1ms", **NOT_ON_TIME)
    router.begin(CHAT, HELLO)
    engine.next_exchange()
    assert router.terminate() == 0
    assert [span.kind for span in collector.spans] == ["CLIENT", "SERVER"]


def test_a_batch_waits_for_a_collector_that_is_away(start_traced, collector):
    router = start_traced(collector, otel_export_interval="250ms")
    send(router, 1)
    router.wait_for_metric(SPANS, 2, outcome="exported")

    collector.stop()
    send(router, 1)
    router.wait_for_output("cannot export spans")
    collector.start()
    router.wait_for_output("exporting spans to .* again")
    router.wait_for_metric(SPANS, 4, outcome="exported")
    collector.wait_for_spans(4)


def test_what_a_collector_does_not_take_is_counted(start_traced, collector):
    router = start_traced(collector, otel_export_interval="1ms")

    def tries_for_one_span(mood, outcome, total):
        collector.mood, collector.exports = mood, []
        assert router.post(CHAT, "{").status == 400
        router.wait_for_metric(SPANS, total, outcome=outcome)
        return len(collector.exports)

    assert tries_for_one_span("picky", "rejected", 1) == 1
    assert tries_for_one_span("denied", "rejected", 2) == 1
    assert tries_for_one_span("busy", "failed", 1) == 6
    assert router.metrics().total("kvroute_span_exports_total", outcome="failure") == 7
    router.wait_for_output("it rejects some: too old")
    assert router.output.count("cannot export") == 1


def test_a_collector_gets_the_pause_that_it_asks_for(start_traced, collector):
    collector.mood = "throttled"
    router = start_traced(collector)
    started = time.monotonic()
    assert router.post(CHAT, "{").status == 400
    wait_until(lambda: collector.exports, "an export")
    collector.mood = "fine"
    collector.wait_for_spans(1)
    assert time.monotonic() - started > 0.9 * PAUSE_SECS


def test_a_silent_collector_holds_up_neither_requests_nor_the_exit(start_traced, collector):
    collector.mood = "silent"
    router = start_traced(collector, otel_export_timeout=600, otel_buffer_memory="16K")
    send(router, 60)
    assert 40 < router.metrics().total(SPANS, outcome="overflowed") < 120
    router.stop()
    assert "spans that the collector has not taken" in router.output


def test_an_export_has_a_time_limit(start_traced, collector):
    collector.mood = "silent"
    router = start_traced(collector, otel_export_timeout="20ms")
    router.post(CHAT, "{")
    router.wait_for_metric(SPANS, 1, outcome="failed")


def test_the_wrong_protocol_is_reported(start_traced, start_collector):
    router = start_traced(start_collector(GrpcCollector), otel_protocol="http/protobuf")
    send(router, 1)
    router.wait_for_output("cannot export spans to .* over HTTP")

    with reserve_port() as listener:
        listener.listen()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        router = start_traced(start_collector(GrpcCollector), otel_endpoint=address)
        send(router, 1)
        with listener.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            router.wait_for_output("over gRPC: it does not speak HTTP/2")


def test_tracing_can_be_disabled(start_traced, start_collector, engine, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "True")
    send(start_traced(start_collector()), 1)
    assert engine.next_exchange().headers.get("traceparent") is None


@pytest.mark.parametrize(
    "name, value, complaint",
    [
        ("--otel-endpoint", "ftp://{}", "--otel-endpoint: 'ftp://"),
        ("--otel-endpoint", "http://me:SECRET@{}", "may not hold credentials"),
        ("--otel-endpoint", "http://{}/?key=SECRET", "may not hold a query"),
        ("--otel-endpoint", "{}/v1/traces", "--otel-protocol http/protobuf"),
        ("--otel-headers", "a=b,Bearer SECRET", "--otel-headers: item 2 is not NAME=VALUE"),
        ("--otel-headers", "a=SECRET%0D%0Ab: c", "holds a control character"),
        ("--otel-headers", "Host=SECRET", "the protocol sets"),
        ("--otel-tls-ca", "/absent", "need --otel-secure"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "OTEL_EXPORTER_OTLP_PROTOCOL cannot be"),
        ("OTEL_TRACES_SAMPLER", "xray", "OTEL_TRACES_SAMPLER cannot be 'xray'"),
        ("OTEL_RESOURCE_ATTRIBUTES", "a=b,c", "OTEL_RESOURCE_ATTRIBUTES must be"),
    ],
)
def test_bad_settings_are_refused(name, value, complaint, monkeypatch):
    with reserve_port() as closed:
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        flags = {"--worker-urls": f"http://{address}", "--port": 0, "--otel-endpoint": address}
        if name.startswith("--"):
            flags[name] = value.format(address)
        else:
            monkeypatch.setenv(name, value)
        result = run_kvroute(*(word for pair in flags.items() for word in pair))
    assert result.returncode == 1
    assert complaint in result.stderr
    assert "SECRET" not in result.stderr
