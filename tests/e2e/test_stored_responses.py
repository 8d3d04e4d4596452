"""A request that refers to a stored response reaches the engine that holds it."""

import json

import pytest

from harness import MODEL, assert_error, hold, reply_with, wait_until, worker_urls
from harness.management import command, engine_id
from harness.responses import RESPONSES, Store

HELLO = {"model": MODEL, "input": "hello"}


@pytest.fixture
def engines(start_engine):
    return [start_engine(script=Store()) for _ in range(3)]


def create(router, engine, **fields):
    """Returns the id of a new response on that engine."""
    response = router.post(f"{RESPONSES}?id={engine_id(engine)}", HELLO | fields)
    if fields.get("stream"):
        return json.loads(response.body.split(b"data: ")[-1])["response"]["id"]
    return response.json()["id"]


def follow_ups(name):
    return [
        ("POST", RESPONSES, HELLO | {"previous_response_id": name}),
        ("POST", RESPONSES, HELLO | {"previous_response_id": name, "stream": True}),
        ("GET", f"{RESPONSES}/{name}", None),
        ("GET", f"{RESPONSES}/{name}?stream=true", None),
        ("GET", f"{RESPONSES}/{name}/input_items?limit=1", None),
        ("POST", f"{RESPONSES}/{name}/cancel", None),
        ("DELETE", f"{RESPONSES}/{name}", None),
    ]


def calls(engines):
    return sum(len(engine.exchanges) for engine in engines)


@pytest.mark.parametrize("stream", [False, True])
def test_follow_ups_go_straight_to_the_holder(engines, start_router, naming, stream):
    router = start_router(naming(*engines), policy="roundrobin")
    for engine in engines:
        for request in follow_ups(create(router, engine, stream=stream)):
            before = calls(engines)
            response = router.request(*request)
            assert (response.status, response.headers.get("x-engine")) == (200, engine.url)
            assert calls(engines) == before + 1
    assert list(router.wait_until_idle().decisions()) == ["roundrobin/primary/requested_endpoint"]


def test_a_router_that_never_saw_the_id_finds_the_holder(engines, start_router):
    first, second = (start_router(worker_urls(*engines)) for _ in range(2))
    for position in range(len(follow_ups(""))):
        engine = engines[position % 3]
        request = follow_ups(create(first, engine))[position]
        response = second.request(*request, {"Authorization": "Bearer mine"})
        assert (response.status, response.headers.get("x-engine")) == (200, engine.url)
        search, served = engine.exchanges[-2:]
        assert (search.method, served.method) == ("GET", request[0])
        assert search.headers.get("authorization") == "Bearer mine"


def test_one_search_is_enough_and_waits_for_no_slow_engine(engines, start_router):
    holder, slow, _ = engines
    name = create(start_router(worker_urls(holder)), holder)
    holder.script.responses[name]["output"] = ["x" * 5_000_000]
    slow.script = hold
    router = start_router(worker_urls(*engines), health_check_timeout_secs=600)
    for _ in range(3):
        assert router.get(f"{RESPONSES}/{name}/input_items").status == 200
    assert len(holder.exchanges) == 1 + 1 + 3


def test_more_engines_than_are_asked_at_once(start_engine, start_router):
    engines = sorted((start_engine(script=Store()) for _ in range(40)), key=lambda e: e.url)
    engines[-1].script.responses["resp_far"] = {"id": "resp_far"}
    router = start_router(worker_urls(*engines))
    assert router.get(f"{RESPONSES}/resp_far").headers.get("x-engine") == engines[-1].url


def test_an_id_that_nobody_holds_gets_an_engines_own_refusal(engines, start_router):
    router = start_router(worker_urls(*engines))
    engines[0].stop()
    for request in follow_ups("resp_0"):
        response = router.request(*request)
        assert response.status == 404 and b"'resp_0' not found" in response.body


def test_an_id_that_is_no_plain_word_is_never_put_in_a_path(engines, start_router):
    router = start_router(worker_urls(*engines))
    for name in ("../../metrics", "..", "a b\r\nx: y", "a?b", "a" * 300):
        assert router.post(RESPONSES, HELLO | {"previous_response_id": name}).status == 404
    assert {exchange.target for engine in engines for exchange in engine.exchanges} == {RESPONSES}


def test_a_holder_that_may_return_is_not_reported_as_not_found(engines, start_router):
    holder = engines[0]
    probes = {"health_check_interval_secs": 0.02, "health_failure_threshold": 1}
    router = start_router(worker_urls(*engines), **probes)
    target = f"{RESPONSES}/{create(router, holder)}"

    store, holder.script = holder.script, reply_with(status=500)
    assert_error(start_router(worker_urls(*engines)).get(target), 503, "may hold")
    holder.script = store

    holder.routes["/health"] = reply_with(status=503)
    router.wait_for_metric("vllm_router_worker_health", 0, worker=holder.url)
    assert_error(router.get(target), 503, "may hold")

    engines[1].script = store  # As with a store that engines share.
    assert router.get(target).headers.get("x-engine") == engines[1].url

    command(router, f"/remove_worker?url={engines[1].url}")
    assert router.get(target).status == 404


def test_a_client_that_leaves_ends_the_search(start_engines, start_router):
    engines = start_engines(2, script=hold)
    router = start_router(worker_urls(*engines), health_check_timeout_secs=600)
    with router.begin(f"{RESPONSES}/resp_0/cancel", None):
        wait_until(lambda: calls(engines) == 2, "both engines to be asked")
    for engine in engines:
        engine.exchanges[0].wait_until_abandoned()
    router.wait_until_idle()


def test_in_a_split_fleet_the_decode_engine_serves_a_follow_up_alone(engines, start_router):
    prefill, *decodes = engines
    arguments = ["--vllm-pd-disaggregation", "--prefill", prefill.url]
    arguments += [f"--decode={engine.url}" for engine in decodes]
    first, second = start_router(arguments), start_router(arguments)
    for router, engine in zip((first, second), decodes, strict=True):
        for request in follow_ups(create(first, engine)):
            response = router.request(*request)
            assert (response.status, response.headers.get("x-engine")) == (200, engine.url)
    assert len(prefill.exchanges) == 2
