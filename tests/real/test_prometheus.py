"""A real Prometheus scrapes the router, and answers our own queries and the upstreams'."""

import math
import re
from itertools import count

import pytest
from prometheus_server import Prometheus

from harness import (
    CHAT,
    MODEL,
    chat,
    hold,
    prose,
    static_backends,
    vllm_metrics,
    wait_until,
    worker_urls,
)
from harness.holds import begin_held, fill_cache, prompt, state_cache_size, teach_reuse
from harness.monitoring import alert_queries, panel_queries
from harness.router import REPOSITORY
from harness.tenants import ask, listing, metrics_port

pytest_plugins = ["harness.tenants"]

# Panels that a sound fleet leaves empty. A fleet that loses an engine fills all but the last.
TROUBLES = {"Errors", "Retries", "Failed attempts", "Caches lost"}
SIDE_CHANNELS = "Side channels"


@pytest.fixture
def start_prometheus(cleanup, tmp_path):
    def start(**jobs):
        prometheus = Prometheus(tmp_path, **jobs)
        cleanup.callback(prometheus.terminate)
        return prometheus

    return start


def test_the_dashboard_and_the_alerts_work_on_the_demo(
    start_router, start_engines, start_prometheus, serve_tenants
):
    demo = start_router(["demo", "--no-agents"], wait=False)
    demo.port = int(demo.wait_for_output(r"Still serving on \S+:(\d+) ", timeout=120)[1])
    engines = start_engines(2)
    troubled = start_router(worker_urls(*engines), policy="roundrobin")
    shared = serve_tenants(listing(ann={}, bob={"requests_per_minute": 1}))
    ports = {"demo": demo.port, "troubled": troubled.port, "shared": metrics_port(shared)}
    prometheus = start_prometheus(**ports)
    engines[0].stop()

    def has_data(title, query):
        job = "troubled" if title in TROUBLES else "shared" if "tenant" in title else "demo"
        values = prometheus.values(query.replace("$job", job).replace("$__rate_interval", "1m"))
        return title == SIDE_CHANNELS or (values and all(map(math.isfinite, values)))

    def empty_panels():
        return [title for title, query in panel_queries() if not has_data(title, query)]

    def play_and_look():
        body = chat(prose("question", 4000) + str(next(numbers)), model="simulated", max_tokens=2)
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        assert demo.post(CHAT, body | streamed).status == 200
        troubled.served_by(CHAT, chat("hello"))
        troubled.post(CHAT, b"[]")
        assert ask(shared, "ann").body and ask(shared, "bob").body
        return not empty_panels()

    numbers = count()
    wait_until(play_and_look, lambda: f"data in {empty_panels()}", timeout=60)

    prometheus.wait_for('vllm:healthy_pods_total{job="troubled"} == 0', [0])
    pending = {name for name, query in alert_queries() if prometheus.values(query)}
    assert pending == {"KvrouteEngineUnhealthy"}


def test_production_stacks_dashboard_gets_true_values(
    start_engines, start_router, start_prometheus
):
    engines = start_engines(2, script=hold)
    engines[0].routes["/metrics"] = vllm_metrics(waiting=7)
    router = start_router(static_backends(*engines), request_stats_window=1e9)
    prometheus = start_prometheus(router=router.port, engine=engines[0].port)
    for _ in range(3):
        router.begin(CHAT, chat("hello"))

    prometheus.wait_for('sum(vllm:num_requests_running{job="router"})', [3])
    assert prometheus.values("sum(max by (server) (vllm:healthy_pods_total))") == [2]
    assert prometheus.values("sum(vllm:current_qps) * 1e9") == [pytest.approx(3)]
    for resource in ("cpu", "memory", "disk"):
        (percent,) = prometheus.values(f"router_{resource}_usage_percent")
        assert 0 <= percent <= 100

    # The autoscalers' query for backlog takes in every series of this name.
    assert prometheus.values("sum by (namespace) (vllm:num_requests_waiting)") == [7]


def test_the_queries_for_backlog_add_held_requests_to_the_engines(
    engine, start_router, start_prometheus
):
    state_cache_size(engine, waiting=7)
    router = start_router(worker_urls(engine))
    prometheus = start_prometheus(router=router.port, engine=engine.port)
    page = (REPOSITORY / "docs" / "monitoring.md").read_text()
    documented = re.findall(r"`(sum\(.*waiting.*?\))`", page.replace("NAME", MODEL))
    queries = [*documented, "sum by (namespace) (vllm:num_requests_waiting)"]
    assert len(queries) == 3
    for query in queries:
        prometheus.wait_for(query, [7])

    teach_reuse(router, engine)
    fill_cache(router, engine)
    clients = [begin_held(router, prompt(f"cold{number}")) for number in range(3)]
    for query in queries:
        prometheus.wait_for(query, [10])
    prometheus.wait_for("kvroute_requests_queued - kvroute_requests_held", [3])

    for client in clients:
        client.close()
    for query in queries:
        prometheus.wait_for(query, [7])


def test_one_request_for_a_model_with_no_engine_shows_in_the_rate_that_scales_from_zero(
    engine, start_router, start_prometheus
):
    engine.stop()
    router = start_router(static_backends(engine))
    prometheus = start_prometheus(router=router.port)
    demand = f'vllm:num_incoming_requests_total{{namespace="serving",model="{MODEL}"}}'
    prometheus.wait_for(f"sum(rate({demand}[2m]))", [0])

    assert router.post(CHAT, chat("hello")).status == 503
    prometheus.wait_for(f"sum(rate({demand}[2m])) > bool 0", [1])
