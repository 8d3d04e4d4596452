"""Learning prefill engines' ids from Mooncake's bootstrap servers."""

import re

import pytest

from harness import CHAT, chat, hold, reply_with, wait_until
from harness.settings import SettingsFile


def listing(*ids):
    return reply_with({str(rank): {"engine_id": name} for rank, name in enumerate(ids)})


def wait_for_id(router, target, name):
    router.wait_for_output(re.escape(f'engine {target} has the Mooncake id "{name}"'))


@pytest.fixture
def server(start_engine):
    """The bootstrap server of `engine`."""
    server = start_engine()
    server.routes["/query"] = listing("first")
    return server


@pytest.fixture
def decode(start_engine):
    return start_engine()


@pytest.fixture
def start_split(start_router, engine, server, decode):
    def start(kv_connector="mooncake", **options):
        engines = ["--prefill", engine.url, server.port, "--decode", decode.url]
        return start_router(
            engines, vllm_pd_disaggregation=True, kv_connector=kv_connector, **options
        )

    return start


def test_the_id_is_known_before_the_port_opens(engine, server, start_split):
    router = start_split(api_key="for-the-engines")
    assert f'{engine.url} has the Mooncake id "first"' in router.output.split("listening on")[0]
    assert not server.probes["/query"][0].headers.values("authorization")


def test_the_decode_engine_is_given_the_id(server, decode, start_split):
    server.routes["/query"] = listing('an "odd" id')
    assert start_split().served_by(CHAT, chat("hello")) == decode.url
    parameters = decode.next_exchange().json()["kv_transfer_params"]
    assert parameters["remote_engine_id"] == 'an "odd" id'
    assert parameters["remote_bootstrap_addr"] == server.url


def test_each_rank_has_its_own_id_or_else_any(engine, server, start_split):
    server.routes["/query"] = listing("first", "second")
    router = start_split(intra_node_data_parallel_size=3)
    for rank, name in enumerate(["first", "second", "first"]):
        wait_for_id(router, f"{engine.url}@{rank}", name)


@pytest.mark.parametrize(
    "script",
    [
        reply_with({"0": {"engine_id": "unready"}}, 503),
        reply_with("{"),
        listing(),
        listing(7, "", None, "x" * 254),
        hold,
    ],
    ids=["error", "broken", "empty", "unusable", "silent"],
)
def test_a_server_that_fails_is_asked_until_it_answers(engine, server, start_split, script):
    server.routes["/query"] = script
    router = start_split(health_check_timeout_secs=0.2 if script is hold else 5)
    router.wait_for_output("cannot learn the Mooncake id")
    assert "has the Mooncake id" not in router.output

    server.routes["/query"] = listing("late")
    wait_for_id(router, engine.url, "late")
    assert router.output.count("cannot learn") == 1


def test_a_restarted_engine_is_asked_again(engine, server, start_split):
    router = start_split(health_check_interval_secs=0.02)
    wait_for_id(router, engine.url, "first")
    engine.stop()
    router.wait_for_output("is unhealthy")
    engine.start()

    # The same id is news only to a router that had dropped it.
    router.wait_for_output(r'(?s)is unhealthy.*has the Mooncake id "first"')


def test_a_reload_to_another_flow_ends_the_asking(engine, server, decode, start_router, tmp_path):
    server.routes["/query"] = hold
    file = SettingsFile(tmp_path / "router.yaml")
    flags = ["--prefill", engine.url, server.port, "--decode", decode.url]
    flags += file.write({"vllm_pd_disaggregation": True})
    router = start_router(flags, kv_connector="mooncake", health_check_timeout_secs=600, wait=False)
    query = wait_until(lambda: server.probes["/query"], "a query")[0]

    assert not file.reload(router, {"pd_disaggregation": True})
    query.wait_until_abandoned()
    router.wait_until_listening()


def test_other_connectors_ask_nothing(engine, server, start_split):
    start_split(kv_connector="nixl", health_check_interval_secs=0.02)
    engine.wait_for_probes("/health", 5)
    assert not server.probes["/query"]
