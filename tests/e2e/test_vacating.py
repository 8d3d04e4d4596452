"""At a drain's deadline, or before a pod is killed, streams move to other engines or else stay."""

import pytest

from harness import CHAT, DONE, assert_error, chat, hold, worker_urls
from harness.kubernetes import ApiServer, kubeconfig, pod, router_flags
from harness.writers import PROMPT, TEXT, Writer, drop, text_in

MOVED, NOT_MOVED = "kvroute_streams_moved_total", "kvroute_streams_not_moved_total"


@pytest.fixture
def pair(start_engines, start_router):
    engines = start_engines(2)
    router = start_router(worker_urls(*engines))
    router.wait_for_engines(*engines)
    return router, engines


def begin(router, writer, **fields):
    """Returns a response that has begun, and the engine's side of it."""
    response = router.begin(CHAT, chat(PROMPT, stream=True, **fields)).read_head()
    return response, writer.attempts[-1]


def drain(router, engine, **fields):
    return router.post("/kvroute/drain", {"url": engine.url, **fields})


def assert_whole(response):
    assert text_in(response.body) == TEXT and response.body.endswith(DONE)


@pytest.mark.parametrize("deadline", [0, 0.3])
def test_a_deadline_empties_the_engine(pair, deadline):
    router, engines = pair
    writer = Writer((4, hold)).serve(*engines)
    response, first = begin(router, writer)

    assert drain(router, first.engine, deadline_secs=deadline).json()["deadline_secs"] == deadline
    assert_whole(response)
    first.wait_until_abandoned()
    metrics = router.wait_until_idle()
    assert metrics.value(MOVED, cause="drained") == 1
    assert metrics.total("vllm:request_errors_total") == 0


def test_without_a_deadline_or_before_it_a_stream_finishes_where_it_is(pair):
    router, engines = pair
    for fields in ({}, {"deadline_secs": 600}):
        writer = Writer((4, hold)).serve(*engines)
        response, first = begin(router, writer)
        drain(router, first.engine, **fields)
        router.post("/kvroute/resume", {"url": engines[engines[0] is first.engine].url})
        first.finish(*first.rest)
        assert_whole(response)
        assert len(writer.attempts) == 1
        router.post("/kvroute/resume", {"url": first.engine.url})


@pytest.mark.parametrize("reason", ["several_choices", "failed", "mismatch"])
def test_a_stream_that_cannot_move_stays_and_finishes(pair, reason):
    router, engines = pair
    writer = Writer((4, hold), *[(0, drop)] * (reason == "failed")).serve(*engines)
    writer.ignores_continuing = reason == "mismatch"
    response, first = begin(router, writer, n=2 if reason == "several_choices" else 1)
    rest = b"".join(first.rest)
    first.send(rest[:20])

    drain(router, first.engine, deadline_secs=0)
    router.wait_for_metric(NOT_MOVED, 1, cause="drained", reason=reason)
    assert router.metrics().value("vllm:num_requests_running", server=first.engine.url) == 1
    first.finish(rest[20:])
    assert_whole(response)
    router.wait_until_idle()


def test_a_stream_moves_once_it_has_somewhere_to_go(pair):
    router, engines = pair
    writer = Writer((4, hold)).serve(*engines)
    drain(router, engines[1])
    response, first = begin(router, writer)
    drain(router, first.engine, deadline_secs=0)
    router.post("/kvroute/resume", {"url": engines[1].url})
    assert_whole(response)


@pytest.mark.parametrize("fills", ["before the move", "during the move"])
def test_a_stream_flows_on_until_another_engine_has_room(start_engines, start_router, fills):
    engines = start_engines(2)
    writer = Writer((4, hold), (1, hold)).serve(*engines)
    router = start_router(worker_urls(*engines), max_engine_requests=1)
    router.wait_for_engines(*engines)
    response, first = begin(router, writer)
    other = engines[engines[0] is first.engine]

    if fills == "during the move":
        other.script = hold
        drain(router, first.engine, deadline_secs=0)
        count = other.next_exchange()
        assert count.path == "/tokenize"
        other.script = writer
        occupant, occupied = begin(router, writer)
        writer(count)
    else:
        occupant, occupied = begin(router, writer)
        drain(router, first.engine, deadline_secs=0)

    first.send(first.rest[0])
    heard = b"".join(response.next_event() for _ in range(6))
    assert heard.endswith(first.rest[0])
    occupied.finish(*occupied.rest)
    assert_whole(occupant)
    assert text_in(heard + response.body) == TEXT
    metrics = router.wait_until_idle()
    assert (metrics.value(MOVED, cause="drained"), metrics.total(NOT_MOVED)) == (1, 0)


def test_a_stream_that_begins_after_the_deadline_moves_too(pair):
    router, engines = pair
    for engine in engines:
        engine.script = hold
    client = router.begin(CHAT, chat(PROMPT, stream=True))
    router.wait_until(lambda: any(engine.exchanges for engine in engines), "the request")
    (first,) = [exchange for engine in engines for exchange in engine.exchanges]
    drain(router, first.engine, deadline_secs=0)
    Writer((4, hold)).serve(*engines)(first)
    assert_whole(client.read_head())


@pytest.mark.parametrize("deadline", [-1, "soon", 1e9])
def test_a_bad_deadline_is_refused_and_drains_nothing(router, engine, deadline):
    assert_error(drain(router, engine, deadline_secs=deadline), 400, "deadline_secs")
    assert router.post(CHAT, chat("hello")).status == 200


def test_a_terminating_pod_loses_its_streams_before_it_is_killed(
    start_pods, start_router, cleanup, tmp_path
):
    api = ApiServer()
    cleanup.callback(api.close)
    engines = start_pods(2)
    writer = Writer((4, hold)).serve(*engines)
    api.put(*(pod(f"pod-{number}", engine) for number, engine in enumerate(engines)))
    path = kubeconfig(tmp_path / "kubeconfig", api.url)
    router = start_router(router_flags(engines[0].port), kubeconfig=path)
    router.wait_for_engines(*engines)

    response, first = begin(router, writer)
    ending = {"deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": 1}
    api.put(pod(f"pod-{engines.index(first.engine)}", first.engine, **ending))
    assert_whole(response)
    assert router.wait_until_idle().value(MOVED, cause="drained") == 1
