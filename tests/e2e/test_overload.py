"""Limits on the router and on each engine, and the queue in front of them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (
    CHAT,
    DONE,
    answer,
    assert_error,
    chat,
    hold,
    next_exchange,
    reply_with,
    static_backends,
    token,
    wait_until,
    worker_urls,
)

THREADS = 3
HELLO = chat("hello")
LIMITS = ["max_concurrent_requests", "max_engine_requests"]


def enqueue(router, body, headers=()):
    """Sends a request, and waits until it is in the queue."""
    before = router.metrics().value("kvroute_requests_queued")
    client = router.begin(CHAT, body, headers)
    router.wait_for_metric("kvroute_requests_queued", before + 1)
    return client


def occupy(router, *engines):
    router.begin(CHAT, chat("occupant"))
    return next_exchange(engines)


def text_of(exchange):
    return exchange.json()["messages"][0]["content"]


def serve_in_turn(engine, count):
    texts = []
    for _ in range(count):
        exchange = engine.next_exchange()
        texts.append(text_of(exchange))
        answer(exchange)
    return texts


def assert_turned_away(response, status, mentioning):
    assert_error(response, status, mentioning)
    assert int(response.headers.get("retry-after")) > 0


@pytest.mark.parametrize("limit", LIMITS)
def test_a_limit_holds_across_threads_and_loses_no_request(engine, start_router, fleet, limit):
    def script(exchange):
        with lock:
            running.add(exchange)
            counts.append(len(running))
        wait_until(released.is_set, "the queue to fill")
        with lock:
            running.remove(exchange)
        answer(exchange)

    def run_client(_):
        client = router.connect()
        return [client.post(CHAT, HELLO).status for _ in range(8)]

    lock, released, running, counts = threading.Lock(), threading.Event(), set(), []
    engine.script = script
    router = start_router(fleet(engine), threads=THREADS, **{limit: 3})
    with ThreadPoolExecutor(12) as pool:
        results = pool.map(run_client, range(12))
        router.wait_for_metric("kvroute_requests_queued", 9)
        wait_until(lambda: len(counts) >= 3, "the engine to fill")
        released.set()
        assert list(results) == [[200] * 8] * 12
    assert max(counts) == 3
    assert router.wait_until_idle().value("kvroute_requests_queued") == 0


@pytest.mark.parametrize("limit", LIMITS)
def test_a_stream_keeps_its_place_until_it_ends(start_engine, start_router, limit):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), threads=THREADS, **{limit: 1})
    client = router.begin(CHAT, chat("hello", stream=True))
    stream = engine.next_exchange()
    stream.start_stream()
    stream.send(token("one"))
    client.read_head().next_event()
    enqueue(router, chat("next"))
    stream.finish(DONE)
    assert serve_in_turn(engine, 1) == ["next"]
    assert router.metrics().value("kvroute_queue_seconds_count") == 1


@pytest.mark.parametrize("size", [0, 2])
@pytest.mark.parametrize(("limit", "status"), list(zip(LIMITS, [429, 503], strict=True)))
def test_a_full_queue_turns_requests_away(start_engine, start_router, limit, status, size):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), threads=THREADS, queue_size=size, **{limit: 1})
    occupant = occupy(router, engine)
    queued = [enqueue(router, HELLO) for _ in range(size)]
    for _ in range(THREADS):
        assert_turned_away(router.post(CHAT, HELLO), status, "queue-size")
    assert router.get("/health").status == 200

    engine.script = answer
    answer(occupant)
    assert [client.read_response().status for client in queued] == [200] * size
    assert len(engine.exchanges) == 1 + size


@pytest.mark.parametrize("limit", LIMITS)
def test_a_wait_in_the_queue_is_bounded(start_engine, start_router, limit):
    engine = start_engine(script=hold)
    router = start_router(
        worker_urls(engine), threads=THREADS, queue_timeout_secs=0.1, **{limit: 1}
    )
    occupy(router, engine)
    for client in [router.begin(CHAT, HELLO) for _ in range(4)]:
        assert_turned_away(client.read_response(), 503, "queue-timeout-secs")
    assert len(engine.exchanges) == 1
    assert router.metrics().value("kvroute_requests_queued") == 0


@pytest.mark.parametrize("limit", LIMITS)
def test_the_queue_goes_by_priority_and_then_by_arrival(start_engine, start_router, fleet, limit):
    engine = start_engine(script=hold)
    router = start_router(fleet(engine), threads=THREADS, queue_priority_step=600, **{limit: 1})
    occupant = occupy(router, engine)
    enqueue(router, chat("idle", priority=2))
    enqueue(router, chat("first"))
    enqueue(router, chat("urgent"), {"X-Request-Priority": "-1"})
    enqueue(router, chat("second"))
    enqueue(router, chat("most urgent", priority=-2))
    answer(occupant)
    assert serve_in_turn(engine, 5) == ["most urgent", "urgent", "first", "second", "idle"]


def test_a_long_wait_outweighs_priority(start_engine, start_router):
    engine = start_engine(script=hold)
    router = start_router(
        worker_urls(engine), threads=THREADS, max_engine_requests=1, queue_priority_step=0.02
    )
    occupant = occupy(router, engine)
    enqueue(router, chat("old", priority=2))
    aged_at = time.monotonic() + 0.05
    wait_until(lambda: time.monotonic() > aged_at, "it to age by more than two steps")
    enqueue(router, chat("new"))
    enqueue(router, chat("urgent", priority=-10_000))
    answer(occupant)
    assert serve_in_turn(engine, 3) == ["urgent", "old", "new"]


@pytest.mark.parametrize("limit", LIMITS)
def test_a_client_that_leaves_the_queue_is_never_sent(start_engine, start_router, fleet, limit):
    engine = start_engine(script=hold)
    router = start_router(fleet(engine), threads=THREADS, queue_size=3, **{limit: 1})
    occupant = occupy(router, engine)
    first, _, last = [enqueue(router, chat(text)) for text in ("leaves", "stays", "leaves")]
    first.close()
    last.close()
    router.wait_for_metric("kvroute_requests_queued", 1)
    enqueue(router, chat("takes the freed place"))
    answer(occupant)
    assert serve_in_turn(engine, 2) == ["stays", "takes the freed place"]

    metrics = router.wait_until_idle()
    assert len(engine.exchanges) == 3
    assert metrics.total("vllm_router_request_errors_total", error_type="client_closed") == 2
    assert metrics.total("vllm:request_errors_total") == 0


def test_a_queued_request_is_placed_when_it_leaves_the_queue(start_engines, start_router, fleet):
    engines = start_engines(2, script=hold)
    router = start_router(fleet(*engines), threads=THREADS, max_engine_requests=1)
    running = [occupy(router, *engines) for _ in engines]
    for position in (1, 1, 0):
        enqueue(router, HELLO)
        freed = running[position]
        answer(freed)
        running[position] = next_exchange(engines)
        assert running[position].engine is freed.engine


def test_a_full_model_does_not_hold_up_another(start_engine, start_router):
    full, free = start_engine(script=hold), start_engine(models=["other"])
    router = start_router(static_backends(full, free), threads=THREADS, max_engine_requests=1)
    occupy(router, full)
    enqueue(router, HELLO)
    assert router.served_by(CHAT, chat("hello", model="other")) == free.url


def test_models_that_share_an_engine_take_turns(start_engine, start_router):
    engine = start_engine(models=["base", "adapter"], script=hold)
    # With more loops, the two that are called at once would race.
    router = start_router(worker_urls(engine), threads=1, max_engine_requests=1)
    router.begin(CHAT, chat("occupant", model="base"))
    occupant = engine.next_exchange()
    models = ["adapter", "base", "base", "adapter", "base"]
    for model in models:
        enqueue(router, chat(model, model=model))
    answer(occupant)
    assert serve_in_turn(engine, len(models)) == models


def test_a_queued_retry_holds_up_no_one(start_engines, start_router, fleet):
    engines = start_engines(2, script=hold)
    router = start_router(
        fleet(*engines), threads=THREADS, max_engine_requests=1, retry_initial_backoff_ms=0
    )
    occupant = occupy(router, *engines)
    router.begin(CHAT, chat("retried"))
    failed = next_exchange(engines)
    failed.reply({}, 503)
    router.wait_for_metric("kvroute_requests_queued", 1)

    router.begin(CHAT, chat("newcomer"))
    assert serve_in_turn(failed.engine, 1) == ["newcomer"]
    answer(occupant)
    assert serve_in_turn(occupant.engine, 1) == ["retried"]


def test_the_rate_limit_allows_a_burst_and_no_more(engine, start_router):
    router = start_router(
        worker_urls(engine),
        threads=THREADS,
        rate_limit_tokens_per_second=0.001,
        max_concurrent_requests=4,
        queue_size=0,
    )
    for _ in range(4):
        router.served_by(CHAT, HELLO)
    for _ in range(THREADS):
        assert_turned_away(router.post(CHAT, HELLO), 429, "rate")


def test_requests_over_the_rate_wait_their_turn(engine, start_router):
    rate, burst, count = 40, 2, 10
    router = start_router(
        worker_urls(engine),
        threads=THREADS,
        rate_limit_tokens_per_second=rate,
        max_concurrent_requests=burst,
    )
    began = time.monotonic()
    clients = [router.begin(CHAT, HELLO) for _ in range(count)]
    assert [client.read_response().status for client in clients] == [200] * count
    assert count <= burst + rate * (time.monotonic() - began)


def test_requests_may_wait_for_a_models_first_engine(engine, start_router, fleet):
    engine.stop()
    router = start_router(
        fleet(engine), threads=THREADS, wait_for_engine=600, health_check_interval_secs=0.02
    )
    clients = [enqueue(router, HELLO) for _ in range(4)]
    engine.start()
    assert [client.read_response().status for client in clients] == [200] * 4


def test_the_wait_for_an_engine_is_bounded(engine, start_router, naming):
    engine.routes["/health"] = reply_with(status=503)
    router = start_router(naming(engine), wait_for_engine=0.1)
    assert_turned_away(router.post(CHAT, HELLO), 503, "healthy")
    assert router.metrics().value("kvroute_queue_seconds_sum") > 0.09


def test_queued_bodies_count_against_the_memory_budget(start_engine, start_router):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), max_engine_requests=1, max_buffered_bytes="100K")
    occupant = occupy(router, engine)
    large = chat("x" * 60_000)
    queued = enqueue(router, large)
    assert_turned_away(router.post(CHAT, large), 503, "max-buffered-bytes")
    engine.script = answer
    answer(occupant)
    assert queued.read_response().status == 200
    router.served_by(CHAT, large)


def test_a_paired_request_does_not_keep_taking_prefill_turns_while_it_waits(
    start_engine, start_engines, start_router
):
    prefills = sorted(start_engines(12), key=lambda engine: engine.url)
    decode = start_engine(script=hold)
    names = ["--pd-disaggregation", "--decode", decode.url, "--prefill", *(e.url for e in prefills)]
    router = start_router(
        names, policy="roundrobin", max_engine_requests=1, health_check_interval_secs=0.05
    )
    occupant = occupy(router, decode)
    wait_until(lambda: prefills[0].exchanges, "the occupant's prefill")
    router.wait_for_metric("vllm:num_requests_running", 0, server=prefills[0].url)
    waiting = enqueue(router, chat("waits"))
    decode.wait_for_probes("/health", 3)

    answer(occupant)
    answer(decode.next_exchange())
    assert waiting.read_response().status == 200
    # Its first try, which showed that it had to wait, took one turn.
    assert [n for n, engine in enumerate(prefills) if engine.exchanges] == [0, 2]
