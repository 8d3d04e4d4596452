"""The real vllm-router and kvroute answer the same management calls alike.

The differences that are named here are the deliberate ones, which docs/from-vllm-router.md lists.
"""

from contextlib import suppress
from types import SimpleNamespace

import pytest
import real_vllm_router

from downloads import install_peer
from harness import CHAT, MODEL, Client, chat, reply_with, worker_urls
from harness.management import worker_path

INFORMATION = ["/liveness", "/health", "/readiness", "/list_workers", "/workers", "/get_loads"]


def in_order(value):
    """Lists are by URL here, and in no promised order there."""
    if isinstance(value, dict):
        return {key: in_order(value[key]) for key in sorted(value)}
    return sorted(map(in_order, value), key=str) if isinstance(value, list) else value


class Pair:
    def __init__(self, real, ours):
        self.ports = real.port, ours.port

    def ask(self, method, target, body=None):
        """Each router's status, media type and content."""
        answers = []
        for port in self.ports:
            with Client(real_vllm_router.HOST, port) as client:
                response = client.request(method, target, body)
            kind = response.headers.get("content-type")
            assert response.headers.get("x-request-id").startswith("req-")

            # Outside its gateway mode, the real router never learns a worker's model.
            text = response.body.decode().replace('"model_id":"unknown"', f'"model_id":"{MODEL}"')
            response.body = text.encode()
            answers.append(
                (response.status, kind, in_order(response.json()) if "json" in kind else text)
            )
        return answers

    def assert_same(self, method, target, body=None):
        theirs, ours = self.ask(method, target, body)
        assert ours == theirs, target

    def assert_same_but_for_wording(self, method, target, body=None):
        theirs, ours = self.ask(method, target, body)
        for answer in (theirs, ours):
            if isinstance(answer[2], dict):
                assert answer[2].pop("error")
        assert ours[:2] == theirs[:2], target
        assert isinstance(ours[2], str) or ours[2] == theirs[2], target

    def assert_same_information(self):
        for path in INFORMATION:
            self.assert_same("GET", path)


@pytest.fixture
def engines(start_engines):
    engines = start_engines(3, script=reply_with({"said": "by an engine"}))
    for engine in engines:
        engine.routes["/get_load"] = reply_with({"load": 0})
    return engines


@pytest.fixture
def start_pair(start_router, cleanup, tmp_path):
    def start(arguments):
        arguments = [*arguments, "--worker-startup-timeout-secs", 2]
        fleet = SimpleNamespace(arguments=lambda _: arguments, registrations=list)
        program = install_peer("vllm-router")
        real = real_vllm_router.VllmRouter(program, fleet, [], tmp_path / "vllm-router.log")
        cleanup.callback(real.stop)

        def is_listening():
            with suppress(ConnectionRefusedError), Client(real_vllm_router.HOST, real.port):
                return True

        real.wait_until(is_listening, "it to listen", timeout=60)
        return Pair(real, start_router(arguments))

    return start


def test_information(engines, start_pair):
    pair = start_pair(worker_urls(*engines))
    pair.assert_same_information()
    for path in ("/get_model_info", "/get_server_info", "/health_generate"):
        pair.assert_same("GET", path)
    pair.assert_same("GET", worker_path(engines[0].url))
    pair.assert_same("GET", worker_path("http://127.0.0.1:1"))
    pair.assert_same("POST", "/finish_session?session_id=a%20b")
    pair.assert_same_but_for_wording("POST", "/finish_session")
    pair.assert_same_but_for_wording("GET", "/scheduling/diagnostics")


@pytest.mark.parametrize("source", ["x-session-id", "x-request-id"])
def test_sticky_sessions_spread_stay_and_finish(start_engines, start_pair, source):
    def place(client, name):
        before = [len(engine.exchanges) for engine in engines]
        assert client.request("POST", CHAT, chat("hello"), {source: name}).status == 200
        return next(e for e, count in zip(engines, before, strict=True) if len(e.exchanges) > count)

    engines = start_engines(3)
    for port in start_pair([*worker_urls(*engines), "--policy", "sticky_least_loaded"]).ports:
        with Client(real_vllm_router.HOST, port) as client:
            homes = {name: place(client, name) for name in "abc"}
            assert set(homes.values()) == set(engines)
            for name, home in homes.items():
                assert place(client, name) is home
                client.request("POST", f"/finish_session?session_id={name}")
                assert place(client, f"after-{name}") is home


def test_flushing(engines, start_pair):
    pair = start_pair(worker_urls(*engines))
    pair.assert_same("POST", "/flush_cache")
    assert all([e.path for e in engine.exchanges] == ["/flush_cache"] * 2 for engine in engines)
    engines[1].script = reply_with(status=500)
    pair.assert_same_but_for_wording("POST", "/flush_cache")


def test_adding_and_removing(engines, start_pair):
    first, second, third = engines
    pair = start_pair(worker_urls(first))
    for call in [
        ("POST", f"/add_worker?url={second.url}"),
        ("POST", "/workers", {"url": third.url, "priority": 1, "labels": {"a": "b"}}),
        ("POST", f"/remove_worker?url={first.url}"),
        ("DELETE", worker_path(second.url)),
    ]:
        for _ in range(2):  # The second time, it is there already or gone already.
            pair.assert_same(*call)
            pair.assert_same_information()

    first.stop()
    pair.assert_same_but_for_wording("POST", f"/add_worker?url={first.url}")
    pair.assert_same_but_for_wording("POST", "/workers", {"url": first.url})
    pair.assert_same_but_for_wording("POST", "/add_worker")
    pair.assert_same_information()
    assert [answer[0] for answer in pair.ask("POST", "/workers", {})] == [422, 400]


def test_ranks(engines, start_pair):
    first, second, _ = engines
    pair = start_pair([*worker_urls(first), "--intra-node-data-parallel-size", 2])
    pair.assert_same_information()
    pair.assert_same("GET", worker_path(f"{first.url}@1"))
    pair.assert_same("POST", f"/add_worker?url={second.url}")
    pair.assert_same("POST", f"/remove_worker?url={first.url}")
    pair.assert_same_information()


def test_a_split_fleet_of_named_ranks(engines, start_pair):
    """The real router leaves the rank in some URLs, where without a path it would be the host."""
    prefill, decode, _ = engines
    roles = ["--prefill", f"{prefill.url}/a@1", "--decode", f"{decode.url}/a@2"]
    pair = start_pair(["--vllm-pd-disaggregation", *roles, "--policy", "round_robin"])
    pair.assert_same("GET", "/list_workers")
    for port in pair.ports:
        with Client(real_vllm_router.HOST, port) as client:
            assert client.post(CHAT, chat("hello")).status == 200
    for engine, rank in (prefill, "1"), (decode, "2"):
        legs = [exchange for exchange in engine.exchanges if exchange.path == f"/a{CHAT}"]
        assert [leg.headers.get("x-data-parallel-rank") for leg in legs] == [rank] * 2


def test_a_split_fleet(engines, start_pair):
    prefill, decode, third = engines
    roles = ["--prefill", prefill.url, 9001, "--prefill", third.url, "--decode", decode.url]
    pair = start_pair(["--vllm-pd-disaggregation", *roles])
    pair.assert_same_information()
    pair.assert_same("GET", "/get_model_info")
    pair.assert_same("POST", f"/remove_worker?url={third.url}")
    pair.assert_same_information()
    pair.assert_same_but_for_wording("POST", f"/add_worker?url={third.url}")
    pair.assert_same_but_for_wording("POST", "/workers", {"url": third.url})

    assert [answer[0] for answer in pair.ask("GET", "/health_generate")] == [200, 200]
    assert [answer[0] for answer in pair.ask("POST", "/flush_cache")] == [200, 200]
    decode.script = reply_with(status=500)
    pair.assert_same_but_for_wording("POST", "/flush_cache")
