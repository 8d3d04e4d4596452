"""Engines that register themselves over ZeroMQ."""

import socket

import msgpack
import pytest

from harness import CHAT, MODEL, chat, run_kvroute, wait_until
from harness.registration import Registrar, registration

SPLIT = "--vllm-pd-disaggregation"
DROPPED = "kvroute_feed_dropped_total"
RESTARTS = "kvroute_engine_restarts_total"


@pytest.fixture
def start_registry(start_router, cleanup):
    def start(*arguments, **options):
        router = start_router([SPLIT, *arguments], vllm_discovery_address="127.0.0.1:0", **options)
        return router, cleanup.enter_context(Registrar(router))

    return start


def test_registered_engines_join_and_their_models_are_learnt(start_engines, start_registry):
    prefill, decode = start_engines(2)
    router, registrar = start_registry()
    registrar.keep(registration(prefill, "P", unknown=[1]), registration(decode, "D"))
    registrar.wait_for_targets(prefill.url, decode.url)
    assert [model["id"] for model in router.get("/v1/models").json()["data"]] == [MODEL]


def test_health_fails_until_both_roles_have_registered(start_engines, start_registry):
    prefill, decode = start_engines(2)
    router, registrar = start_registry()
    assert router.get("/health").status == 503
    registrar.keep(registration(prefill, "P"))
    registrar.wait_for_targets(prefill.url)
    assert router.get("/health").status == 503

    registrar.keep(registration(prefill, "P"), registration(decode, "D"))
    wait_until(lambda: router.get("/health").body == b"OK", "both roles")


def test_both_legs_carry_the_addresses_last_registered(start_engines, start_registry):
    prefill, decode = start_engines(2)
    router, registrar = start_registry()
    registrar.send(registration(prefill, "P", rank=3, zmq_address="old:1"))
    registrar.keep(
        registration(prefill, "P", rank=3, zmq_address="new:1"),
        registration(decode, "D", zmq_address="other:2"),
    )
    registrar.wait_for_targets(f"{prefill.url}@3", decode.url)

    assert router.served_by(CHAT, chat("hello")) == decode.url
    for engine, rank in (prefill, ["3"]), (decode, []):
        headers = engine.next_exchange().headers
        assert headers.get("x-request-id").startswith(
            "___prefill_addr_new:1___decode_addr_other:2_"
        )
        assert headers.values("x-data-parallel-rank") == rank


def test_ranks_come_from_the_address_or_dp_size_or_the_flag(start_engines, start_registry):
    named, sized, single, plain = start_engines(4)
    _, registrar = start_registry(intra_node_data_parallel_size=2)
    registrar.keep(
        registration(named, "P", rank=4, dp_size=256),
        registration(sized, "D", dp_size=3),
        registration(single, "D", dp_size=1),
        registration(plain, "D"),
    )
    registrar.wait_for_targets(
        f"{named.url}@4",
        *(f"{sized.url}@{rank}" for rank in range(3)),
        single.url,
        *(f"{plain.url}@{rank}" for rank in range(2)),
    )


def test_silence_removes_a_rank_or_an_engine_but_none_given_by_flag(start_engines, start_registry):
    given, ranked, silent = start_engines(3)
    _, registrar = start_registry("--decode", given.url)
    registrar.send(
        registration(given, "D"), registration(ranked, "P", rank=1), registration(silent, "D")
    )
    registrar.keep(registration(ranked, "P", rank=0))
    staying = [given.url, f"{ranked.url}@0"]
    registrar.wait_for_targets(*staying, f"{ranked.url}@1", silent.url)
    registrar.wait_for_targets(*staying)

    registrar.send(registration(ranked, "P", rank=1), registration(silent, "P"))
    registrar.wait_for_targets(*staying, f"{ranked.url}@1", silent.url)


@pytest.mark.parametrize("change", [{"zmq_address": "elsewhere:1"}, {"type": "D"}])
def test_a_new_address_or_role_is_a_restart_and_a_repeat_is_not(engine, start_registry, change):
    router, registrar = start_registry()
    first = registration(engine, "P")
    registrar.send(first, first, first | change, first | change, b"the end")
    router.wait_for_metric(DROPPED, 1, feed="registration")
    assert router.metrics().total(RESTARTS, server=engine.url) == 1


def test_a_flag_has_the_last_word_on_a_role(engine, start_registry):
    router, registrar = start_registry("--decode", engine.url)
    registrar.send(registration(engine, "P"))
    router.wait_for_metric(DROPPED, 1, feed="registration", cause="role")


def test_the_first_valid_moriio_mode_holds(start_engines, start_registry):
    first, second, other = start_engines(3)
    router, registrar = start_registry(kv_connector="moriio")
    registrar.send(
        registration(other, "P"),
        registration(other, "P", transfer_mode="READ", tp_size=0),
        registration(first, "P", transfer_mode="WRITE"),
        registration(other, "D", transfer_mode="READ"),
        registration(second, "D", transfer_mode="WRITE"),
    )
    registrar.wait_for_targets(first.url, second.url)
    assert router.metrics().total(DROPPED, cause="malformed") == 2
    assert router.metrics().total(DROPPED, cause="mode") == 1


def test_malformed_messages_are_dropped_and_counted(start_engines, start_registry):
    refused, accepted = start_engines(2)
    good = registration(refused, "P")
    address = good["http_address"]
    wrong = {
        "type": [None, "p", "PD", 1],
        "http_address": [
            *(None, "", 7, refused.url, f" {address}", f"user@{address}", "x" * 600),
            *(address + tail for tail in ("/v1", "\r\nx: y", "\0", "@", "@-1", "@1@2", "@40000")),
        ],
        "zmq_address": [None, "", b"a:1", "a b", "a\r\nx:y", "a\0", "a\x7f", "é", "x" * 256],
        "tp_size": [0, -1, "2", 2**32],
        "dp_size": [0, 129, 1.5],
    }
    messages = [b"", b"\xc1", b"\xdd\xff\xff\xff\xff", msgpack.packb(good)[:-1], [good], "P"]
    messages += [good | {field: value} for field, values in wrong.items() for value in values]

    router, registrar = start_registry()
    registrar.send(*messages, registration(accepted, "D", zmq_address="x" * 255))
    registrar.wait_for_targets(accepted.url)
    assert router.metrics().total(DROPPED, feed="registration", cause="malformed") == len(messages)
    assert not refused.probes
    router.wait_for_output("dropped a registration")
    assert router.output.count("dropped a registration") == 1


def test_an_engine_has_room_for_only_so_many_ranks(engine, start_registry):
    router, registrar = start_registry()
    registrar.send(*(registration(engine, "P", rank) for rank in range(130)))
    router.wait_for_metric(DROPPED, 2, feed="registration", cause="full")
    registrar.wait_for_targets(*(f"{engine.url}@{rank}" for rank in range(128)))


@pytest.mark.parametrize(
    ("address", "cause"),
    [("127.0.0.1:{}", "cannot listen"), ("127.0.0.1", "HOST:PORT"), ("127.0.0.1:65536", "PORT")],
)
def test_an_address_that_cannot_be_bound_stops_the_start(address, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flag = "--vllm-discovery-address=" + address.format(taken.getsockname()[1])
        result = run_kvroute(SPLIT, flag, "--host", "127.0.0.1", "--port", 0)
    assert result.returncode != 0
    assert "--vllm-discovery-address" in result.stderr
    assert cause in result.stderr
