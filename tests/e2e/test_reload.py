"""Settings that change under a running router."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    answer,
    chat,
    hold,
    prose,
    reply_with,
    token,
    wait_until,
    worker_urls,
)
from harness.settings import RELOADS, SettingsFile, static_settings

SUCCESSFUL = "kvroute_config_last_reload_successful"
WORKERS = "vllm_router_active_workers"


@pytest.fixture
def file(tmp_path):
    return SettingsFile(tmp_path / "router.yaml")


def test_a_swapped_symbolic_link_is_noticed_as_kubernetes_does_it(
    start_engines, start_router, tmp_path
):
    def publish(version, engine):
        (tmp_path / version).mkdir()
        (tmp_path / version / "router.json").write_text(json.dumps(static_settings(engine)))
        (tmp_path / "..draft").symlink_to(version)
        (tmp_path / "..draft").replace(tmp_path / "..data")

    old, new = start_engines(2)
    publish("..1", old)
    (tmp_path / "router.json").symlink_to("..data/router.json")
    router = start_router(["--dynamic-config-json", tmp_path / "router.json"])
    assert router.served_by(CHAT, chat("hello")) == old.url

    publish("..2", new)
    router.wait_for_output(f"{old.url} is no longer named")
    assert router.served_by(CHAT, chat("hello")) == new.url
    assert router.metrics().value(RELOADS, result="success") == 1


def test_streams_load_and_cache_knowledge_outlast_a_reload(start_engines, start_router, file):
    leaving, *staying = engines = start_engines(4)
    router = start_router(file.write(static_settings(*engines, routing_logic="roundrobin")))
    streams = []
    for engine in engines:
        engine.script = hold
    for _ in engines:
        streams.append(router.begin(CHAT, chat("hello", stream=True)))
    exchanges = [engine.next_exchange() for engine in engines]
    for engine, exchange in zip(engines, exchanges, strict=True):
        exchange.start_stream()
        exchange.send(token("before"))
        engine.script = answer
    responses = [stream.read_head() for stream in streams]

    by_prefix = {"routing_logic": "prefixaware", "prefix_min_match_length": 1000}
    assert not file.reload(router, static_settings(*staying, **by_prefix))
    router.wait_for_output(f"{leaving.url} is no longer named")
    prompts = [chat(prose(seed, 2000)) for seed in range(9)]
    homes = [router.served_by(CHAT, prompt) for prompt in prompts]
    assert set(homes) <= {engine.url for engine in staying}

    assert not file.reload(router, static_settings(*staying[::-1], **by_prefix))
    assert [router.served_by(CHAT, prompt) for prompt in prompts[::-1]] == homes[::-1]
    assert router.metrics().decisions()["prefixaware/primary/prefix_match"] == len(prompts)
    for engine in staying:
        assert router.metrics().value("vllm_router_running_requests", worker=engine.url) == 1

    for exchange in exchanges:
        exchange.finish(token("after"), DONE)
    for response in responses:
        assert [response.next_event() for _ in range(3)] == [token("before"), token("after"), DONE]
    router.wait_until_idle()


def test_the_old_engines_serve_until_the_new_have_been_probed(start_engines, start_router, file):
    old, new = start_engines(2)
    new.routes["/health"] = hold
    router = start_router(file.write({"worker_urls": [old.url]}))
    assert not file.reload(router, {"worker_urls": [new.url]})
    assert router.served_by(CHAT, chat("hello")) == old.url

    wait_until(lambda: new.probes["/health"], "a probe")[0].reply()
    router.wait_for_output(f"{new.url} is healthy")
    router.wait_for_metric(WORKERS, 1)
    assert router.served_by(CHAT, chat("hello")) == new.url


def test_an_engine_can_be_given_another_model(engine, start_router, file):
    router = start_router(file.write(static_settings(engine)))
    assert not file.reload(router, static_settings(engine, static_models="other"))
    assert [card["id"] for card in router.get("/v1/models").json()["data"]] == ["other"]
    assert router.served_by(CHAT, chat("hello", model="other")) == engine.url
    assert router.post(CHAT, chat("hello")).status == 503


def test_an_alias_can_be_pointed_at_another_model(start_engine, start_router, file):
    a, b = start_engine(models=["a"]), start_engine(models=["b"])
    router = start_router(file.write(static_settings(a, b, static_aliases={"fast": "a"})))
    ids = [engine["engine_id"] for engine in router.get("/engines").json()]
    assert router.served_by(CHAT, chat("hello", model="fast")) == a.url
    assert not file.reload(router, static_settings(b, a, static_aliases="fast:b"))
    assert router.served_by(CHAT, chat("hello", model="fast")) == b.url
    assert [engine["engine_id"] for engine in router.get("/engines").json()] == ids


def test_workers_added_by_a_route_outlast_a_reload(start_engines, start_router, file):
    old, new, added = start_engines(3)
    router = start_router(file.write({"worker_urls": old.url}))
    assert router.post(f"/add_worker?url={added.url}", b"").status == 200
    assert not file.reload(router, {"worker_urls": new.url})
    router.wait_for_output(f"{old.url} is no longer named")
    assert set(router.get("/list_workers").json()["urls"]) == {new.url, added.url}


def test_a_bad_file_names_its_line_and_key_and_changes_nothing(start_engines, start_router, file):
    old, new = start_engines(2)
    good = static_settings(old, routing_logic="roundrobin")
    router = start_router(file.write(good))
    for fault, refusal in [
        ({"sesion_key": "x"}, "line 4: unknown key 'sesion_key'; did you mean session_key?"),
        ({"queue_size": "many"}, "line 4: queue_size cannot be 'many'"),
        ({"routing_logic": "fastest"}, "line 4: routing_logic: unknown policy"),
        ({"routing_logic": "session"}, "needs --session-key"),
        ({"threads": 3}, "line 4: threads cannot change without a restart"),
        ({"callbacks": "hooks.mine"}, "line 4: callbacks asks for what kvroute lacks"),
        ({"admin_allow": "everyone"}, "line 4: admin_allow cannot be 'everyone'"),
        ({"static_backend_health_checks": True}, "line 4: static_backend_health_checks needs"),
        ({"static_models": "m" * 600}, "line 3: static_models: cannot add the model"),
    ]:
        assert refusal in file.reload(router, static_settings(new) | fault)
    assert "is empty" in file.reload(router, "")
    assert "needs a restart" in file.reload(router, {"worker_urls": new.url})

    assert {router.served_by(CHAT, chat("hello")) for _ in range(2)} == {old.url}
    metrics = router.metrics()
    assert metrics.decisions() == {"roundrobin/primary/round_robin": 2}
    assert (metrics.value(SUCCESSFUL), metrics.value(WORKERS)) == (0, 1)
    assert metrics.value(RELOADS, result="failure") == 11
    assert not new.probes

    assert not file.reload(router, good)
    assert router.metrics().value(SUCCESSFUL) == 1


def test_a_part_that_cannot_start_undoes_the_whole_reload(
    start_engines, start_router, file, monkeypatch
):
    old, new = start_engines(2)
    monkeypatch.setenv("PYTHONHASHSEED", "random")  # Only LMCache's controller minds that.
    router = start_router(file.write(static_settings(old)))
    refusal = file.reload(router, static_settings(new, routing_logic="kvaware"))
    assert "PYTHONHASHSEED" in refusal
    assert router.served_by(CHAT, chat("hello")) == old.url
    assert router.metrics().decisions() == {"least_delay/primary/load_aware": 1}
    assert router.metrics().value(WORKERS) == 1


def test_limits_change_at_once_even_below_what_is_in_use(start_engine, start_router, file):
    engine = start_engine(script=hold)
    settings = {"worker_urls": engine.url, "queue_size": 0}
    router = start_router(file.write(settings))
    clients = [router.begin(CHAT, chat("hello")) for _ in range(2)]
    exchanges = [engine.next_exchange() for _ in clients]

    limits = {"max_concurrent_requests": 1, "max_payload_size": "1K"}
    assert not file.reload(router, settings | limits)
    assert router.post(CHAT, chat("hello")).status == 429
    assert router.post(CHAT, chat(prose(1, 2000))).status == 413

    assert not file.reload(router, settings | limits | {"queue_size": 1})
    clients.append(router.begin(CHAT, chat("hello")))
    router.wait_for_metric("kvroute_requests_queued", 1)
    assert not file.reload(router, settings)
    for exchange in [*exchanges, engine.next_exchange()]:
        answer(exchange)
    assert [client.read_response().status for client in clients] == [200] * 3


def test_retries_timeouts_and_the_log_level_change(start_engines, start_router, file):
    engines = start_engines(3, script=hold)
    settings = {"worker_urls": ", ".join(engine.url for engine in engines)}
    router = start_router(file.write(settings))
    assert not file.reload(router, settings | {"request_timeout_secs": "20ms"})
    assert router.post(CHAT, chat("hello")).status == 504

    for engine in engines:
        engine.script = reply_with(status=503)
    assert not file.reload(router, settings | {"retry_max_retries": 2})
    assert router.post(CHAT, chat("twice")).status == 503
    assert sum(b"twice" in e.body for engine in engines for e in engine.exchanges) == 2

    file.write(settings | {"log_level": "error"})
    router.send_signal(signal.SIGHUP)
    router.wait_until(lambda: router.metrics().value(RELOADS) >= 3, "a third reload")
    router.stop()
    assert "log_level" not in router.output


def test_sighup_reads_the_client_keys_again(engine, start_router, tmp_path):
    def statuses():
        keys = [{"Authorization": f"Bearer {key}"} for key in ("old", "new")]
        return [router.post(CHAT, chat("hello"), key).status for key in keys]

    keys = SettingsFile(tmp_path / "keys")
    keys.write("old\n")
    router = start_router(worker_urls(engine), client_api_keys_file=keys.path)
    assert statuses() == [200, 401]
    assert not keys.reload(router, "new\n")
    assert statuses() == [401, 200]


def test_probes_by_real_requests_start_and_stop(start_engine, start_router, file):
    engine = start_engine(script=reply_with(status=500))
    settings = static_settings(engine, static_model_types="chat")
    router = start_router(file.write(settings))
    assert not file.reload(router, settings | {"static_backend_health_checks": True})
    router.wait_for_output(f"fails requests for {MODEL}")
    engine.script = answer
    assert router.post(CHAT, chat("hello")).status == 503
    assert not file.reload(router, settings)
    assert router.served_by(CHAT, chat("hello")) == engine.url


def test_a_fleet_can_be_split_and_joined_with_a_request_between_its_legs(
    start_engines, start_router, file
):
    prefill, decode = start_engines(2)
    labels = {"static_model_labels": "p,d", "prefill_model_labels": "p", "decode_model_labels": "d"}
    plain = static_settings(prefill, decode, routing_logic="roundrobin", **labels)
    router = start_router(file.write(plain))

    assert not file.reload(router, plain | {"routing_logic": "disaggregated_prefill"})
    assert router.served_by(CHAT, chat("hello")) == decode.url
    assert prefill.next_exchange().json()["max_tokens"] == 1

    prefill.script = hold
    client = router.begin(CHAT, chat("hello"))
    exchange = prefill.next_exchange()
    assert not file.reload(router, plain)
    prefill.script = answer
    answer(exchange)
    assert client.read_response().status == 503
    assert {router.served_by(CHAT, chat("hello")) for _ in range(2)} == {prefill.url, decode.url}
    router.wait_until_idle()


def test_no_request_fails_while_settings_keep_changing(start_engines, start_router, file):
    engines = start_engines(3)
    policies = ["session", "priority", "least_delay", "consistent_hash", "cache_aware"]

    def settings(turn):
        names = {"session_key": f"x-user-{turn}", "priority_header": f"x-rank-{turn}"}
        pair = engines[turn % 3], engines[(turn + 1) % 3]
        return static_settings(*pair, routing_logic=policies[turn % 5], api_key=turn, **names)

    def send(size):
        body = chat("x" * size)
        statuses = [router.post(CHAT, body).status]
        while not finished.is_set() and len(statuses) < 60:
            statuses.append(router.post(CHAT, body).status)
        return set(statuses)

    router = start_router(file.write(settings(0)), threads=2)
    finished = threading.Event()
    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send, size) for size in (10, 1_100_000)]
        refusals = [file.reload(router, settings(turn)) for turn in range(1, 16)]
        finished.set()
    assert not any(refusals)
    assert [sender.result() for sender in senders] == [{200}, {200}]
    assert all(e.json()["model"] == MODEL for engine in engines for e in engine.exchanges)
    router.wait_until_idle()


def test_health_shows_the_dynamic_config_in_force(engine, start_router, file):
    router = start_router(file.write(static_settings(engine)))
    assert not file.reload(
        router, static_settings(engine, routing_logic="session", session_key='"')
    )
    shown = router.get("/health").json()["dynamic_config"]
    assert list(shown) == sorted(shown) and len(shown) == 17
    assert {key: value for key, value in shown.items() if value is not None} == {
        "routing_logic": "session",
        "service_discovery": "static",
        "session_key": '"',
        "static_backend_health_check_interval": 60,
        "static_backend_health_check_timeout_seconds": 10,
        "static_backend_health_checks": False,
        "static_backends": engine.url,
        "static_models": MODEL,
    }
