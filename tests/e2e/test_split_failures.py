"""Refusals, dead engines and departed clients in a split fleet."""

import pytest

from harness import CHAT, DONE, answer, assert_error, chat, encode, hold, reply_with, token
from harness.split import (
    FLOWS,
    MOONCAKE,
    MORIIO_WRITE,
    NIXL,
    ORCHESTRATED,
    P2P_NCCL,
    SGLANG,
    legs_counted,
    over,
    prefilled,
    transfer_address,
    transfer_params,
)

pytest_plugins = ["harness.split"]

REFUSAL = b'{"error": {"message": "in the engine\'s own words" }}'
RETRY = "retry/backend_error"
ROLES = pytest.mark.parametrize("role", ["prefill", "decode"])


def refuse(status):
    return reply_with(REFUSAL, status, headers={"Retry-After": "7"})


def assert_refused(response, status):
    assert (response.status, response.body) == (status, REFUSAL)
    assert response.headers.get("retry-after") == "7"
    assert response.headers.get("content-type") == "application/json"


def of_role(fleet, role):
    return getattr(fleet, role + "s")


@over(*FLOWS)
def test_a_refused_prefill_is_returned_while_decode_would_wait_for_ever(flow, start_fleet, route):
    fleet = start_fleet(flow, prefills=2)
    fleet.hold()
    router = route(fleet)
    client = router.begin(CHAT, chat("hello", stream=True))
    prefill = fleet.next_prefill()
    decode = fleet.next_decode() if flow.together else None
    refuse(400)(prefill)
    assert_refused(client.read_response(), 400)
    if decode:
        decode.wait_until_abandoned()
    assert legs_counted(router).total() == 1 + flow.together
    assert len(fleet.decode.exchanges) == flow.together


@over(NIXL, SGLANG, MORIIO_WRITE, ORCHESTRATED)
def test_a_refused_decode_is_returned_and_ends_a_prefill_still_running(flow, start_fleet, route):
    fleet = start_fleet(flow, decodes=2)
    fleet.hold()
    router = route(fleet)
    client = router.begin(CHAT, chat("hello", stream=True))
    prefill = fleet.next_prefill()
    if not flow.together:
        prefilled(prefill)
    refuse(422)(fleet.next_decode())
    assert_refused(client.read_response(), 422)
    if flow.together:
        prefill.wait_until_abandoned()
    assert legs_counted(router) == {"primary/prefill": 1, "primary/decode": 1}


def test_a_refused_prefill_outranks_a_decode_that_has_begun(start_fleet, route):
    fleet = start_fleet(SGLANG)
    fleet.hold()
    router = route(fleet)
    client = router.begin(CHAT, chat("hello", stream=True))
    prefill, decode = fleet.next_legs()
    decode.start_stream()
    router.metrics()  # A round trip, in which the router has the chance to read it.
    refuse(400)(prefill)
    assert_refused(client.read_response(), 400)
    decode.wait_until_abandoned()
    router.wait_until_idle()


@ROLES
def test_a_passing_refusal_is_retried_within_the_role_and_the_last_is_returned(
    role, start_fleet, route
):
    fleet = start_fleet(**{role + "s": 2})
    router = route(fleet, policy="roundrobin")
    engines = of_role(fleet, role)
    statuses = [408, 429, 500, 502, 503, 504]
    for number, status in enumerate(statuses, start=1):
        for engine in engines:
            engine.script = refuse(status)
        assert_refused(router.post(CHAT, chat("hello")), status)
        assert [len(engine.exchanges) for engine in engines] == [number, number]
    assert legs_counted(router)[RETRY] == len(statuses)


@over(NIXL, SGLANG)
@ROLES
def test_another_engine_serves_what_one_is_too_busy_for(flow, role, start_fleet, route):
    fleet = start_fleet(flow, **{role + "s": 2})
    busy = of_role(fleet, role)[0]
    busy.script = refuse(503)
    router = route(fleet, policy="roundrobin")
    for _ in range(2):
        assert router.served_by(CHAT, chat("hello")) != busy.url
    assert busy.exchanges
    assert legs_counted(router)[RETRY] >= len(busy.exchanges)


@ROLES
@pytest.mark.parametrize(("flow", "options"), [(NIXL, ["--disable-retries"]), (ORCHESTRATED, [])])
def test_a_refusal_is_final_where_statuses_are_not_retried(flow, options, role, start_fleet, route):
    fleet = start_fleet(flow, prefills=2, decodes=2)
    for engine in of_role(fleet, role):
        engine.script = refuse(503)
    assert_refused(route(fleet, *options).post(CHAT, chat("hello")), 503)
    assert sum(len(engine.exchanges) for engine in of_role(fleet, role)) == 1


def test_a_dead_prefill_engine_is_retried_on_another(start_fleet, route):
    fleet = start_fleet(prefills=2)
    fleet.hold()
    router = route(fleet)
    client = router.begin(CHAT, chat("hello"))
    first = fleet.next_prefill()
    first.engine.stop()
    second = fleet.next_prefill()
    assert second.engine is not first.engine
    ids = [leg.json()["kv_transfer_params"]["transfer_id"].encode() for leg in (first, second)]
    assert ids[0] != ids[1] and second.body == first.body.replace(*ids)
    prefilled(second)
    decode = fleet.next_decode()
    assert decode.json()["kv_transfer_params"] == transfer_params(second.engine)
    answer(decode)
    assert client.read_response().status == 200
    assert legs_counted(router) == {"primary/prefill": 1, RETRY: 1, "primary/decode": 1}


@over(NIXL, MOONCAKE)
def test_a_dead_decode_engine_is_retried_without_a_second_prefill(flow, start_fleet, route):
    fleet = start_fleet(flow, decodes=2)
    fleet.hold()
    router = route(fleet)
    client = router.begin(CHAT, chat("hello"))
    prefilled(fleet.next_prefill())
    first = fleet.next_decode()
    first.engine.stop()
    second = fleet.next_decode()
    assert second.engine is not first.engine and second.body == first.body
    answer(second)
    assert client.read_response().status == 200
    assert legs_counted(router) == {"primary/prefill": 1, "primary/decode": 1, RETRY: 1}


@over(SGLANG, MORIIO_WRITE)
@ROLES
def test_legs_that_run_together_start_again_as_a_new_pair(flow, role, start_fleet, route):
    def transfer(leg):
        body = leg.json()
        return body.get("bootstrap_room") or body["kv_transfer_params"]["transfer_id"]

    fleet = start_fleet(flow, **{role + "s": 2})
    fleet.hold()
    router = route(fleet)
    client = router.begin(CHAT, chat("hello"))
    first = fleet.next_legs()
    dead, partner = first if role == "prefill" else reversed(first)
    dead.engine.stop()
    partner.wait_until_abandoned()

    prefill, decode = fleet.next_legs()
    assert dead.engine not in (prefill.engine, decode.engine)
    assert transfer(prefill) == transfer(decode) != transfer(dead)
    prefilled(prefill)
    answer(decode)
    assert client.read_response().status == 200
    assert legs_counted(router).total() == 4


def test_a_prefill_that_was_addressed_to_a_dead_decode_engine_is_done_again(start_fleet, route):
    fleet = start_fleet(P2P_NCCL, decodes=2)
    for engine in fleet.decodes:
        engine.script = hold
    router = route(fleet)
    client = router.begin(CHAT, chat("hello"))
    _, first = fleet.next_legs()
    first.engine.stop()
    prefill, decode = fleet.next_legs()
    assert prefill.headers.get("x-request-id") == decode.headers.get("x-request-id")
    assert f"_{transfer_address(decode.engine)}_" in prefill.headers.get("x-request-id")
    answer(decode)
    assert client.read_response().status == 200
    router.wait_until_idle()


@over(NIXL, SGLANG)
@ROLES
def test_with_no_live_engine_of_a_role_the_request_fails_at_once(flow, role, start_fleet, route):
    fleet = start_fleet(flow, prefills=2, decodes=2)
    if flow.together:
        fleet.hold()
    router = route(fleet)
    for engine in of_role(fleet, role):
        engine.stop()
    assert_error(router.post(CHAT, chat("hello")), 502)
    router.wait_until_idle()
    if flow.together:
        for exchange in [x for engine in fleet.engines for x in engine.exchanges]:
            exchange.wait_until_abandoned()


def test_a_prefill_reply_that_is_cut_short_is_a_bad_gateway(start_fleet, route):
    def cut_short(exchange):
        exchange.start_stream(content_type="application/json")
        exchange.send(encode({"kv_transfer_params": {}}))
        exchange.drop()

    fleet = start_fleet()
    router = route(fleet)
    fleet.prefill.script = cut_short
    assert_error(router.post(CHAT, chat("hello")), 502)
    router.wait_until_idle()
    assert fleet.decode.exchanges == []


@over(NIXL, SGLANG)
def test_a_prefill_that_never_answers_times_out(flow, start_fleet, route):
    fleet = start_fleet(flow)
    fleet.hold()
    router = route(fleet, request_timeout_secs="200ms")
    assert_error(router.post(CHAT, chat("hello")), 504)
    for exchange in fleet.next_legs() if flow.together else [fleet.next_prefill()]:
        exchange.wait_until_abandoned()
    router.wait_until_idle()


def test_a_decode_stream_that_breaks_ends_in_an_error_and_is_not_repeated(start_fleet, route):
    fleet = start_fleet(decodes=2)
    fleet.hold()
    router = route(fleet, disable_stream_continuation=True)
    client = router.begin(CHAT, chat("hello", stream=True))
    prefilled(fleet.next_prefill())
    decode = fleet.next_decode()
    decode.start_stream()
    decode.send(token("Hi"))
    response = client.read_head()
    assert response.next_event() == token("Hi")
    decode.drop()
    last = response.next_event()
    assert b'"error"' in last and last != DONE
    assert legs_counted(router) == {"primary/prefill": 1, "primary/decode": 1}


@over(NIXL, SGLANG, P2P_NCCL)
def test_a_departed_client_ends_every_leg_and_no_engine_is_blamed(flow, start_fleet, route):
    fleet = start_fleet(flow)
    fleet.hold()
    router = route(fleet)
    for stage in ("prefill", "decode", "stream"):
        client = router.begin(CHAT, chat("hello", stream=True))
        open_legs = list(fleet.next_legs()) if flow.together else [fleet.next_prefill()]
        if stage != "prefill":
            prefilled(open_legs.pop(0))
            open_legs = open_legs or [fleet.next_decode()]
        if stage == "stream":
            open_legs[0].start_stream()
            open_legs[0].send(token("Hi"))
            client.read_head().next_event()
        client.close()
        for leg in open_legs:
            leg.wait_until_abandoned()
        router.wait_until_idle()

    assert len(fleet.decode.exchanges) == (3 if flow.together else 2)
    assert router.metrics().total("vllm:request_errors_total") == 0
    assert RETRY not in legs_counted(router)
