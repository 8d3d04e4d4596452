"""When more comes than the engines can serve, only the excess pays for it."""

import time

import pytest

from harness import CHAT, DONE, answer, assert_error, chat, hold, message, prose, worker_urls
from harness.apis import KEEP_ALIVE
from harness.crowds import Crowd, play, question, serve_simulated
from harness.holds import (
    HELD,
    begin_held,
    fill_cache,
    name_of,
    prompt,
    state_cache_size,
    teach_reuse,
    waits_for,
)


@pytest.fixture
def start_simulated(cleanup, tmp_path, start_router):
    def start(engine_flags, **flags):
        return start_router(serve_simulated(cleanup, tmp_path / "engines", **engine_flags), **flags)

    return start


def test_chats_that_share_a_system_prompt_use_every_cache(start_simulated):
    router = start_simulated({"engines": 4, "kv_tokens": 40_000, "engine_speeds": 20})
    router.wait_for_metric("kvroute_engine_cache_tokens", 4 * (40_000 // 512 * 512))
    system = message("system", prose("system", 4000))

    def hit_rate_of_a_round():
        usages = []
        for number in range(12):
            body = chat(system, prose(number, 20_000), model="simulated", max_tokens=1)
            usages.append(router.post(CHAT, body).json()["usage"])
        cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
        return cached / sum(usage["prompt_tokens"] for usage in usages)

    assert [hit_rate_of_a_round() for _ in range(3)][-1] > 0.85


def test_a_burst_of_patient_requests_is_all_served_through_the_holds(start_simulated):
    engine_flags = {"engines": 2, "kv_tokens": 20_000, "engine_speeds": 20}
    router = start_simulated(engine_flags, threads=4, queue_size=0, queue_timeout_secs=0.05)
    router.wait_for_metric("kvroute_engine_cache_tokens", 2 * (20_000 // 512 * 512))
    fields = {"model": "simulated", "max_tokens": 20}
    crowd = Crowd(router)
    returning = chat(prose("returning", 8000), **fields)
    for _ in range(60):
        router.served_by(CHAT, returning)

    bodies = [chat(prose(n, 4000), stream=n % 2 == 0, **fields) for n in range(300)]
    assert {outcome.status for outcome in play(*map(crowd.ask, bodies))} == {200}
    metrics = router.wait_until_idle()
    assert metrics.value("kvroute_queue_seconds_count") > 0
    assert metrics.value(HELD) == metrics.total("vllm_router_request_errors_total") == 0


def test_most_of_the_capacity_is_used_while_clients_give_up(start_simulated):
    """The engines can serve 16 a second. If all were sent at once, none would end in time."""
    crowd = Crowd(start_simulated({"engines": 2, "max_running": 2}))
    (outcomes,) = play(crowd.at_rate(45, 5, lambda: question(20), patience_secs=1))
    assert sum(outcome.status == 200 and outcome.sent_secs > 3 for outcome in outcomes) > 16


def test_an_impatient_client_does_not_starve_the_patient(engine, start_router):
    engine.script = hold
    router = start_router(worker_urls(engine))

    def time_out():
        clients = [router.begin(CHAT, chat("impatient")) for _ in range(12)]
        time.sleep(0.3)  # This is the client's timeout.
        for client in clients:
            client.close()

    def patient_exchanges():
        return [exchange for exchange in engine.exchanges if name_of(exchange) == "patient"]

    patient = [router.begin(CHAT, chat("patient")) for _ in range(12)]
    router.wait_until(lambda: time_out() or waits_for(router, chat("hi")) == "turn", "a timeout")

    # The first twelve are still being answered, and the timeouts go on.
    patient += [router.begin(CHAT, chat("patient")) for _ in range(12)]
    router.wait_until(lambda: time_out() or len(patient_exchanges()) == 24, "all to be sent")
    for exchange in patient_exchanges():
        answer(exchange)
    assert {client.read_response().status for client in patient} == {200}


def test_a_request_of_top_priority_displaces_the_least_deserving(engine, start_router):
    engine.script = hold
    router = start_router(worker_urls(engine), max_engine_requests=1)
    router.begin(CHAT, chat("occupant"))
    occupant = engine.next_exchange()
    low = [router.begin(CHAT, chat("low", priority=5)) for _ in range(150)]
    router.wait_for_metric("vllm_router_request_errors_total", 50)

    top = router.begin(CHAT, chat("top", priority=-5))
    router.wait_for_metric("vllm_router_request_errors_total", 51)
    engine.script = answer
    answer(occupant)
    assert name_of(engine.next_exchange()) == "top"
    assert top.read_response().status == 200
    assert sorted(client.read_response().status for client in low) == [200] * 99 + [503] * 51


def occupy(router, engine):
    """Returns the exchange of a stream that is in prefill, for far longer than the objective."""
    engine.script = hold
    router.begin(CHAT, chat(prose("occupant", 400_000), stream=True))
    return engine.next_exchange()


@pytest.mark.parametrize("stream", [False, True])
def test_with_an_objective_the_excess_is_told_when_to_retry(engine, start_router, stream):
    router = start_router(worker_urls(engine), ttft_objective=0.2, queue_timeout_secs=1.5)
    occupy(router, engine)
    for client in [router.begin(CHAT, prompt(f"late{n}", stream=stream)) for n in range(4)]:
        response = client.read_response()
        assert_error(response, 503, "queue-timeout-secs")
        assert int(response.headers.get("retry-after")) in (1, 2)
    assert len(engine.exchanges) == 1


def test_a_prompt_too_long_for_the_objective_is_served_once_there_is_room(engine, start_router):
    router = start_router(worker_urls(engine), ttft_objective=0.2)
    occupant = occupy(router, engine)
    client = begin_held(router, chat(prose("long", 400_000), stream=True))
    assert router.metrics().value(HELD, reason="turn") == 1

    engine.script = answer
    answer(occupant)
    assert client.read_response().body.endswith(DONE)


def test_a_held_stream_gets_heartbeats_unless_its_refusal_is_foreseen(start_engines, start_router):
    """No flag shortens the wait for a heartbeat, so the two cases wait together."""
    full, busy = start_engines(2)
    told = start_router(worker_urls(busy), ttft_objective=0.2)
    occupy(told, busy)
    late = [told.begin(CHAT, prompt(f"late{n}", stream=True)) for n in range(30)]

    state_cache_size(full)
    router = start_router(worker_urls(full))
    teach_reuse(router, full)
    residents = fill_cache(router, full)
    response = begin_held(router, prompt("cold", stream=True)).read_head()
    assert (response.status, response.next_event()) == (200, KEEP_ALIVE)
    full.script = answer
    for exchange in residents:
        answer(exchange)
    assert response.body.endswith(DONE)

    heads = [client.read_head() for client in late]
    refused = [head for head in heads if head.status != 200]
    assert 10 < len(refused) < len(late)
    for head in refused:
        assert_error(head, 503, "could not get its turn")
        assert 10 < int(head.headers.get("retry-after")) <= 60
