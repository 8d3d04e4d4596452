"""Keeping traffic from an engine that fails, and giving it back by degrees."""

from collections import Counter
from itertools import count

import pytest

from harness import (
    CHAT,
    MODEL,
    answer,
    assert_error,
    chat,
    hold,
    next_exchange,
    prose,
    reply_with,
    token,
    vllm_metrics,
    wait_until,
    worker_urls,
)

CLOSED, OPEN, HALF_OPEN = range(3)
HELLO = chat("hello")


def state(router, engine):
    return router.metrics().value("vllm_router_cb_state", worker=engine.url)


def states_after(router, engine, statuses):
    states = []
    for status in statuses:
        engine.script = reply_with({}, status)
        assert router.post(CHAT, HELLO).status == status
        states.append(state(router, engine))
    return states


def place_streams(router, engines, seeds):
    """Opens streams one by one and leaves them open. Counts those that each engine gets."""
    counts = Counter()
    for seed in seeds:
        router.begin(CHAT, chat(prose(seed, 1000), stream=True))
        counts[next_exchange(engines).engine] += 1
    return counts


def test_failures_in_a_row_open_the_breaker(engine, start_router, fleet):
    router = start_router(fleet(engine), cb_failure_threshold=3)
    statuses = [500, 503, 200, 502, 504, 500]
    assert states_after(router, engine, statuses) == [CLOSED] * 5 + [OPEN]

    # The model has no other engine, so this one is still tried.
    assert states_after(router, engine, [200]) == [CLOSED]


def test_the_breaker_can_be_switched_off(engine, start_router):
    router = start_router(worker_urls(engine), cb_failure_threshold=1, disable_circuit_breaker=True)
    assert states_after(router, engine, [500, 500]) == [CLOSED, CLOSED]


def test_a_clients_own_error_never_counts_against_an_engine(engine, start_router, fleet):
    router = start_router(fleet(engine), cb_failure_threshold=1)
    statuses = [400, 401, 404, 408, 413, 422, 429, 501]
    assert set(states_after(router, engine, statuses)) == {CLOSED}
    assert_error(router.post(CHAT, b"{"), 400)

    engine.script = hold
    client = router.begin(CHAT, HELLO)
    wait_until(lambda: len(engine.exchanges) > len(statuses), "the request to arrive")
    client.close()
    engine.exchanges[-1].wait_until_abandoned()
    assert router.wait_until_idle().total("vllm:request_errors_total") == 0
    assert states_after(router, engine, [200, 500]) == [CLOSED, OPEN]


def test_a_clients_errors_do_not_move_its_conversation(start_engines, start_router):
    engines = start_engines(2)
    router = start_router(worker_urls(*engines))
    body = chat(prose("long", 2000))
    home = router.served_by(CHAT, body)
    for engine in engines:
        engine.script = reply_with({}, 400)
    assert {router.post(CHAT, body).headers.get("x-engine") for _ in range(6)} == {home}


def test_a_broken_stream_counts_as_a_failure(engine, start_router):
    def script(exchange):
        exchange.start_stream()
        exchange.send(token("one"))
        exchange.drop()

    engine.script = script
    router = start_router(worker_urls(engine), cb_failure_threshold=1)
    router.post(CHAT, chat("hello", stream=True))
    assert state(router, engine) == OPEN


def test_an_open_breaker_keeps_traffic_away_though_probes_pass(start_engines, start_router, fleet):
    bad, good = start_engines(2)
    bad.script = reply_with({}, 500)
    router = start_router(
        fleet(bad, good),
        policy="roundrobin",
        cb_failure_threshold=2,
        retry_initial_backoff_ms=0,
        health_check_interval_secs=0.02,
    )
    for _ in range(2):
        for _ in range(6):
            router.served_by(CHAT, HELLO)
        bad.wait_for_probes("/health", 2)
    assert (len(bad.exchanges), len(good.exchanges)) == (2, 12)


def test_a_half_open_breaker_allows_one_trial_at_a_time(start_engines, start_router, fleet):
    def send_to_the_engine():
        for _ in range(2):
            client = router.begin(CHAT, chat(f"request {next(numbers)}"))
            if (exchange := next_exchange([engine, peer])).engine is engine:
                return client, exchange
            client.read_response()
        raise AssertionError("round robin passed the engine over")

    def begin_trial():
        engine.wait_for_probes("/health", 2)  # They lie further apart than the breaker stays open.
        trial = send_to_the_engine()
        assert state(router, engine) == HALF_OPEN
        for _ in range(4):
            router.served_by(CHAT, HELLO)
            assert next_exchange([engine, peer]).engine is peer
        return trial

    numbers = count()
    engine, peer = start_engines(2)
    engine.script = hold
    router = start_router(
        fleet(engine, peer),
        policy="roundrobin",
        threads=3,
        disable_retries=True,
        cb_failure_threshold=1,
        cb_success_threshold=2,
        cb_timeout_duration_secs=0.001,
        health_check_interval_secs=0.005,
    )
    client, exchange = send_to_the_engine()
    exchange.reply({}, 500)
    client.read_response()

    # A trial whose client leaves makes way for the next.
    client, exchange = begin_trial()
    client.close()
    router.wait_until_idle()

    for status, expected in [(200, HALF_OPEN), (500, OPEN), (200, HALF_OPEN), (200, CLOSED)]:
        client, exchange = begin_trial()
        exchange.reply({}, status)
        assert client.read_response().status == status
        assert state(router, engine) == expected

    changes = router.metrics().select("vllm_router_cb_state_transitions_total")
    counts = {(s.labels["from"], s.labels["to"]): s.value for s in changes}
    assert counts["closed", "open"] == counts["half_open", "closed"] == 1
    assert counts["open", "half_open"] == counts["half_open", "open"] + 1


def test_a_reply_from_before_the_breaker_opened_is_no_trial(start_engine, start_router):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), cb_failure_threshold=1, cb_success_threshold=1)
    (early, slow), (late, failing) = [
        (router.begin(CHAT, HELLO), engine.next_exchange()) for _ in range(2)
    ]
    failing.reply({}, 500)
    late.read_response()
    answer(slow)
    assert early.read_response().status == 200
    assert state(router, engine) == OPEN


@pytest.mark.parametrize("status", [500, 429])
@pytest.mark.parametrize("policy", ["least_delay", "power_of_two"])
def test_an_engine_that_fails_quickly_does_not_attract_traffic(
    start_engine, start_router, policy, status
):
    quick, busy = start_engine(script=reply_with({}, status)), start_engine(script=hold)
    router = start_router(
        worker_urls(quick, busy),
        policy=policy,
        disable_circuit_breaker=True,
        retry_initial_backoff_ms=0,
    )
    place_streams(router, [busy], range(16))
    assert len(quick.exchanges) <= 8


@pytest.mark.parametrize("arrival", ["joins", "recovers"])
@pytest.mark.parametrize(("slow_start", "shares"), [(600, range(1, 4)), (0, [8])])
def test_a_new_engine_is_eased_in(start_engines, start_router, arrival, slow_start, shares):
    old, new = engines = start_engines(2, script=hold)
    if arrival == "joins":
        new.stop()
    router = start_router(
        worker_urls(*engines), slow_start=slow_start, health_check_interval_secs=0.02
    )
    new.routes["/health"] = reply_with(status=503)
    router.wait_for_metric("vllm_router_worker_health", 0, worker=new.url)
    assert place_streams(router, engines, range(12)) == {old: 12}

    new.routes["/health"] = reply_with()
    if arrival == "joins":
        new.start()
    router.wait_for_metric("vllm_router_worker_health", 1, worker=new.url)
    assert place_streams(router, engines, range(12, 20))[new] in shares


def wait_until_stale(router, engine):
    def age():
        return router.metrics().value("kvroute_engine_sample_age_seconds", server=engine.url)

    engine.routes["/metrics"] = hold
    wait_until(lambda: age() > 0.35, "the last sample to age")


def test_the_only_engine_serves_while_its_metrics_hang(engine, start_router):
    router = start_router(worker_urls(engine), engine_stats_interval=0.02)
    wait_until_stale(router, engine)
    assert router.served_by(CHAT, HELLO) == engine.url


def test_an_engine_whose_metrics_hang_is_neither_idle_nor_full(start_engines, start_router):
    stale, *others = engines = start_engines(3, script=hold)
    for engine in others:
        engine.routes["/metrics"] = vllm_metrics(running=20, waiting=20)
    router = start_router(worker_urls(*engines), engine_stats_interval=0.1)
    wait_until_stale(router, stale)
    assert 2 <= place_streams(router, engines, range(12))[stale] <= 8


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_every_rank_on_a_metrics_page_counts(engine, start_router, order):
    series = 'vllm:num_requests_waiting{{engine="{}",model_name="{}"}} {}\n'
    page = "".join(series.format(rank, MODEL, 30 if rank == 0 else 0) for rank in order)
    engine.routes["/metrics"] = reply_with(page, content_type="text/plain")

    as_one = start_router(worker_urls(engine), intra_node_data_parallel_size=1)
    as_one.wait_for_metric("kvroute_engine_foreign_requests", 30)

    by_rank = start_router(worker_urls(engine))
    by_rank.wait_for_metric("kvroute_engine_foreign_requests", 30)
    for seed in range(4):
        by_rank.served_by(CHAT, chat(prose(seed, 1000)))
        assert engine.next_exchange().headers.get("x-data-parallel-rank") == "1"


def test_a_restarted_engine_does_not_pay_for_the_requests_that_died_with_it(
    start_engines, start_router
):
    engines = start_engines(2, script=hold)
    router = start_router(
        worker_urls(*engines),
        slow_start=0,
        health_check_interval_secs=0.02,
        disable_retries=True,
        disable_circuit_breaker=True,
    )
    assert place_streams(router, engines, range(16))[engines[0]] == 8
    engines[0].stop()
    router.wait_for_metric("vllm:num_requests_running", 0, server=engines[0].url)
    router.wait_for_metric("vllm_router_worker_health", 0, worker=engines[0].url)

    engines[0].start()
    router.wait_for_metric("vllm_router_worker_health", 1, worker=engines[0].url)
    assert place_streams(router, engines, range(16, 20)) == {engines[0]: 4}
