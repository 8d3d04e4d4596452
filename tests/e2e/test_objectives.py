"""With --ttft-objective, a long prompt is held in the router until an engine is free for it."""

import pytest

from harness import CHAT, DONE, chat, hold, next_exchange, prose, token, worker_urls
from harness.settings import SettingsFile

QUEUED = "kvroute_requests_queued"

# At the speed that the router guesses, this is a second of prefill.
LONG_BYTES = 50_000


def begin(router, name, size=LONG_BYTES):
    return router.begin(CHAT, chat(f"{name} {prose(name, size)}", stream=True))


def name_of(exchange):
    return exchange.json()["messages"][0]["content"].split()[0]


def first_token(exchange):
    exchange.start_stream()
    exchange.send(token("one"))


@pytest.fixture
def holding(start_engine, start_router):
    """One prompt in prefill, and one that is held behind it."""
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), ttft_objective=20, tpot_objective=1, queue_size=0)
    begin(router, "first")
    prefilling = engine.next_exchange()
    client = begin(router, "held")
    router.wait_for_metric(QUEUED, 1)
    return engine, router, prefilling, client


def test_a_short_prompt_overtakes_one_that_is_held_until_the_engine_is_free(holding):
    engine, router, prefilling, client = holding
    begin(router, "short", 100)
    short = engine.next_exchange()
    assert name_of(short) == "short"

    for exchange in (prefilling, short):
        first_token(exchange)
        exchange.send(token("two") + token("three"))
    held = engine.next_exchange()
    assert name_of(held) == "held"
    first_token(held)
    assert client.read_head().next_event() == token("one")

    for exchange in (prefilling, short, held):
        exchange.finish(DONE)
    router.wait_until_idle()
    metrics = router.metrics()
    assert metrics.value(QUEUED) == 0
    assert metrics.value("kvroute_queue_seconds_count") == 1
    assert sum(metrics.decisions().values()) == 3


def test_a_hold_is_foretold_and_recorded(holding):
    engine, router, prefilling, _ = holding

    def explain(size):
        told = router.post("/kvroute/explain", chat(prose("asked", size), stream=True)).json()
        return told["engine"], told["waits_for"]

    def latest():
        return router.get("/kvroute/decisions").json()["decisions"][0]

    assert explain(LONG_BYTES) == (engine.url, "objective")
    assert explain(100) == (engine.url, None)
    assert router.metrics().value("kvroute_requests_held") == 1
    assert router.get("/kvroute/status").json()["held"] == 1

    told = latest()
    assert (told["waits_for"], told["engine"]) == ("objective", None)
    assert [(one["engine"], one["sent_s"]) for one in told["attempts"]] == [(engine.url, None)]

    prefilling.reply(b"{}")
    engine.next_exchange().reply(b"{}")
    router.wait_until_idle()
    told = latest()
    (attempt,) = told["attempts"]
    assert (told["waits_for"], told["queued_s"]) == (None, 0)
    assert 0 < told["held_s"] <= attempt["sent_s"]


def test_a_client_that_leaves_while_held_costs_the_engine_nothing(holding):
    engine, router, prefilling, client = holding
    client.close()
    router.wait_for_metric(QUEUED, 0)
    prefilling.reply(b"{}")
    router.wait_until_idle()

    begin(router, "next")
    assert name_of(engine.next_exchange()) == "next"
    assert router.metrics().value("kvroute_queue_seconds_count") == 1


def test_a_held_request_goes_to_whichever_engine_is_free_first(start_engines, start_router):
    engines = start_engines(2, script=hold)
    router = start_router(worker_urls(*engines), ttft_objective=20)
    begin(router, "shorter")
    next_exchange(engines)
    begin(router, "longer", 3 * LONG_BYTES)
    longer = next_exchange(engines)
    begin(router, "held")
    router.wait_for_metric(QUEUED, 1)

    longer.reply(b"{}", 400)
    assert next_exchange(engines).engine is longer.engine


def test_a_hold_uses_up_none_of_the_wait_for_an_engine(engine, start_router):
    engine.script = hold
    router = start_router(worker_urls(engine), ttft_objective=20, wait_for_engine="100ms")
    begin(router, "first")
    engine.next_exchange()
    client = begin(router, "held")
    router.wait_for_metric(QUEUED, 1)

    assert router.post(f"/remove_worker?url={engine.url}", b"").status == 200
    assert client.read_head().status == 503
    router.wait_for_metric("kvroute_queue_seconds_count", 2)  # The hold, and then the wait.
    assert router.metrics().value(QUEUED) == 0


def test_a_reload_that_drops_the_objective_ends_a_hold(engine, start_router, tmp_path):
    engine.script = hold
    file = SettingsFile(tmp_path / "router.yaml")
    router = start_router(file.write({"worker_urls": [engine.url], "ttft_objective": 20}))
    begin(router, "first")
    engine.next_exchange()
    begin(router, "held")
    router.wait_for_metric(QUEUED, 1)

    assert not file.reload(router, {"worker_urls": [engine.url]})
    assert name_of(engine.next_exchange()) == "held"
    assert router.metrics().value(QUEUED) == 0


def test_a_request_is_not_held_past_its_time_for_an_engine_that_never_answers(engine, start_router):
    engine.script = hold
    router = start_router(worker_urls(engine), ttft_objective=1)
    for name in ("first", "second"):
        begin(router, name, 10_000)
        assert name_of(engine.next_exchange()) == name


@pytest.mark.parametrize("flags", [{}, {"ttft_objective": 20, "policy": "roundrobin"}])
def test_only_least_delay_with_an_objective_holds_anything(engine, start_router, flags):
    engine.script = hold
    router = start_router(worker_urls(engine), **flags)
    for name in ("first", "second"):
        begin(router, name)
        engine.next_exchange()
    assert router.metrics().value("kvroute_queue_seconds_count") == 0
