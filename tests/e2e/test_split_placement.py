"""Which engines of a split fleet are chosen, when, and how the choices are counted."""

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    answer,
    assert_error,
    chat,
    encode,
    message,
    prose,
    reply_with,
    run_kvroute,
    token,
)
from harness.split import (
    FLOWS,
    MOONCAKE,
    NIXL,
    ORCHESTRATED,
    SGLANG,
    SPLIT,
    STACK,
    legs_counted,
    over,
    prefilled,
)

pytest_plugins = ["harness.split"]

PROMPT_PROBES = {"health_check_interval_secs": "20ms", "health_failure_threshold": 1}


def take_out(router, engine):
    engine.routes["/health"] = reply_with(status=503)
    router.wait_for_metric("vllm:healthy_pods_total", 0, server=engine.url)


@over(*FLOWS)
def test_each_leg_is_counted_once_as_it_is_sent(flow, start_fleet, route):
    fleet = start_fleet(flow)
    fleet.hold()
    router = route(fleet)
    algorithm = flow.flags[1] if flow.labelled else "least_delay"
    first, second = f"{algorithm}/primary/prefill", f"{algorithm}/primary/decode"

    client = router.begin(CHAT, chat("hello"))
    prefill = fleet.next_prefill()
    if flow.together:
        decode = fleet.next_decode()
        prefilled(prefill)
    else:
        assert router.metrics().decisions() == {first: 1}
        assert fleet.decode.exchanges == []
        prefilled(prefill)
        decode = fleet.next_decode()
    answer(decode)
    assert client.read_response().status == 200
    metrics = router.wait_until_idle()
    assert metrics.decisions() == {first: 1, second: 1}
    assert metrics.total("vllm_router_requests_total") == 1
    assert metrics.total("vllm:num_incoming_requests_total") == 1


def test_each_role_has_its_own_policy_and_keeps_its_fallbacks(start_fleet, route):
    router = route(
        start_fleet(prefills=2, decodes=2),
        prefill_policy="cache_aware",
        decode_policy="consistent_hash",
    )
    body = chat(prose("prompt", 2000))
    router.served_by(CHAT, body, {"X-Session-Id": "a"})
    assert router.metrics().decisions() == {
        "cache_aware/fallback/prefill": 1,
        "consistent_hash/primary/decode": 1,
    }
    router.served_by(CHAT, body)
    assert router.metrics().decisions() == {
        "cache_aware/fallback/prefill": 1,
        "cache_aware/primary/prefill": 1,
        "consistent_hash/primary/decode": 1,
        "consistent_hash/fallback/decode": 1,
    }


@over(STACK, ORCHESTRATED)
def test_the_disaggregated_logics_take_turns_in_each_role(flow, start_fleet, route):
    fleet = start_fleet(flow, prefills=2, decodes=3)
    router = route(fleet)
    for _ in range(6):
        router.served_by(CHAT, chat(prose("same", 2000)))
    assert [len(engine.exchanges) for engine in fleet.engines] == [3, 3, 2, 2, 2]


def test_a_disaggregated_logic_takes_a_policy_for_one_role(start_fleet, route):
    fleet = start_fleet(ORCHESTRATED, prefills=2, decodes=2)
    router = route(fleet, prefill_policy="least_delay")
    for _ in range(4):
        router.served_by(CHAT, chat(prose("same", 2000)))
    assert sorted(len(engine.exchanges) for engine in fleet.prefills) == [0, 4]
    assert [len(engine.exchanges) for engine in fleet.decodes] == [2, 2]


@over(NIXL, ORCHESTRATED)
def test_each_model_has_its_own_engines(flow, start_fleet, route):
    fleet = start_fleet(flow, prefills=2, decodes=2)
    fleet.prefills[1].models = fleet.decodes[1].models = ["other-model"]
    router = route(fleet)
    for side in (0, 1, 1, 0, 0):
        router.served_by(CHAT, chat("hello", model=[MODEL, "other-model"][side]))
        assert [leg.engine for leg in fleet.next_legs()] == fleet.engines[side::2]
    assert_error(router.post(CHAT, chat("hello", model="absent")), 404, "absent")


def test_later_turns_return_to_the_prefill_engine_that_holds_the_earlier(start_fleet, route):
    fleet = start_fleet(prefills=4, decodes=2)
    router = route(fleet)
    chats = [[message("system", "Be brief.")] for _ in range(8)]
    homes = {}
    for turn in range(3):
        for number in range(8) if turn == 0 else (3, 0, 6, 5, 1, 7, 2, 4):
            text = prose((number, turn), 400)
            call = {"id": "1", "function": {"name": "look_up", "arguments": text}}
            chats[number].append(message("user", [{"type": "text", "text": text}]))
            router.served_by(CHAT, chat(*chats[number]))
            engine = fleet.next_prefill().engine
            assert homes.setdefault(number, engine) is engine
            chats[number] += [message("assistant", None, tool_calls=[call]), message("tool", "ok")]
    assert set(homes.values()) == set(fleet.prefills)


def test_a_prefill_engine_with_a_backlog_is_passed_over(start_fleet, route):
    fleet = start_fleet(prefills=2)
    fleet.hold()
    router = route(fleet)
    router.begin(CHAT, chat(prose("long", 200_000)))
    busy = fleet.next_prefill().engine
    for number in range(3):
        router.begin(CHAT, chat(prose(number, 400)))
        assert fleet.next_prefill().engine is not busy


@over(NIXL, MOONCAKE)
def test_decode_is_chosen_after_prefill_by_the_context_it_carries(flow, start_fleet, route):
    fleet = start_fleet(flow, decodes=2)
    fleet.hold()
    router = route(fleet)

    def start_decoding(text):
        client = router.begin(CHAT, chat(text, stream=True))
        prefilled(fleet.next_prefill())
        decode = fleet.next_decode()
        decode.start_stream()
        decode.send(token("Hi"))
        client.read_head().next_event()
        return decode

    heavy = start_decoding(prose("heavy", 200_000))
    light = [start_decoding(prose(number, 2000)) for number in range(3)]
    assert all(decode.engine is not heavy.engine for decode in light)

    # The heavy request ends while the next is in prefill, and leaves its engine the better choice.
    router.begin(CHAT, chat("late"))
    prefill = fleet.next_prefill()
    heavy.finish(DONE)
    router.wait_for_metric("vllm:num_requests_running", 0, server=heavy.engine.url)
    prefilled(prefill)
    assert fleet.next_decode().engine is heavy.engine


@over(NIXL, SGLANG)
def test_the_prefill_lease_ends_with_prefill(flow, start_fleet, route):
    fleet = start_fleet(flow)
    fleet.hold()
    router = route(fleet)
    router.begin(CHAT, chat("hello"))
    prefill = fleet.next_prefill()
    assert router.metrics().value("vllm:num_requests_running", server=fleet.prefill.url) == 1
    prefilled(prefill)
    fleet.next_decode()
    router.wait_for_metric("vllm:num_requests_running", 0, server=fleet.prefill.url)
    assert router.metrics().value("vllm:num_requests_running", server=fleet.decode.url) == 1


@pytest.mark.parametrize("policy", ["least_delay", "roundrobin"])
def test_a_prompt_with_little_left_goes_straight_to_its_decode_engine(policy, start_fleet, route):
    fleet = start_fleet(decodes=3)
    router = route(fleet, decode_direct_tokens=200, prefill_policy=policy)
    opening = [prose("opening", 8000), message("assistant", "Yes.")]
    holder = router.served_by(CHAT, chat(opening[0]))
    fleet.next_legs()

    follow_up = chat(*opening, "And then?")
    assert router.served_by(CHAT, follow_up) == holder
    assert fleet.next_decode().body == encode(follow_up)
    assert legs_counted(router) == {"primary/prefill": 1, "primary/decode": 2}

    router.served_by(CHAT, chat(*opening, prose("much more", 4000)))
    assert legs_counted(router) == {"primary/prefill": 2, "primary/decode": 3}
    assert len(fleet.prefill.exchanges) == 2


def test_without_the_option_a_repeated_prompt_takes_both_legs(start_fleet, route):
    router = route(start_fleet())
    for _ in range(2):
        router.served_by(CHAT, chat(prose("same", 4000)))
    assert legs_counted(router) == {"primary/prefill": 2, "primary/decode": 2}


@over(NIXL, SGLANG, ORCHESTRATED)
@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_a_missing_role_is_named_before_anything_is_sent(flow, role, start_fleet, route):
    fleet = start_fleet(flow)
    router = route(fleet, **PROMPT_PROBES)
    take_out(router, getattr(fleet, role))
    assert_error(router.post(CHAT, chat("hello")), 503, role)
    assert not legs_counted(router)
    assert fleet.prefill.exchanges == fleet.decode.exchanges == []


def test_decode_serves_alone_while_no_prefill_engine_is_available(start_fleet, route):
    fleet = start_fleet()
    router = route(fleet, decode_fallback=True, **PROMPT_PROBES)
    take_out(router, fleet.prefill)
    body = chat("hello", stream=True, max_tokens=9)
    assert router.served_by(CHAT, body) == fleet.decode.url
    assert fleet.next_decode().body == encode(body)
    assert legs_counted(router) == {"fallback/decode": 1}

    fleet.prefill.routes["/health"] = reply_with()
    router.wait_for_metric("vllm:healthy_pods_total", 1, server=fleet.prefill.url)
    router.served_by(CHAT, body)
    assert legs_counted(router) == {"fallback/decode": 1, "primary/prefill": 1, "primary/decode": 1}


def test_decode_serves_alone_when_the_last_prefill_engine_proves_dead(start_fleet, route):
    fleet = start_fleet()
    router = route(fleet, decode_fallback=True)
    fleet.prefill.stop()
    assert router.served_by(CHAT, chat("hello")) == fleet.decode.url
    assert fleet.next_decode().json() == chat("hello")
    assert legs_counted(router) == {"primary/prefill": 1, "fallback/decode": 1}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([SPLIT, "--prefill", "URL"], "--decode"),
        (["--prefill", "URL", "--decode", "URL"], SPLIT),
        ([SPLIT, "--prefill", "URL", "70000", "--decode", "URL"], "70000"),
        ([SPLIT, "--prefill", "URL", "--decode", "URL", "--decode-policy", "best"], "best"),
        ([SPLIT, "--prefill", "URL", "--decode", "URL", "--kv-connector", "moriio"], "disc"),
    ],
)
def test_an_incomplete_fleet_is_refused_at_start(flags, complaint, engine):
    result = run_kvroute("--port", 0, *(engine.url if word == "URL" else word for word in flags))
    assert result.returncode != 0
    assert complaint in result.stderr
