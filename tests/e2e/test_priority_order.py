"""A priority means to the router what it means to the engine that will read it."""

import pytest

from harness import CHAT, answer, chat, hold, reply_with, worker_urls

# For each kind of engine: its cards' owner, its /server_info, and the sign of an urgent priority.
KINDS = {
    "vllm": ("vllm", None, -1),
    "sglang": ("sglang", reply_with({"schedule_low_priority_values_first": False}), 1),
    "sglang_reversed": ("sglang", reply_with({"schedule_low_priority_values_first": True}), -1),
    "sglang_silent": ("sglang", reply_with(status=404), 1),
}


@pytest.fixture(params=KINDS)
def start(request, engine, start_router):
    owner, server_info, sign = KINDS[request.param]
    cards = [card | {"owned_by": owner} for card in engine.cards()]
    engine.routes["/v1/models"] = reply_with({"data": cards})
    if server_info:
        engine.routes["/server_info"] = server_info

    def start(**flags):
        router = start_router(worker_urls(engine), health_check_interval_secs=0.05, **flags)
        engine.wait_for_probes("/health", 2)
        assert len(engine.probes["/server_info"]) == (owner == "sglang")
        return router, sign

    return start


def test_the_queue_reads_a_priority_as_the_engine_would(engine, start):
    engine.script = hold
    router, sign = start(max_engine_requests=1, queue_priority_step=600)
    router.begin(CHAT, chat("occupant"))
    exchange = engine.next_exchange()

    # From the least urgent to the most.
    requests = [
        (chat("idle", priority=-sign), {}),
        (chat("plain"), {}),
        (chat("body", priority=sign), {}),
        (chat("vLLM's header", priority=-9 * sign), {"X-Vllm-Priority": -2}),
        (chat("SGLang's header", priority=-9 * sign), {"X-Override-Priority": 3 * sign}),
        (chat("the router's header"), {"X-Request-Priority": -4, "X-Vllm-Priority": 9}),
    ]
    for count, (body, headers) in enumerate(requests, 1):
        router.begin(CHAT, body, headers)
        router.wait_for_metric("kvroute_requests_queued", count)
    for body, headers in reversed(requests):
        answer(exchange)
        exchange = engine.next_exchange()
        assert exchange.json() == body
        assert all(exchange.headers.get(name) == str(value) for name, value in headers.items())


def test_the_policy_tells_the_engine_in_its_own_terms(engine, start):
    router, sign = start(policy="priority")
    overrides = {"X-Vllm-Priority": -99, "X-Override-Priority": 99 * sign}
    for stated, headers, urgency in [
        ({"priority": 3 * sign}, {}, 3),
        ({}, {"X-Request-Priority": -2}, 2),
        ({"priority": 7}, {"X-Vllm-Priority": -1}, 1),
        ({}, {"X-Request-Priority": 5, **overrides}, -5),
    ]:
        router.served_by(CHAT, chat("hello", **stated), headers)
        exchange = engine.next_exchange()
        assert exchange.json()["priority"] == urgency * sign
        told = [(name.lower(), value) for name, value in exchange.headers]
        assert [pair for pair in told if pair[0] in map(str.lower, overrides)] == [
            ("x-vllm-priority", str(-urgency))
        ]
    assert router.metrics().decisions()["priority/primary/priority"] == 3
