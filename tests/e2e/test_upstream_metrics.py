"""The series that dashboards and autoscalers made for the two replaced routers read."""

import shutil
import time

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    chat,
    event,
    hold,
    next_exchange,
    reply_with,
    token,
    wait_until,
    worker_urls,
)
from harness.management import command

pytest_plugins = ["harness.split"]

EMBEDDINGS = "/v1/embeddings"
DEMAND = "vllm:num_incoming_requests_total"


def test_histograms_have_their_upstreams_bounds_as_each_writes_them(router):
    def bounds(name):
        return " ".join(sample.labels["le"] for sample in metrics.select(f"{name}_bucket"))

    router.served_by(CHAT, chat("hello"))
    metrics = router.metrics()
    assert bounds("vllm:request_latency_seconds") == (
        "0.05 0.1 0.25 0.5 1.0 2.5 5.0 10.0 30.0 60.0 120.0 +Inf"
    )
    assert bounds("vllm_router_generate_duration_seconds") == (
        "0.001 0.005 0.01 0.025 0.05 0.1 0.25 0.5 1 2.5 5 10 15 30 45 60 90 120 180 240 +Inf"
    )


def test_rate_and_means_are_those_of_the_traffic(engine, start_router):
    means = ["vllm:avg_latency", "vllm:avg_decoding_length", "vllm:avg_itl"]
    router = start_router(worker_urls(engine), request_stats_window=1e9)
    assert [router.metrics().value(name) for name in means] == [-1, -1, -1]

    engine.script = hold
    start = time.monotonic()
    client = router.begin(CHAT, chat("hello", stream=True))
    exchange = engine.next_exchange()
    exchange.start_stream()
    exchange.send(token("one"))
    client.read_head().next_event()
    time.sleep(0.05)  # Something to measure.
    exchange.finish(event({"usage": {"prompt_tokens": 1, "completion_tokens": 5}}), DONE)

    metrics = router.wait_until_idle()
    latency, decoding, gap = (metrics.value(name, server=engine.url) for name in means)
    assert 0.05 <= decoding < latency <= time.monotonic() - start
    assert gap == pytest.approx(decoding / 4)
    assert metrics.value("vllm:current_qps", server=engine.url) == pytest.approx(1e-9, abs=0)
    assert metrics.value("vllm_router_generate_duration_seconds_sum") < latency - 0.04


def test_the_machine_is_described_in_percent(router):
    metrics = router.metrics()
    disk = shutil.disk_usage("/")
    used = 100 * disk.used / (disk.used + disk.free)
    assert metrics.value("router_disk_usage_percent") == pytest.approx(used, abs=5)
    assert 0 < metrics.value("router_memory_usage_percent") < 100
    assert 0 < metrics.value("router_cpu_usage_percent") <= 100


def test_demand_starts_at_zero_and_rises_while_a_model_has_no_engine(start_engine, start_router):
    engine = start_engine(models=["staying", "leaving"])
    router = start_router(worker_urls(engine), health_check_interval_secs=0.02)
    assert router.metrics().value(DEMAND, model="leaving") == 0

    engine.models.remove("leaving")
    engine.wait_for_probes("/v1/models", 2)
    router.post(CHAT, chat("hello", model="leaving"))
    assert router.metrics().value(DEMAND, model="leaving") == 1

    engine.stop()
    router.wait_for_metric("vllm:healthy_pods_total", 0)
    assert router.post(CHAT, chat("hello", model="staying")).status == 503
    assert router.metrics().value(DEMAND, model="staying") == 1


def test_a_departed_engines_series_go_though_a_request_is_open_on_it(start_engines, start_router):
    leaving, staying = start_engines(2)
    router = start_router(worker_urls(leaving, staying), policy="roundrobin")
    for _ in range(2):
        router.served_by(CHAT, chat("hello", stream=True))
    for engine in leaving, staying:
        engine.next_exchange()
        engine.script = hold
    clients = [router.begin(CHAT, chat("hello")) for _ in range(2)]
    exchanges = [engine.next_exchange() for engine in (leaving, staying)]

    def names_for(engine):
        return {s.name for s in router.metrics().samples if engine.url in s.labels.values()}

    assert "vllm_router_processed_requests_total" in names_for(leaving)
    command(router, f"/remove_worker?url={leaving.url}")
    assert names_for(leaving) == set()

    for exchange in exchanges:
        exchange.reply({})
    assert [client.read_head().status for client in clients] == [200, 200]
    wait_until(lambda: not names_for(leaving), "the last request's series to go")
    assert "vllm_router_processed_requests_total" in names_for(staying)


def test_dispatches_and_their_outcomes_are_counted_by_worker(start_engines, start_router):
    well, ill = start_engines(2)
    ill.script = reply_with(status=500)
    router = start_router(worker_urls(well, ill), policy="round_robin", retry_initial_backoff_ms=1)
    for _ in range(4):
        router.served_by(CHAT, chat("hello"))

    metrics = router.metrics()
    for engine, outcome in (well, "success"), (ill, "failure"):
        sent, worker = len(engine.exchanges), {"worker": engine.url}
        assert metrics.value("vllm_router_processed_requests_total", **worker) == sent
        decisions = metrics.select("vllm_router_policy_decisions_total", **worker)
        assert [(s.labels["policy"], s.value) for s in decisions] == [("round_robin", sent)]
        outcomes = metrics.select("vllm_router_cb_outcomes_total", **worker)
        assert [(s.labels["outcome"], s.value) for s in outcomes] == [(outcome, sent)]
    waits = metrics.value("vllm_router_retry_backoff_duration_seconds_count", attempt="1")
    assert waits == len(ill.exchanges)
    assert metrics.value("vllm_router_generate_duration_seconds_count") == 4
    assert metrics.value("vllm_router_pd_prefill_requests_total") is None


def test_embeddings_have_series_of_their_own(engine, router):
    body = {"model": MODEL, "input": "hello"}
    router.served_by(CHAT, chat("hello"))
    router.served_by(EMBEDDINGS, body)
    engine.script = reply_with(status=422)
    router.post(EMBEDDINGS, body)
    engine.script = hold
    router.begin(EMBEDDINGS, body)
    router.begin(CHAT, chat("hello"))
    router.wait_for_metric("kvroute_requests_in_flight", 2)

    metrics = router.metrics()
    assert metrics.value("vllm_router_embeddings_total") == 1
    assert metrics.value("vllm_router_embeddings_duration_seconds_count") == 1
    assert metrics.value("vllm_router_embeddings_errors_total", error_type="http_422") == 1
    assert metrics.value("vllm_router_embeddings_queue_size") == 1


def test_imbalance_is_counted_and_its_extremes_are_shown(start_engines, start_router):
    engines = start_engines(2, script=hold)
    router = start_router(worker_urls(*engines), policy="cache_aware", balance_abs_threshold=1)
    for _ in range(3):
        router.begin(CHAT, chat("the same every time"))
        next_exchange(engines)

    metrics = router.metrics()
    assert metrics.value("vllm_router_load_balancing_events_total") == 1
    assert (metrics.value("vllm_router_max_load"), metrics.value("vllm_router_min_load")) == (2, 1)


def test_a_split_fleet_counts_each_leg(start_fleet, route):
    fleet = start_fleet()
    router = route(fleet, health_check_interval_secs=0.02)
    router.served_by(CHAT, chat("hello"))
    for engine in (fleet.decode, fleet.prefill):
        engine.script = reply_with(status=500)
        assert router.post(CHAT, chat("hello")).status == 500
    fleet.decode.stop()
    router.wait_for_metric("vllm:healthy_pods_total", 0, server=fleet.decode.url)
    assert router.post(CHAT, chat("hello")).status == 503

    metrics = router.metrics()
    for name, engine, sent in ("prefill", fleet.prefill, 3), ("decode", fleet.decode, 2):
        assert metrics.value(f"vllm_router_pd_{name}_requests_total", worker=engine.url) == sent
        assert metrics.value(f"vllm_router_pd_{name}_errors_total", worker=engine.url) == 1
    assert metrics.value("vllm_router_pd_requests_total", route=CHAT) == 4
    assert metrics.value("vllm_router_pd_request_duration_seconds_count", route=CHAT) == 4
    assert metrics.value("vllm_router_pd_errors_total", error_type="server_selection") == 1
