"""What each connector sends to the prefill engine and to the decode engine."""

import re
from unittest.mock import ANY

import pytest

from harness import CHAT, MODEL, Part, answer, chat, encode, multipart, prose, reply_with
from harness.split import (
    FLOWS,
    MOONCAKE,
    MORIIO_READ,
    MORIIO_WRITE,
    NIXL,
    ORCHESTRATED,
    P2P_NCCL,
    SGLANG,
    STACK,
    TP_SIZES,
    legs_counted,
    over,
    prefilled_for_push,
    transfer_address,
    transfer_params,
)

pytest_plugins = ["harness.split"]

PARAMS = "kv_transfer_params"
SENDS = {"do_remote_decode": True, "do_remote_prefill": False}
RECEIVES = {"do_remote_decode": False, "do_remote_prefill": True}
NO_BLOCKS = {"remote_engine_id": None, "remote_block_ids": None}
NIXL_PREFILL = SENDS | NO_BLOCKS | {"remote_host": None, "remote_port": None, "transfer_id": ANY}

ASKED = chat(
    "hello",
    stream=True,
    stream_options={"include_usage": True},
    max_tokens=50,
    max_completion_tokens=60,
    min_tokens=5,
)
ONE_TOKEN = chat("hello", stream=False, max_tokens=1, max_completion_tokens=1, min_tokens=1)


def legs(router, fleet, body, target=CHAT, headers=()):
    assert router.served_by(target, body, headers) == fleet.decode.url
    return fleet.next_legs()


def bodies(router, fleet, body, target=CHAT):
    return [leg.json() for leg in legs(router, fleet, body, target)]


@over(NIXL, P2P_NCCL)
def test_nixl_hands_the_prefills_parameters_to_decode(flow, start_fleet, route):
    fleet = start_fleet(flow)
    prefill, decode = bodies(route(fleet), fleet, ASKED | {PARAMS: {"the client's": 1}})
    assert prefill == ONE_TOKEN | {PARAMS: NIXL_PREFILL}
    assert decode == ASKED | {PARAMS: transfer_params(fleet.prefill)}


@over(NIXL, ORCHESTRATED)
def test_decode_gets_the_clients_bytes_if_prefill_gives_no_parameters(flow, start_fleet, route):
    fleet = start_fleet(flow)
    router = route(fleet)
    for reply in ({"choices": [{PARAMS: {"nested": 1}}]}, {PARAMS: None}, b"not JSON"):
        fleet.prefill.script = reply_with(reply)
        assert legs(router, fleet, ASKED)[1].body == encode(ASKED)


def test_nixl_push_runs_the_legs_together_once_it_has_been_seen(start_fleet, route):
    of_engine = {"pp_size": 2, "dcp_size": 4, "not_yet_invented": [1]}
    of_request = {"remote_request_id": "chatcmpl-1", "remote_num_tokens": 9}
    fleet = start_fleet()
    fleet.prefill.script = lambda leg: prefilled_for_push(leg, **of_engine, **of_request)
    router = route(fleet)
    transfers = set()

    def pushed_by(prefill, **changes):
        transfers.add(transfer := prefill.json()[PARAMS]["transfer_id"])
        named = {"transfer_mode": "push", "transfer_id": transfer}
        return transfer_params(fleet.prefill, **named, **of_engine, **changes)

    prefill, decode = legs(router, fleet, ASKED)
    assert decode.json() == ASKED | {PARAMS: pushed_by(prefill, **of_request)}

    fleet.hold()
    for known_port in (5600, 5601):  # Each reply refreshes what is known.
        client = router.begin(CHAT, ASKED)
        prefill, decode = fleet.next_legs()
        assert prefill.json() == ONE_TOKEN | {PARAMS: NIXL_PREFILL}
        request_id = decode.headers.get("x-request-id")
        expected = pushed_by(prefill, remote_port=known_port, remote_request_id=request_id)
        del expected["remote_block_ids"]
        assert decode.json() == ASKED | {PARAMS: expected}
        prefilled_for_push(prefill, remote_port=5601, **of_engine, **of_request)
        answer(decode)
        assert client.read_response().status == 200
    assert len(transfers) == 3


def test_the_orchestrated_logic_names_a_push_on_both_legs(start_fleet, route):
    fleet = start_fleet(ORCHESTRATED)
    fleet.prefill.script = prefilled_for_push
    prefill, decode = bodies(route(fleet), fleet, ASKED)
    assert prefill[PARAMS]["transfer_id"] == decode[PARAMS]["transfer_id"] != ""


def test_mooncake_names_one_transfer_and_the_bootstrap_server(start_fleet, route):
    fleet = start_fleet(MOONCAKE)
    router = route(fleet)
    transfers = set()
    for _ in range(2):
        prefill, decode = bodies(router, fleet, ASKED)
        transfer = {"transfer_id": prefill[PARAMS]["transfer_id"]}
        assert re.fullmatch(r"xfer-\w{8}(-\w{4}){3}-\w{12}", transfer["transfer_id"])
        assert prefill == ONE_TOKEN | {PARAMS: SENDS | transfer}
        peer = {
            "remote_bootstrap_addr": fleet.bootstraps[fleet.prefill].url,
            "remote_engine_id": f"engine-{fleet.prefill.port}-0",
        }
        assert decode == ASKED | {PARAMS: RECEIVES | transfer | peer}
        transfers.add(transfer["transfer_id"])
    assert len(transfers) == 2


def test_moriio_read_adds_the_size_to_the_prefills_parameters(start_fleet, route):
    fleet = start_fleet(MORIIO_READ)
    prefill, decode = bodies(route(fleet), fleet, ASKED)
    assert re.fullmatch("tx-[0-9a-f]{32}", prefill[PARAMS].pop("transfer_id"))
    assert prefill == ONE_TOKEN | {PARAMS: SENDS | NO_BLOCKS | {"remote_dp_size": 1}}
    assert decode == ASKED | {PARAMS: transfer_params(fleet.prefill, remote_dp_size=1)}


def test_moriio_write_tells_each_leg_the_size_of_the_other(start_fleet, route):
    fleet = start_fleet(MORIIO_WRITE)
    prefill, decode = bodies(route(fleet), fleet, ASKED)
    both = NO_BLOCKS | {"transfer_id": prefill[PARAMS]["transfer_id"], "remote_dp_size": 1}
    assert re.fullmatch("tx-[0-9a-f]{32}", both["transfer_id"])
    assert prefill == ONE_TOKEN | {PARAMS: SENDS | both | {"remote_tp_size": TP_SIZES["D"]}}
    assert decode == ASKED | {PARAMS: RECEIVES | both | {"remote_tp_size": TP_SIZES["P"]}}


def test_sglang_gives_both_legs_one_room_for_each_item(start_fleet, route):
    fleet = start_fleet(SGLANG)
    router = route(fleet)
    port = fleet.bootstraps[fleet.prefill].port
    rooms = []
    for target, body, batch in [
        (CHAT, ASKED, None),
        (CHAT, chat("hello", n=1), None),
        (CHAT, chat("hello", n=3), 3),
        ("/v1/completions", {"model": MODEL, "prompt": ["a", "b"]}, 2),
        ("/v1/completions", {"model": MODEL, "prompt": [1, 2, 3]}, None),
        ("/generate", {"input_ids": [[1], [2], [3], [4]]}, 4),
        ("/generate", {"input_ids": [1, 2]}, None),
    ]:
        prefill, decode = bodies(router, fleet, body, target)
        assert prefill == decode
        room = prefill.pop("bootstrap_room")
        added = {"bootstrap_host": "127.0.0.1", "bootstrap_port": port}
        assert prefill == body | {k: [v] * batch if batch else v for k, v in added.items()}
        assert not batch or len(room) == batch
        rooms += room if batch else [room]
    assert len(set(rooms)) == len(rooms)
    assert all(isinstance(room, int) and 0 <= room < 2**63 for room in rooms)


def test_sglang_with_no_bootstrap_port_says_null(start_fleet, start_router):
    fleet = start_fleet()
    naming = ["--prefill", fleet.prefill.url, "none", "--decode", fleet.decode.url]
    router = start_router([*SGLANG.flags, *naming])
    assert [body["bootstrap_port"] for body in bodies(router, fleet, ASKED)] == [None, None]


def test_disaggregated_prefill_passes_nothing_on(start_fleet, route):
    fleet = start_fleet(STACK)
    prefill, decode = legs(route(fleet), fleet, ASKED)
    assert prefill.json() == chat("hello", stream=False, max_tokens=1)
    assert decode.body == encode(ASKED)


def test_the_orchestrated_logic_names_the_prefill_engines_host(start_fleet, route):
    fleet = start_fleet(ORCHESTRATED)
    prefill, decode = bodies(route(fleet), fleet, ASKED)
    assert prefill == ONE_TOKEN | {PARAMS: NIXL_PREFILL}
    assert decode == ASKED | {PARAMS: transfer_params(fleet.prefill, remote_host="127.0.0.1")}


def test_each_endpoint_is_limited_to_one_token_in_its_own_way(start_fleet, route):
    fleet = start_fleet()
    router = route(fleet)
    one = {"max_tokens": 1, "min_tokens": 1}
    for target, body, limits in [
        ("/v1/completions", {"prompt": "a"}, one),
        ("/v1/completions", {"prompt": "a", "max_tokens": None, "min_tokens": 0}, one),
        ("/v1/messages", chat("a", max_tokens=9), one),
        ("/cohere/v2/chat", {"anything": [1]}, one),
        ("/v1/responses", {"input": "a", "max_output_tokens": 9}, {"max_output_tokens": 1}),
        ("/v1/responses", {"min_tokens": 5}, {"max_output_tokens": 1, "min_tokens": 1}),
        ("/inference/v1/generate", {"token_ids": [1]}, {"sampling_params": one}),
        ("/inference/v1/generate", {"sampling_params": {}}, {"sampling_params": one}),
        (
            "/inference/v1/generate",
            {"token_ids": [1], "sampling_params": {"max_tokens": 9, "seed": 4, "min_tokens": 3}},
            {"sampling_params": one | {"seed": 4}},
        ),
    ]:
        prefill, decode = bodies(router, fleet, body, target)
        assert prefill == body | limits | {"stream": False, PARAMS: NIXL_PREFILL}, target
        assert decode == body | {PARAMS: transfer_params(fleet.prefill)}, target


def test_only_the_decode_leg_runs_in_the_background(start_fleet, route):
    fleet = start_fleet()
    body = {"input": "a", "background": True}
    prefill, decode = bodies(route(fleet), fleet, body, "/v1/responses")
    assert "background" not in prefill
    assert decode == body | {PARAMS: transfer_params(fleet.prefill)}


def test_an_unmarked_prefill_leg_has_no_budget_for_thinking(start_fleet, route):
    fleet = start_fleet(STACK)
    router = route(fleet)
    for thinking, is_kept in [
        ({"type": "enabled", "budget_tokens": 1024}, False),
        ({"type": "disabled"}, True),  # This one changes the prompt.
    ]:
        body = chat("a", max_tokens=2000, thinking=thinking)
        prefill, decode = bodies(router, fleet, body, "/v1/messages")
        assert (("thinking" in prefill), decode) == (is_kept, body)


def test_a_route_that_refuses_unknown_members_is_never_edited(start_fleet, route):
    fleet = start_fleet()
    router = route(fleet, "--policy", "priority")
    body = encode({"model": MODEL, "input": "a"})
    for target in ("/v1/decisions", "/v1/systemone", "/v1/not-yet-invented"):
        assert router.post(target, body, {"X-Request-Priority": -1}).status == 200
        assert fleet.next_decode().body == body
    assert fleet.prefill.exchanges == []


# No JSON library writes these back as they are.
UNTOUCHED = [
    b'"model" :\t"tiny-model"',
    b'"messages":[ {"content":"caf\\u00e9 \xc3\xa9 \\/ \\"max_tokens\\": 7", "role":"user"} ]',
    b'"temperature": 1.50E0',
    b'"seed": 123456789012345678901234567890',
    b'"extra": {"stream":true, "max_tokens": 7, "kv_transfer_params": -Infinity}',
]


@over(*FLOWS)
def test_bytes_outside_the_edits_are_untouched(flow, start_fleet, route):
    fleet = start_fleet(flow)
    router = route(fleet)
    edited = [b'"stream_options": {}', b'"max_tokens" : 50', b'"stream": true']
    large = b'"notes": "%s"' % prose("notes", 1_100_000).encode()
    for kept in (UNTOUCHED, [*UNTOUCHED, large]):
        members = [edited[0], *kept[:2], edited[1], *kept[2:], edited[2]]
        prefill, decode = legs(router, fleet, b" {\n" + b" ,\r\n".join(members) + b"\n}\n")
        for leg, expected in ((prefill, kept), (decode, members)):
            places = [leg.body.find(member) for member in expected]
            assert -1 not in places and places == sorted(places), leg.body[:600]
        assert prefill.json()["max_tokens"] == (50 if flow is SGLANG else 1)
        assert decode.json()["max_tokens"] == 50


def test_edits_hold_however_the_fields_are_written(start_fleet, route):
    fleet = start_fleet()
    router = route(fleet)
    limited = {"stream": False, "max_tokens": 1, "min_tokens": 1, PARAMS: NIXL_PREFILL}
    for body in [
        b"{}",
        b'{"stream_options":{}}',
        b'{"stream_options":{},"stream_options":null}',
        b'{"max_tokens":5,"stream":false,"max_tokens":6,"stream":true}',
        b'{"max\\u005ftokens":5,"\\u0073tream_options":{},"kv_transfer_param\\u0073":1}',
        b'\xef\xbb\xbf{"max_tokens":5 }',
    ]:
        prefill, decode = bodies(router, fleet, body)
        assert prefill == limited, body
        assert decode[PARAMS] == transfer_params(fleet.prefill), body


@over(NIXL, SGLANG, STACK, P2P_NCCL)
def test_both_legs_carry_the_clients_target_headers_and_credentials(flow, start_fleet, route):
    fleet = start_fleet(flow)
    router = route(fleet, api_key="engines-key")
    sent = {"Authorization": "Bearer mine", "X-Custom": "a, b", "traceparent": "00-1-2-01"}
    target = CHAT + "?api-version=1"
    for leg in legs(router, fleet, ASKED, target, sent | {"Accept-Encoding": "gzip"}):
        assert leg.target == target
        assert {name: leg.headers.get(name) for name in sent} == sent
        assert leg.headers.get("host") == f"127.0.0.1:{leg.engine.port}"
        assert leg.headers.get("accept-encoding") is None
    for leg in legs(router, fleet, ASKED):
        assert leg.headers.get("authorization") == "Bearer engines-key"


@over(NIXL, SGLANG, ORCHESTRATED)
def test_both_legs_carry_the_request_id_that_the_client_sees(flow, start_fleet, route):
    fleet = start_fleet(flow)
    router = route(fleet)
    for headers in ({}, {"X-Request-Id": "mine"}):
        seen = router.post(CHAT, ASKED, headers).headers.get("x-request-id")
        assert seen and seen == headers.get("X-Request-Id", seen)
        assert [leg.headers.get("x-request-id") for leg in fleet.next_legs()] == [seen, seen]


@over(P2P_NCCL, MORIIO_READ, MORIIO_WRITE)
def test_registered_engines_find_each_other_through_the_request_id(flow, start_fleet, route):
    fleet = start_fleet(flow, prefills=2, decodes=2)
    router = route(fleet, policy="random")
    ids = set()
    for _ in range(8):
        router.served_by(CHAT, ASKED, {"X-Request-Id": "mine"})
        prefill, decode = fleet.next_legs()
        ids.add(request_id := prefill.headers.get("x-request-id"))
        assert decode.headers.get("x-request-id") == request_id
        sender, receiver = transfer_address(prefill.engine), transfer_address(decode.engine)
        pattern = f"___prefill_addr_{sender}___decode_addr_{receiver}_[0-9a-f]{{32}}"
        assert re.fullmatch(pattern, request_id)
    assert len(ids) == 8


@over(NIXL, SGLANG, ORCHESTRATED)
def test_what_generates_nothing_takes_one_leg_to_a_decode_engine(flow, start_fleet, route):
    fleet = start_fleet(flow)
    router = route(fleet)
    form, form_headers = multipart(Part("model", MODEL), Part("file", b"RIFF", "a.wav"))
    requests = [
        ("POST", "/v1/embeddings", encode({"model": MODEL, "input": "a"}), {}),
        ("POST", "/v1/rerank", encode({"model": MODEL, "query": "a", "documents": ["b"]}), {}),
        ("POST", "/tokenize", encode({"model": MODEL, "prompt": "a"}), {}),
        ("POST", "/v1/messages/count_tokens", encode(chat("a")), {}),
        ("POST", "/v1/audio/transcriptions", form, form_headers),
        ("POST", "/v1/not-yet-invented", form, form_headers),
        ("GET", "/v1/responses/resp_1", None, {}),
    ]
    for method, target, body, headers in requests:
        assert router.request(method, target, body, headers).status == 200, target
        exchange = fleet.next_decode()
        assert (exchange.method, exchange.target, exchange.body) == (method, target, body or b"")
    assert fleet.prefill.exchanges == []
    assert legs_counted(router).total() == len(requests)


@pytest.mark.parametrize("body", [b'{"messages": [', b"[]"])
def test_a_malformed_body_takes_no_leg(body, start_fleet, route):
    fleet = start_fleet()
    router = route(fleet)
    assert router.post(CHAT, body).status == 400
    assert not legs_counted(router) and not fleet.prefill.exchanges and not fleet.decode.exchanges
