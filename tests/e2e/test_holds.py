"""A cold prompt is held while it would evict conversations that are in use or about to return."""

import json
import signal
import time

import pytest

from harness import CHAT, MODEL, answer, chat, hold, prose, reply_with, run_kvroute, worker_urls
from harness.holds import (
    CACHE_TOKENS,
    HELD,
    PROMPT_BYTES,
    RESIDENTS,
    begin_held,
    fill_cache,
    name_of,
    prompt,
    state_cache_size,
    teach_reuse,
    waits_for,
)
from harness.store import received, wait_for_records

WAITING = "vllm:num_requests_waiting"


@pytest.fixture
def start_taught(engine, start_router):
    def start(**flags):
        state_cache_size(engine)
        router = start_router(worker_urls(engine), **flags)
        router.wait_for_metric("kvroute_engine_cache_tokens", CACHE_TOKENS)
        teach_reuse(router, engine)
        return router

    return start


def latest_decision(router):
    return router.get("/kvroute/decisions").json()["decisions"][0]


def test_a_cold_prompt_waits_for_room_while_warm_and_small_ones_pass(engine, start_taught):
    router = start_taught()
    residents = fill_cache(router, engine)
    cold = begin_held(router, prompt("cold"))

    for body in (prompt(RESIDENTS[0]), chat("small")):
        router.begin(CHAT, body)
        residents.append(engine.next_exchange())
        assert residents[-1].json() == body
    assert router.metrics().value(HELD) == 1

    engine.script = answer
    for exchange in residents:
        answer(exchange)
    assert cold.read_response().status == 200
    assert router.wait_until_idle().value(HELD) == 0


def test_a_hold_shows_everywhere_with_its_model_and_reason(engine, start_taught):
    router = start_taught()
    fill_cache(router, engine)
    assert waits_for(router, prompt("cold")) == "cache_room"
    assert waits_for(router, prompt(RESIDENTS[0])) is None
    assert router.metrics().value(WAITING) is None
    client = begin_held(router, prompt("cold"))
    router.wait_until(lambda: latest_decision(router)["waits_for"] == "cache_room", "the record")

    metrics = router.metrics()
    assert metrics.value(HELD, model=MODEL, reason="cache_room") == 1
    assert metrics.value(WAITING, model_name=MODEL) == 1
    assert metrics.value("kvroute_requests_queued") - metrics.value("kvroute_requests_held") == 1
    holds = router.get("/kvroute/status").json()["holds"]
    assert holds == [{"model": MODEL, "reason": "cache_room", "value": 1}]
    assert f" 1  {MODEL} cache_room\n" in run_kvroute("status", router.url).stdout

    client.close()
    router.wait_for_metric(HELD, 0)
    assert router.metrics().value(WAITING) is None
    told = latest_decision(router)
    assert (told["held_for"], told["attempt_count"]) == ("cache_room", 0)


def test_an_adapters_held_requests_wait_under_the_base_models_name(engine, start_router):
    (base,) = engine.cards()
    cards = [base, base | {"id": "adapter", "parent": MODEL}]
    engine.routes["/v1/models"] = reply_with({"data": cards})
    engine.script = hold
    router = start_router(worker_urls(engine), ttft_objective=10)
    router.begin(CHAT, prompt("first", model="adapter", stream=True))
    engine.next_exchange()
    begin_held(router, prompt("second", model="adapter", stream=True))

    metrics = router.metrics()
    assert metrics.value(HELD, model="adapter") == 1
    assert [sample.labels for sample in metrics.select(WAITING)] == [{"model_name": MODEL}]


def test_nothing_is_held_for_a_size_that_is_only_assumed(engine, start_router):
    router = start_router(worker_urls(engine))
    teach_reuse(router, engine)
    (told,) = router.get("/kvroute/status").json()["engines"]
    assert told["cache_size_source"] == "assumed"

    for number in range(int(1.5 * told["cache_tokens"] / (PROMPT_BYTES / 4))):
        router.begin(CHAT, prompt(f"cold{number}"))
        engine.next_exchange()
    assert router.metrics().value("kvroute_queue_seconds_count") == 0


@pytest.mark.parametrize("flags", [{"max_hold": 0}, {"policy": "cache_aware"}], ids=str)
def test_these_send_everything_at_once(engine, start_taught, flags):
    router = start_taught(**flags)
    fill_cache(router, engine)
    router.begin(CHAT, prompt("cold"))
    assert name_of(engine.next_exchange()) == "cold"
    assert router.metrics().value("kvroute_queue_seconds_count") == 0


def test_a_hold_ends_at_its_limit_and_not_at_the_queues(engine, start_taught):
    router = start_taught(max_hold=0.3, queue_timeout_secs=0.05, queue_size=0)
    fill_cache(router, engine)
    client = router.begin(CHAT, prompt("cold"))
    answer(engine.next_exchange())
    assert client.read_response().status == 200
    told = latest_decision(router)
    assert told["held_for"] == "cache_room"
    assert told["attempts"][0]["sent_s"] >= 0.29


def test_held_requests_are_served_after_sigterm(engine, start_taught):
    router = start_taught(threads=2)
    residents = fill_cache(router, engine)
    clients = [begin_held(router, prompt(f"cold{number}")) for number in range(4)]
    engine.script = answer
    router.send_signal(signal.SIGTERM)
    assert [client.read_response().status for client in clients] == [200] * 4

    for exchange in residents:
        answer(exchange)
    assert router.wait_for_exit() == 0


def test_held_requests_go_on_when_their_bodies_near_the_budget(engine, start_taught):
    router = start_taught(max_buffered_bytes=10 * PROMPT_BYTES - PROMPT_BYTES // 2)
    fill_cache(router, engine)
    clients = [begin_held(router, prompt(f"cold{number}")) for number in range(3)]
    clients.append(router.begin(CHAT, prompt("cold3")))

    # An engine that begins no reply leaves the bodies in memory, so every hold must end.
    for exchange in [engine.next_exchange() for _ in clients]:
        answer(exchange)
    assert [client.read_response().status for client in clients] == [200] * 4


def test_a_clients_retry_keeps_its_place(engine, start_taught):
    router = start_taught(threads=1, log_level="debug")
    fill_cache(router, engine)
    first = begin_held(router, prompt("retried"))
    begin_held(router, prompt("later"), {"X-Request-Id": "later"})
    first.close()
    router.wait_for_metric(HELD, 1)
    begin_held(router, prompt("retried"), {"X-Request-Id": "retried"})

    # The log has the order of sending, which two new connections to the engine need not keep.
    router.send_signal(signal.SIGTERM)
    router.wait_for_output(r"(?s)request retried goes to .*request later goes to ")


def test_held_requests_go_to_an_engine_that_joins(engine, start_engine, start_taught):
    router = start_taught()
    fill_cache(router, engine)
    client = begin_held(router, prompt("cold"))
    added = start_engine()
    state_cache_size(added)
    assert router.post(f"/add_worker?url={added.url}", b"").status == 200
    assert client.read_response().headers.get("x-engine") == added.url


def test_a_replica_keeps_room_for_the_others_open_requests(engine, start_replica):
    state_cache_size(engine)
    here, there = start_replica([engine]), start_replica([engine])
    teach_reuse(here, engine)
    residents = fill_cache(there, engine)
    wait_for_records(here, "placement", len(residents))
    cold = begin_held(here, prompt("cold"))

    engine.script = answer
    for exchange in residents:
        answer(exchange)
    assert cold.read_response().status == 200
    wait_for_records(here, "end", len(residents))


@pytest.mark.parametrize("ending", ["clients_leave", "replica_hangs"])
def test_a_replica_leaves_cache_room_to_anothers_longer_line(engine, start_replica, ending):
    state_cache_size(engine)
    here, there = (start_replica([engine], shared_state_timeout=2) for _ in range(2))
    teach_reuse(here, engine)
    teach_reuse(there, engine)
    for name in RESIDENTS[:3]:
        there.begin(CHAT, prompt(name, stream=True))
        engine.next_exchange()
    wait_for_records(here, "placement", received(there, "placement") + 3)
    assert waits_for(here, prompt("fits")) is None

    clients = [begin_held(there, chat(prose(n, 2 * PROMPT_BYTES))) for n in range(4)]
    here.wait_until(lambda: waits_for(here, prompt("fits")) == "cache_room", "the other's line")
    yielding = begin_held(here, prompt("fits"))

    engine.script = answer
    if ending == "replica_hangs":
        there.send_signal(signal.SIGSTOP)
    try:
        for client in clients:
            client.close()
        assert yielding.read_response().status == 200
    finally:
        there.send_signal(signal.SIGCONT)


def in_string(**hints):
    return {"vllm_xargs": {"agentic_context": json.dumps(hints)}}


@pytest.mark.parametrize(
    ("fields", "headers"),
    [
        (in_string(session_id="ours"), {}),
        ({"vllm_xargs": {"agentic_context": {"program_id": "ours"}}}, {}),
        ({"agent_hint": {"session_id": "ours"}}, {}),
        ({"vllm_xargs": {"agentic_context": "{broken"}}, {"x-claude-code-session-id": "ours"}),
    ],
    ids=["string", "object", "agent_hint", "header"],
)
def test_a_finished_session_makes_room(engine, start_taught, fields, headers):
    router = start_taught(enable_program_scheduling=True, policy="cache_aware")
    assert router.get("/scheduling/diagnostics").json() == {"enabled": True, "held": 0}
    ours, *_ = fill_cache(router, engine, fields, headers)
    assert ours.json() == prompt(RESIDENTS[0], stream=True, **fields)
    begin_held(router, prompt("cold"))

    assert router.post("/finish_session?session_id=another", b"").status == 200
    assert waits_for(router, prompt("cold")) == "cache_room"
    assert router.post("/finish_session?session_id=ours", b"").status == 200
    assert name_of(engine.next_exchange()) == "cold"


@pytest.mark.parametrize(("expected_resume", "reason"), [(True, "cache_room"), (False, None)])
def test_a_last_turn_leaves_nothing_worth_keeping(engine, start_taught, expected_resume, reason):
    router = start_taught(enable_program_scheduling=True)
    for _ in range(2):
        time.sleep(1)  # After returns from such pauses, idle blocks are kept for as long.
        teach_reuse(router, engine)

    ours, *_ = fill_cache(router, engine, in_string(expected_resume=expected_resume))
    answer(ours)
    router.wait_for_metric("kvroute_requests_in_flight", len(RESIDENTS) - 1)
    assert waits_for(router, prompt("cold")) == reason
