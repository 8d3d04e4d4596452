"""What the router says about itself."""

import socket
import subprocess
import time
from contextlib import suppress

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    Client,
    Metrics,
    Part,
    chat,
    event,
    hold,
    multipart,
    reply_with,
    run_kvroute,
    static_backends,
    token,
    worker_urls,
)


@pytest.mark.parametrize(
    ("policy", "decisions"),
    [
        ("least_delay", {"least_delay/primary/load_aware": 2, "least_delay/primary/cache_hit": 3}),
        ("roundrobin", {"roundrobin/primary/round_robin": 5}),
    ],
)
def test_every_dispatch_is_one_decision_forms_included(
    start_engines, start_router, policy, decisions
):
    router = start_router(worker_urls(*start_engines(2)), policy=policy, threads=4)
    form = multipart(Part("file", b"sound", "a.wav"), Part("model", MODEL))
    for request in [(CHAT, chat("hello"))] * 3 + [("/v1/audio/transcriptions", *form)] * 2:
        router.served_by(*request)
    for path in ("/health", "/v1/models", "/nowhere"):
        router.get(path)

    metrics = router.metrics()
    assert metrics.decisions() == decisions
    assert metrics.total("vllm:num_incoming_requests_total", model=MODEL) == 5
    for sample in metrics.select("vllm:routing_decisions_total"):
        assert sample.labels.keys() == {"algorithm", "decision", "reason"}


def test_a_decision_is_counted_before_the_engine_answers(start_engine, start_router, policy):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), policy=policy)
    router.begin(CHAT, chat("hello"))
    engine.next_exchange()
    assert router.metrics().total("vllm:routing_decisions_total", algorithm=policy) == 1


def test_requests_are_counted_by_outcome(engine, router):
    for path in (CHAT, CHAT, "/v1/embeddings"):
        router.served_by(path, chat("hello"))
    engine.script = reply_with(status=400)
    assert router.post(CHAT, chat("hello")).status == 400
    assert router.post("/v1/completions", b"[]").status == 400

    metrics = router.wait_until_idle()
    assert metrics.total("vllm_router_requests_total", route=CHAT) == 2
    assert metrics.total("vllm_router_requests_total", route="/v1/embeddings") == 1
    assert metrics.total("vllm_router_request_errors_total", route=CHAT) == 1
    assert metrics.total("vllm_router_request_errors_total", route="/v1/completions") == 1
    labels = {"server": engine.url, "model": MODEL}
    assert metrics.total("vllm:request_latency_seconds_count", status="success", **labels) == 3
    assert metrics.total("vllm:request_latency_seconds_count", status="error", **labels) == 1
    assert metrics.total("vllm:request_errors_total") == 0


def test_the_fleet_and_its_health_are_exported(start_engines, start_router):
    well, ill = start_engines(2)
    ill.stop()
    metrics = start_router(worker_urls(well, ill)).metrics()
    assert metrics.value("vllm_router_active_workers") == 2
    for engine, health in [(well, 1), (ill, 0)]:
        assert metrics.value("vllm:healthy_pods_total", server=engine.url) == health
        assert metrics.value("vllm_router_worker_health", worker=engine.url) == health


def test_first_token_time_and_latency_are_measured_to_the_right_moments(engine, router):
    def run_for_a_while():
        start = time.monotonic()
        time.sleep(0.1)  # Something to measure.
        return time.monotonic() - start

    engine.script = hold
    start = time.monotonic()
    client = router.begin(CHAT, chat("hello", stream=True))
    exchange = engine.next_exchange()
    exchange.start_stream()
    prefill = run_for_a_while()
    exchange.send(token("one"))
    client.read_head().next_event()
    first_token_seen = time.monotonic() - start
    decode = run_for_a_while()
    exchange.finish(token("two"), DONE)

    metrics = router.wait_until_idle()
    end_seen = time.monotonic() - start
    slack = 0.02  # The router may read its clock once for a whole turn of its loop.
    for name, least, most in [
        ("kvroute_time_to_first_token_seconds", prefill, first_token_seen),
        ("vllm:request_latency_seconds", prefill + decode, end_seen),
    ]:
        assert metrics.total(f"{name}_count", server=engine.url, model=MODEL) == 1
        seconds = metrics.total(f"{name}_sum")
        assert least - slack <= seconds <= most + slack
        for bucket in metrics.select(f"{name}_bucket"):
            bound = bucket.labels["le"]
            assert metrics.total(bucket.name, le=bound) == (seconds <= float(bound)), bucket


def test_clients_cannot_make_series_without_bound(router):
    def series_after(numbers):
        for n in numbers:
            client.post(f"/v1/path-{n}", chat("hello", model=f"model-{n}"))
            client.post(f"/nowhere-{n}", chat("hello"))
        return len(router.wait_until_idle().samples)

    client = router.connect()
    assert series_after(range(300)) == series_after(range(300, 400))


def test_promtool_objects_only_to_inherited_names(start_engines, start_router):
    def script(exchange):
        exchange.start_stream()
        exchange.finish(event({"usage": usage}), DONE)

    model = 'odd "name" with \\ and\nbreak'
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 1,
        "prompt_tokens_details": {"cached_tokens": 4},
    }
    live, dead = start_engines(2, models=[model], script=script)
    router = start_router(worker_urls(live, dead), policy="roundrobin")
    dead.stop()
    for _ in range(2):
        router.served_by(CHAT, chat("hello", model=model, stream=True))
    router.post(CHAT, b"[]")
    metrics = router.wait_until_idle()
    assert metrics.total("vllm:input_tokens_total", model=model) == 18

    check = ["promtool", "check", "metrics"]
    result = subprocess.run(check, input=metrics.text, capture_output=True, text=True)
    findings = (result.stdout + result.stderr).splitlines()
    assert findings, "promtool has always objected to a colon"
    assert [line for line in findings if not line.startswith(("vllm:", "vllm_router_"))] == []
    assert router.get("/metrics").headers.get("content-type").startswith("text/plain")


def test_a_second_listener_serves_the_metrics_and_no_inference(engine, start_router):
    router = start_router(worker_urls(engine), prometheus_host="::1", prometheus_port=0)
    port = int(router.wait_for_output(r"serving metrics on http://\[::1\]:(\d+)\s")[1])
    router.served_by(CHAT, chat("hello"))
    with Client("::1", port) as client:
        assert Metrics(client.request("GET", "/metrics").body.decode()).decisions().total() == 1
        assert Metrics(client.request("GET", "/").body.decode()).decisions().total() == 1
        assert client.request("GET", "/health").body == b"OK"
        assert client.post(CHAT, chat("hello")).status == 404
    assert len(engine.exchanges) == 1


def test_the_default_metrics_port_is_given_up_if_taken(engine, start_router, cleanup):
    with suppress(OSError):  # Then it is taken already.
        cleanup.enter_context(socket.create_server(("127.0.0.1", 29000)))
    router = start_router(worker_urls(engine), prometheus_port=None)
    assert "port 29000: Address already in use; /metrics is only on the main" in router.output
    assert router.metrics().value("vllm_router_active_workers") == 1

    router = start_router(static_backends(engine), prometheus_port=None)
    assert "29000" not in router.output.replace(engine.url, "").split("listening on")[0]


def test_a_metrics_port_that_was_asked_for_must_be_free(engine):
    result = run_kvroute(*worker_urls(engine), "--port", 0, "--prometheus-port", engine.port)
    assert result.returncode != 0
    assert f"port {engine.port}: Address already in use" in result.stderr
