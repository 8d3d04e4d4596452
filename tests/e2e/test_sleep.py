"""Putting an engine to sleep through the router, and waking it."""

import pytest

from harness import CHAT, assert_error, chat, hold, prose, reply_with, static_backends
from harness.management import command, engine_id, let_sleep


@pytest.fixture
def engines(start_engines):
    return [let_sleep(engine) for engine in start_engines(2)]


def test_a_sleeping_engine_gets_no_requests_until_it_is_woken(engines, start_router):
    sleeper, other = engines
    router = start_router(static_backends(*engines), policy="roundrobin")
    named = f"id={engine_id(sleeper)}"

    assert command(router, f"/sleep?level=2&{named}&mode=wait").json() == {"status": "success"}
    assert sleeper.next_exchange().target == "/sleep?level=2&mode=wait"
    assert router.get(f"/is_sleeping?{named}").json() == {"is_sleeping": True}
    assert {router.served_by(CHAT, chat("hi")) for _ in range(3)} == {other.url}
    assert_error(router.post(f"{CHAT}?{named}", chat("hi")), 503, "asleep")

    assert command(router, f"/wake_up?{named}").json() == {"status": "success"}
    assert router.get(f"/is_sleeping?{named}").json() == {"is_sleeping": False}
    assert {router.served_by(CHAT, chat("hi")) for _ in range(2)} == {sleeper.url, other.url}


def test_an_engine_woken_in_parts_serves_only_after_the_last(engines, start_router):
    router = start_router(static_backends(engines[0]))
    named = f"id={engine_id(engines[0])}"
    command(router, f"/sleep?{named}")
    command(router, f"/wake_up?{named}&tags=weights")
    assert_error(router.post(CHAT, chat("hi")), 503)
    assert router.get("/readiness").status == 200  # Or no Service would carry the next call.
    command(router, f"/wake_up?{named}&tags=kv_cache")
    router.served_by(CHAT, chat("hi"))


@pytest.mark.parametrize("policy", ["least_delay", "cache_aware"])
def test_what_an_engine_held_before_it_slept_earns_nothing(engines, start_router, policy):
    router = start_router(static_backends(*engines), policy=policy)
    hit = f"{policy}/primary/cache_hit"
    during, after = chat(prose("during", 9000)), chat(prose("after", 9000))
    named = f"id={engine_id(engines[0])}"
    for body in (during, after):
        router.served_by(f"{CHAT}?{named}", body)
        assert router.served_by(CHAT, body) == engines[0].url
    assert router.metrics().decisions()[hit] == 2

    command(router, f"/sleep?{named}")
    assert router.served_by(CHAT, during) == engines[1].url
    command(router, f"/wake_up?{named}")
    router.served_by(CHAT, after)
    assert router.metrics().decisions()[hit] == 2


@pytest.mark.parametrize("ending", ["refusal", "hang-up"])
def test_an_engine_rests_while_it_is_told_to_sleep_and_returns_if_it_does_not(
    start_engines, start_router, ending
):
    sleeper, other = start_engines(2)
    router = start_router(static_backends(sleeper, other))
    body = chat(prose(1, 9000))
    router.served_by(f"{CHAT}?id={engine_id(sleeper)}", body)
    sleeper.next_exchange()

    usual, sleeper.script = sleeper.script, hold
    client = router.begin(f"/sleep?id={engine_id(sleeper)}", None)
    call = sleeper.next_exchange()
    sleeper.script = usual
    assert {router.served_by(CHAT, chat(prose(n, 99))) for n in range(2, 6)} == {other.url}

    if ending == "refusal":
        call.reply({"detail": "Not Found"}, 404)
        response = client.read_response()
        assert (response.status, response.json()) == (404, {"detail": "Not Found"})
    else:
        client.close()
        call.wait_until_abandoned()
    assert router.served_by(CHAT, body) == sleeper.url
    assert router.metrics().decisions()["least_delay/primary/cache_hit"] == 1


def test_the_engine_gets_its_own_key_and_the_body(engine, start_router):
    engine.script = reply_with()
    router = start_router(static_backends(engine), api_key="engines", admin_key="operators")
    target = f"/sleep?id={engine_id(engine)}"
    assert_error(router.post(target, None), 401, "--admin-key")

    response = router.post(target, {"a": 1}, {"Authorization": "Bearer operators", "X-Other": "1"})
    [seen] = engine.exchanges
    assert (response.status, seen.json()) == (200, {"a": 1})
    assert seen.headers.values("authorization") == ["Bearer engines"]
    assert seen.headers.values("x-request-id") == [response.headers.get("x-request-id")]
    assert seen.headers.values("x-other") == []


def test_faults_name_their_cause(engine, router):
    assert_error(router.post("/sleep", None), 400, r"\?id=")
    assert_error(router.get("/is_sleeping?id=nobody"), 400, "no engine has that id")
    assert_error(router.get("/sleep"), 405)
    engine.stop()
    assert_error(router.post(f"/wake_up?id={engine_id(engine)}", None), 502, "refused")
