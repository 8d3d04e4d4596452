"""Engines that refuse, hang or fall ill, and the probes that notice."""

import pytest

from harness import (
    CHAT,
    NO_MORE_PROBES,
    assert_error,
    chat,
    hold,
    reply_with,
    static_backends,
    token,
    wait_until,
    worker_urls,
)

EAGER_PROBES = {"health_check_interval_secs": 0.02}


def wait_for_health(router, engine, healthy):
    router.wait_for_metric("vllm_router_worker_health", healthy, worker=engine.url)


@pytest.mark.parametrize("failure", ["stop", "stall"])
@pytest.mark.parametrize("policy", ["least_delay", "roundrobin"])
def test_a_connection_that_cannot_be_made_is_tried_elsewhere(
    start_engines, start_router, policy, failure
):
    *dead, alive = engines = start_engines(3)
    router = start_router(
        worker_urls(*engines), policy=policy, connect_timeout=0.25, **NO_MORE_PROBES
    )
    for engine in dead:
        getattr(engine, failure)()
    for n in range(2):
        assert router.served_by(CHAT, chat(f"question {n}")) == alive.url
        assert alive.next_exchange().json() == chat(f"question {n}")

    metrics = router.wait_until_idle()
    failures = sum(metrics.total("vllm:request_errors_total", server=e.url) for e in dead)
    assert metrics.decisions()[f"{policy}/retry/backend_error"] == failures > 0
    assert metrics.decisions().total() == 2 + failures
    assert metrics.total("vllm:num_incoming_requests_total") == 2


def test_a_warm_engine_that_has_stopped_is_passed_over(start_engines, start_router):
    engines = {engine.url: engine for engine in start_engines(2)}
    router = start_router(worker_urls(*engines.values()), **NO_MORE_PROBES)
    engines.pop(router.served_by(CHAT, chat("hello"))).stop()
    assert router.served_by(CHAT, chat("hello")) in engines


def test_each_engine_is_tried_once_before_a_502(start_engines, start_router, policy):
    engines = start_engines(3)
    router = start_router(worker_urls(*engines), policy=policy, **NO_MORE_PROBES)
    for engine in engines:
        engine.stop()
    assert_error(router.post(CHAT, chat("hello")), 502, "connect")
    metrics = router.wait_until_idle()
    assert [metrics.total("vllm:request_errors_total", server=e.url) for e in engines] == [1, 1, 1]


def test_retries_can_be_switched_off(start_engines, start_router):
    engines = start_engines(2)
    router = start_router(
        worker_urls(*engines), policy="roundrobin", disable_retries=True, **NO_MORE_PROBES
    )
    engines[0].stop()
    assert sorted(router.post(CHAT, chat("hello")).status for _ in engines) == [200, 502]
    assert router.metrics().decisions() == {"roundrobin/primary/round_robin": 2}


@pytest.mark.parametrize(
    "reply",
    [b"", b"This is not HTTP\r\n\r\n", b"HTTP/1.1 200 OK\r\nX-Big: " + b"x" * (1 << 20)],
    ids=["nothing", "nonsense", "endless head"],
)
def test_an_engine_that_gives_no_reply_causes_a_502(engine, router, reply):
    def script(exchange):
        exchange.write(reply)
        exchange.drop()

    engine.script = script
    assert_error(router.post(CHAT, chat("hello")), 502, "engine")
    assert len(engine.exchanges) == 1
    router.wait_until_idle()


def test_an_engine_that_takes_too_long_causes_a_504(start_engine, start_router):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), request_timeout_secs=0.3)
    assert_error(router.post(CHAT, chat("hello")), 504, "time")
    engine.next_exchange().wait_until_abandoned()
    router.wait_until_idle()


def test_a_stream_that_takes_too_long_ends_with_an_error_event(engine, start_router):
    def script(exchange):
        exchange.start_stream()
        exchange.send(token("one"))

    engine.script = script
    router = start_router(worker_urls(engine), request_timeout_secs=0.5)
    response = router.begin(CHAT, chat("hello", stream=True)).read_head()
    assert response.next_event() == token("one")
    assert response.next_event().startswith(b'data: {"error":')
    engine.next_exchange().wait_until_abandoned()


@pytest.mark.parametrize("illness", ["error", "silence", "refusal"])
@pytest.mark.parametrize("policy", ["least_delay", "roundrobin"])
def test_an_unhealthy_engine_gets_no_traffic_until_it_recovers(
    start_engines, start_router, policy, illness
):
    def served():
        return {router.served_by(CHAT, chat(f"question {next(numbers)}")) for _ in range(4)}

    numbers = iter(range(8))
    ill, well = start_engines(2)
    # A limit short enough to notice silence quickly could also catch a healthy engine.
    timeout = 0.25 if illness == "silence" else 10
    router = start_router(
        worker_urls(ill, well), policy=policy, health_check_timeout_secs=timeout, **EAGER_PROBES
    )
    if illness == "refusal":
        ill.stop()
    else:
        ill.routes["/health"] = hold if illness == "silence" else reply_with(status=503)
    wait_for_health(router, ill, 0)
    assert served() == {well.url}
    assert router.metrics().decisions().total() == 4

    if illness == "refusal":
        ill.start()
    ill.routes["/health"] = reply_with()
    wait_for_health(router, ill, 1)
    assert served() == {ill.url, well.url}


def test_health_changes_only_after_enough_probes_in_a_row(engine, start_router):
    router = start_router(
        worker_urls(engine),
        health_failure_threshold=4,
        health_success_threshold=3,
        health_check_timeout_secs=60,
        **EAGER_PROBES,
    )
    waiting = []
    engine.routes["/health"] = waiting.append
    statuses = [503, 503, 503, 200, 503, 503, 503, 503, 200, 200, 503, 200, 200, 200]
    health = []
    for status in statuses:
        wait_until(lambda: waiting, "a probe").pop().reply(status=status)
        wait_until(lambda: waiting, "the next probe")
        health.append(router.metrics().value("vllm_router_worker_health"))
    assert health == [1] * 7 + [0] * 6 + [1]


def test_an_engine_that_starts_after_the_router_joins_with_its_model(engine, start_router, naming):
    engine.stop()
    router = start_router(naming(engine), engine_stats_interval=0.02, **EAGER_PROBES)
    assert_error(router.post(CHAT, chat("hello")), 503)
    engine.start()
    wait_for_health(router, engine, 1)
    assert router.served_by(CHAT, chat("hello")) == engine.url
    wait_until(lambda: router.get("/v1/models").json()["data"] == engine.cards(), "its card")


def test_no_healthy_engine_causes_a_503(engine, start_router, naming):
    router = start_router(naming(engine), **EAGER_PROBES)
    engine.routes["/health"] = reply_with(status=503)
    wait_for_health(router, engine, 0)
    assert_error(router.post(CHAT, chat("hello")), 503, "healthy|available")
    assert engine.exchanges == []
    metrics = router.metrics()
    assert metrics.decisions() == {}
    assert metrics.total("vllm:num_incoming_requests_total", model=engine.models[0]) == 1


def test_health_before_workers_needs_one_of_them(start_engines, start_router):
    first, second = start_engines(2)
    router = start_router(worker_urls(first, second), **EAGER_PROBES)
    response = router.get("/health")
    assert (response.status, response.body) == (200, b"All servers healthy")
    for engine, status in [(first, 200), (second, 503)]:
        engine.stop()
        wait_for_health(router, engine, 0)
        assert router.get("/health").status == status


def test_health_before_static_backends_is_the_routers_own(engine, start_router):
    engine.stop()
    response = start_router(static_backends(engine)).get("/health")
    assert (response.status, response.json()) == (200, {"status": "healthy"})


def test_probes_use_the_given_endpoint_and_the_engines_key(engine, start_router):
    engine.routes["/ready"] = reply_with()
    start_router(
        worker_urls(engine), health_check_endpoint="/ready", api_key="engine-key", **EAGER_PROBES
    )
    engine.wait_for_probes("/ready", 1)
    for path in ("/ready", "/v1/models", "/metrics"):
        assert engine.probes[path][0].headers.get("authorization") == "Bearer engine-key"
