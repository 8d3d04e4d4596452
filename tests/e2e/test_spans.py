"""What spans say of a request, and the trace context that engines are given."""

import json
import re
import time

import pytest

from harness import CHAT, MODEL, chat, hold, reply_with, static_backends, token, worker_urls
from harness.collector import exporting_to
from harness.split import NIXL, SGLANG, over, prefilled

pytest_plugins = ["harness.collector", "harness.split"]

HELLO = chat("hello")
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PARENT = f"00-{TRACE}-{CALLER}-01"
UNSAMPLED = f"00-{TRACE}-{CALLER}-00"


@pytest.fixture
def collector(start_collector):
    return start_collector()


@pytest.fixture
def start_traced(start_router, collector):
    return lambda arguments, **options: start_router(
        arguments, **exporting_to(collector), **options
    )


def context_of(exchange):
    """The trace, parent and flags that an engine was given."""
    header = exchange.headers.get("traceparent")
    return re.fullmatch(r"00-([0-9a-f]{32})-([0-9a-f]{16})-(0[01])", header).groups()


def assert_within(parent, *children):
    for child in children:
        assert (child.trace_id, child.parent_id) == (parent.trace_id, parent.id)
        assert parent.start <= child.start <= child.end <= parent.end


def test_spans_have_vllm_routers_names(start_router, collector, engine):
    usage = {"prompt_tokens": 9, "completion_tokens": 3}
    engine.script = reply_with({"usage": usage | {"prompt_tokens_details": {"cached_tokens": 4}}})
    router = start_router(
        worker_urls(engine),
        enable_trace=True,
        otlp_traces_endpoint=collector.address,
        otel_export_interval="5ms",
        policy="round_robin",
    )
    before = time.time_ns()
    router.served_by(CHAT, HELLO, {"x-request-id": "mine"})
    attempt, request = collector.wait_for_spans(2)

    assert (request.name, request.kind) == (f"POST {CHAT}", "SERVER")
    assert (attempt.name, attempt.kind) == (f"POST {CHAT}", "CLIENT")
    assert request.parent_id == ""
    assert_within(request, attempt)
    assert before < request.end < time.time_ns()
    assert context_of(engine.next_exchange()) == (request.trace_id, attempt.id, "01")

    shared = {
        "http.request.method": "POST",
        "http.route": CHAT,
        "http.response.status_code": 200,
        "kvroute.algorithm": "roundrobin",
        "kvroute.decision": "primary",
        "kvroute.reason": "round_robin",
    }
    assert request.has(shared | {"url.path": CHAT, "request_id": "mine", "vllm.model": MODEL})
    assert request.has({"gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 3})
    assert request.has({"gen_ai.usage.cache_read.input_tokens": 4, "kvroute.outcome": "success"})
    assert request.attributes["latency_ms"] <= (request.end - request.start) / 1e6 + 1
    assert attempt.has(shared | {"url.full": engine.url + CHAT, "vllm.request_phase": "inference"})
    assert attempt.has({"server.address": "127.0.0.1", "server.port": engine.port})
    assert not request.failed and not attempt.failed
    assert request.resource["service.name"] == "vllm-router"
    assert re.fullmatch(r".+-\d+", request.resource["service.instance.id"])


def test_spans_have_production_stacks_names(start_traced, collector, engine):
    router = start_traced(static_backends(engine), routing_logic="roundrobin")
    response = router.post(CHAT, chat("hello", stream=True))
    attempt, request = collector.wait_for_spans(2)

    shared = {
        "http.method": "POST",
        "http.status_code": 200,
        "vllm.request_id": response.headers.get("x-request-id"),
        "vllm.backend_url": engine.url,
    }
    assert (request.name, attempt.name) == (f"router {CHAT}", "process_request")
    assert request.has(shared | {"http.target": CHAT, "vllm.model": MODEL})
    assert request.has({"vllm.routing_logic": "RoundRobinRouter"})
    assert re.fullmatch(rf"http://[\w.:]+{CHAT}", request.attributes["http.url"])
    assert attempt.has(shared | {"http.url": engine.url + CHAT, "vllm.is_streaming": True})
    assert_within(request, attempt)


def test_context_passes_untouched_when_tracing_is_off(start_router, engine, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "meant for another program")
    sent = {"traceparent": PARENT, "tracestate": "a=1, b=2", "baggage": "user=7"}
    start_router(worker_urls(engine)).served_by(CHAT, HELLO, sent)
    assert {name: engine.exchanges[0].headers.get(name) for name in sent} == sent


def test_a_clients_trace_goes_on(start_traced, collector, engine):
    sent = [("TraceParent", PARENT), ("tracestate", "a=1"), ("tracestate", "b=2")]
    router = start_traced(worker_urls(engine), otel_sampling_ratio=0)
    router.served_by(CHAT, HELLO, [*sent, ("baggage", "user=7")])
    attempt, request = collector.wait_for_spans(2)
    exchange = engine.next_exchange()

    assert (request.trace_id, request.parent_id) == (TRACE, CALLER)
    assert request.message.trace_state == "a=1,b=2"
    assert context_of(exchange) == (TRACE, attempt.id, "01")
    assert exchange.headers.get("tracestate") == "a=1,b=2"
    assert exchange.headers.get("baggage") == "user=7"


def test_only_a_valid_parent_is_followed(start_traced, engine):
    router = start_traced(worker_urls(engine))

    def is_followed(*parents):
        headers = [("traceparent", parent) for parent in parents]
        router.served_by(CHAT, HELLO, [*headers, ("tracestate", "a=1")])
        exchange = engine.next_exchange()
        followed = context_of(exchange)[0] == TRACE
        assert exchange.headers.get("tracestate") == ("a=1" if followed else None)
        return followed

    assert is_followed(f"01-{TRACE}-{CALLER}-03-more")
    assert not is_followed(PARENT, PARENT)
    invalid = [
        *("", PARENT.upper(), PARENT[:-1], PARENT + "-more", "ff" + PARENT[2:]),
        *(f"01-{TRACE}-{CALLER}-01x", f"00-{TRACE}-{'0' * 16}-01", f"00-{'0' * 32}-{CALLER}-01"),
    ]
    assert [parent for parent in invalid if is_followed(parent)] == []


def test_a_share_of_requests_is_sampled_and_engines_are_told(start_traced, collector, engine):
    router = start_traced(worker_urls(engine), otel_sampling_ratio=0.25)
    client = router.connect()
    client.post(CHAT, HELLO, {"traceparent": UNSAMPLED})
    for _ in range(200):
        client.post(CHAT, HELLO)
    router.stop()

    declined, *contexts = map(context_of, engine.exchanges)
    sampled = {trace for trace, _, flags in contexts if flags == "01"}
    assert (declined[0], declined[2]) == (TRACE, "00")
    assert 15 < len(sampled) < 95
    assert {span.trace_id for span in collector.spans} == sampled


def test_the_sampler_variables_apply(start_traced, collector, engine, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    router = start_traced(worker_urls(engine))
    low = TRACE[:16] + "1" * 16
    router.served_by(CHAT, HELLO, {"traceparent": PARENT})
    router.served_by(CHAT, HELLO, {"traceparent": f"00-{low}-{CALLER}-00"})
    assert [span.trace_id for span in collector.wait_for_spans(2)] == [low, low]


def test_excluded_paths_and_the_routers_own_have_no_spans(start_traced, collector, engine):
    router = start_traced([*worker_urls(engine), "--otel-excluded-paths", "/tokenize", "/score"])
    router.get("/health")
    router.served_by("/score?a=1", HELLO, {"traceparent": PARENT})
    router.served_by("/v1/files/f-123", HELLO)
    request = collector.wait_for_spans(2)[1]

    assert engine.next_exchange().headers.get("traceparent") == PARENT
    assert (request.name, request.attributes["url.path"]) == ("POST other", "/v1/files/f-123")


def test_each_attempt_has_a_span(start_traced, collector, start_engines):
    engines = start_engines(3)
    scripts = iter([lambda exchange: exchange.drop(), reply_with(status=503), reply_with({})])
    for engine in engines:
        engine.script = lambda exchange: next(scripts)(exchange)
    router = start_traced(worker_urls(*engines), retry_initial_backoff_ms=0)
    served = router.served_by(CHAT, HELLO)
    dropped, refused, answered, request = collector.wait_for_spans(4)

    assert_within(request, dropped, refused, answered)
    assert dropped.failed and dropped.has({"error.type": "connection_lost", "kvroute.attempt": 1})
    assert "closed" in dropped.message.status.message
    assert "http.response.status_code" not in dropped.attributes
    assert refused.failed and refused.has({"http.response.status_code": 503})
    assert answered.has({"kvroute.decision": "retry", "kvroute.attempt": 3})
    assert request.has({"vllm.backend_url": served}) and not request.failed
    parents = {context_of(engine.exchanges[0])[1] for engine in engines}
    assert parents == {dropped.id, refused.id, answered.id}


def test_a_provider_has_spans_but_is_told_nothing(
    start_traced, collector, engine, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    scripts = iter([lambda exchange: exchange.drop(), reply_with({})])
    engine.script = lambda exchange: next(scripts)(exchange)
    provider = {"name": "outside", "type": "openai", "api_base": engine.url, "max_retries": 1}
    path = tmp_path / "providers.yaml"
    path.write_text(json.dumps({"external_providers": [provider | {"models": [{"id": MODEL}]}]}))
    router = start_traced(["--service-discovery", "external-only"], external_providers_config=path)
    router.served_by(CHAT, HELLO, {"traceparent": PARENT})
    dropped, answered, request = collector.wait_for_spans(3)

    assert_within(request, dropped, answered)
    assert dropped.failed and answered.has({"http.status_code": 200, "kvroute.attempt": 2})
    assert request.has({"kvroute.provider": "outside"}) and not request.failed
    assert "kvroute.decision" not in request.attributes
    assert [exchange.headers.get("traceparent") for exchange in engine.exchanges] == [None, None]


@over(NIXL, SGLANG)
def test_each_leg_has_a_span(flow, start_fleet, route, collector):
    fleet = start_fleet(flow)
    route(fleet, **exporting_to(collector)).served_by(CHAT, HELLO)
    spans = collector.wait_for_spans(5)

    for phase, engine in (("prefill", fleet.prefill), ("decode", fleet.decode)):
        [leg] = [span for span in spans if span.name == phase]
        [attempt] = [span for span in spans if span.has({"vllm.request_phase": phase})]
        assert_within(spans[-1], leg)
        assert_within(leg, attempt)
        assert attempt.has({"server.port": engine.port, "http.response.status_code": 200})
        assert context_of(engine.exchanges[0])[1] == attempt.id


def test_a_leg_spans_its_attempts(start_fleet, route, collector):
    fleet = start_fleet(prefills=2)
    scripts = iter([reply_with(status=500), prefilled])
    for engine in fleet.prefills:
        engine.script = lambda exchange: next(scripts)(exchange)
    route(fleet, retry_initial_backoff_ms=0, **exporting_to(collector)).served_by(CHAT, HELLO)
    first, second, _, prefill, decode, _ = collector.wait_for_spans(6)

    assert_within(prefill, first, second)
    assert first.failed and not prefill.failed and prefill.has({"kvroute.attempts": 2})
    assert prefill.end <= decode.start


def test_requests_that_end_badly_say_how(start_traced, collector, start_engine):
    engine = start_engine(script=hold)
    router = start_traced(static_backends(engine))

    router.post(CHAT, chat("hello", model="absent"))
    [unknown] = collector.wait_for_spans(1)
    assert unknown.has({"http.status_code": 404, "kvroute.outcome": "model_not_found"})
    assert not unknown.failed

    client = router.begin(CHAT, chat("hello", stream=True))
    exchange = engine.next_exchange()
    exchange.start_stream()
    exchange.send(token("Hi"))
    client.read_head().next_event()
    exchange.drop()
    attempt, broken = collector.wait_for_spans(3)[1:]
    assert attempt.failed and broken.failed
    assert broken.has({"http.status_code": 200, "error.type": "backend_error"})

    client = router.begin(CHAT, HELLO)
    engine.next_exchange()
    client.close()
    left = collector.wait_for_spans(5)[-1]
    assert left.has({"kvroute.outcome": "client_closed"}) and not left.failed
    assert "http.status_code" not in left.attributes


def test_no_prompt_or_credential_reaches_a_span(start_traced, collector, engine, naming):
    router = start_traced(naming(engine), api_key="SECRET-engine")
    headers = {"Authorization": "Bearer SECRET", "baggage": "a=SECRET", "x-session-id": "SECRET"}
    router.served_by(f"{CHAT}?key=SECRET", chat("SECRET", user="SECRET"), headers)
    router.served_by(CHAT, HELLO)
    router.post(CHAT, '{"SECRET')
    collector.wait_for_spans(5)
    assert not any(b"SECRET" in export.request.SerializeToString() for export in collector.taken)


def test_odd_text_does_not_spoil_a_batch(start_traced, collector, engine):
    router = start_traced(worker_urls(engine))
    router.served_by("/v1/" + "a" * 1500, HELLO, {"x-request-id": "caf\xe9"})
    request = collector.wait_for_spans(2)[1]
    assert request.has({"request_id": "café", "url.path": "/v1/" + "a" * 508})
