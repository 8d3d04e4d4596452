"""vllm-project/router's routes for listing, adding and removing engines."""

import signal

import pytest

from harness import (
    CHAT,
    MODEL,
    assert_error,
    chat,
    hold,
    prose,
    reply_with,
    static_backends,
    vllm_metrics,
    wait_until,
    worker_urls,
)
from harness.kv_events import Publisher, holder_of, stored, tokens
from harness.lmcache import CHUNK, OPTIONS, Worker, chunk_keys, token_ids
from harness.management import command, engine_id, let_sleep, worker_path

BLOCKS = "kvroute_feed_blocks"


def listed(router):
    return set(router.get("/list_workers").json()["urls"])


def split(prefill, decode):
    return ["--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", decode.url]


def test_an_added_engine_takes_the_next_request(engine, start_router):
    router = start_router([])
    assert_error(router.post(CHAT, chat("hi")), 503)
    added = command(router, f"/add_worker?url={engine.url}/")
    assert added.body.decode() == f"Successfully added worker: {engine.url}"
    assert router.served_by(CHAT, chat("hi")) == engine.url

    again = router.post("/workers", {"url": engine.url})
    assert again.status == 400
    assert again.json() == {
        "code": "ADD_WORKER_FAILED",
        "error": f"Worker {engine.url} already exists",
    }


def test_an_engine_is_not_listed_until_it_is_up(engine, router, start_engine):
    late = start_engine()
    late.routes["/health"] = reply_with(status=503)
    clients = [router.begin("/workers", {"url": late.url}) for _ in range(2)]
    late.wait_for_probes("/health", 2)
    assert listed(router) == {engine.url}

    late.routes["/health"] = reply_with()
    assert sorted(client.read_response().status for client in clients) == [200, 400]
    assert listed(router) == {engine.url, late.url}


def test_an_addition_ends_with_its_time_or_its_client(engine, start_engine, start_router):
    absent = start_engine()
    absent.stop()
    router = start_router(worker_urls(engine), worker_startup_timeout_secs=0.05)
    response = router.post(f"/add_worker?url={absent.url}", None)
    assert response.status == 400 and b"--worker-startup-timeout-secs" in response.body

    silent = start_engine()
    silent.routes["/health"] = hold
    patient = start_router(worker_urls(engine))
    with patient.begin(f"/add_worker?url={silent.url}", None):
        [probe] = wait_until(lambda: silent.probes["/health"], "the router to knock")
    probe.wait_until_abandoned()
    assert listed(router) == listed(patient) == {engine.url}


def test_a_removed_engine_finishes_its_streams(start_engine, start_router):
    leaving, staying = start_engine(script=hold), start_engine()
    router = start_router(worker_urls(leaving, staying))
    client = router.begin(f"{CHAT}?id={engine_id(leaving)}", chat("hi"))
    exchange = leaving.next_exchange()

    for _ in range(2):
        response = router.request("DELETE", worker_path(leaving.url))
        assert (response.status, response.json()["success"]) == (200, True)
    assert listed(router) == {staying.url}
    assert router.get(worker_path(leaving.url)).json()["code"] == "WORKER_NOT_FOUND"
    assert {router.served_by(CHAT, chat(str(n))) for n in range(4)} == {staying.url}
    exchange.reply({"late": True})
    assert client.read_response().json() == {"late": True}


def test_a_removed_engine_is_no_longer_probed_nor_revived(start_engines, start_router, tmp_path):
    leaving, staying = start_engines(2)
    path = tmp_path / "router.yaml"
    path.write_text("static_backend_health_check_interval: 0.01")
    probes = {"static_backend_health_checks": True, "static_model_types": "chat,chat"}
    router = start_router(static_backends(leaving, staying), dynamic_config_yaml=path, **probes)
    command(router, f"/remove_worker?url={leaving.url}")

    path.write_text("static_backend_health_check_interval: 0.02")
    router.send_signal(signal.SIGHUP)
    router.wait_for_output("reloaded the settings")
    before, goal = len(leaving.exchanges), len(staying.exchanges) + 6
    wait_until(lambda: len(staying.exchanges) >= goal, "more probes")
    assert len(leaving.exchanges) <= before + 1  # One may have been on its way.
    assert listed(router) == {staying.url}


def test_ranks_are_listed_and_leave_together(engine, start_router):
    router = start_router(worker_urls(engine), intra_node_data_parallel_size=2)
    assert listed(router) == {f"{engine.url}@0", f"{engine.url}@1"}
    assert router.get(worker_path(f"{engine.url}@1")).json()["url"] == f"{engine.url}@1"
    command(router, f"/remove_worker?url={engine.url}@1")
    assert listed(router) == set()


def test_a_split_fleet_takes_engines_that_have_a_role(start_engines, start_router):
    prefill, decode, new = start_engines(3)
    router = start_router(split(prefill, decode))
    response = router.post(f"/add_worker?url={new.url}", None)
    assert response.status == 400 and b"worker_type" in response.body

    body = {"url": new.url, "worker_type": "prefill", "bootstrap_port": 9001}
    assert router.post("/workers", body).status == 200
    command(router, f"/remove_worker?url={prefill.url}")
    first, second = router.get("/workers").json()["workers"]
    assert first.items() >= body.items() and second["worker_type"] == "decode"
    assert router.served_by(CHAT, chat("hi")) == decode.url
    assert len(new.exchanges) == 1


def test_bad_input_is_refused_with_its_cause(router):
    for target, body, cause in [
        ("/add_worker", None, "URL"),
        ("/remove_worker?url=", None, "URL"),
        ("/add_worker?url=127.0.0.1:1", None, "http://"),
        ("/add_worker?url=http://me:hunter2@127.0.0.1:1", None, "credentials"),
        ("/workers", "{", "not valid JSON"),
        ("/workers", {"url": 7}, "URL"),
        ("/workers", {"url": "http://127.0.0.1:1", "bootstrap_port": 70000}, "bootstrap_port"),
    ]:
        response = router.post(target, body)
        assert response.status == 400 and cause in response.body.decode(), target
        assert b"hunter2" not in response.body
    assert router.request("PUT", "/workers").headers.get("allow") == "GET, HEAD, POST"


def test_changes_need_the_admin_key_and_lists_do_not(engine, start_router):
    router = start_router(worker_urls(engine), admin_key="operators")
    for method, target in [
        *(("POST", path) for path in ("/workers", "/add_worker", "/remove_worker", "/flush_cache")),
        *(("POST", path) for path in ("/sleep", "/wake_up", "//sleep/", "/v1/../add_worker")),
        ("DELETE", worker_path(engine.url)),
        ("GET", "/get_server_info"),
    ]:
        assert_error(router.request(method, target), 401, "--admin-key")
    assert router.get(worker_path(engine.url)).json() == {
        "url": engine.url,
        "model_id": MODEL,
        "is_healthy": True,
    }
    assert engine.exchanges == []


def test_loads_count_our_requests_and_others(start_engine, start_router):
    ours, others = start_engine(script=hold), start_engine()
    others.routes["/metrics"] = vllm_metrics(running=3, waiting=2)
    router = start_router(worker_urls(ours, others))
    router.begin(f"{CHAT}?id={engine_id(ours)}", chat("hi"))
    ours.next_exchange()

    def loads(path, name):
        return {worker[name]: worker["load"] for worker in router.get(path).json()["workers"]}

    wait_until(lambda: loads("/get_loads", "worker") == {ours.url: 1, others.url: 5}, "the loads")
    assert loads("/workers", "url") == {ours.url: 1, others.url: 0}


def test_a_flush_reaches_both_kinds_of_engine_and_ends_their_credit(start_engines, start_router):
    sglang, vllm = start_engines(2)
    router = start_router(worker_urls(sglang, vllm))
    router.served_by(CHAT, chat(prose(1, 9000)))

    vllm.script = lambda call: call.reply(status=404 if call.path == "/flush_cache" else 200)
    command(router, "/flush_cache")
    assert sglang.exchanges[-1].path == "/flush_cache"
    assert vllm.exchanges[-1].path == "/reset_prefix_cache"
    router.served_by(CHAT, chat(prose(1, 9000)))
    assert router.metrics().decisions()["least_delay/primary/cache_hit"] == 0

    vllm.script = reply_with(status=404)
    response = router.post("/flush_cache", None)
    assert response.status == 500
    assert response.body.decode().endswith(f"1 of 2 servers; {vllm.url}: status 404")


def test_information_comes_from_an_engine_that_is_healthy(start_engines, start_router):
    sick, well = sorted(start_engines(2, script=reply_with({"a": 1})), key=lambda e: e.url)
    sick.routes["/health"] = reply_with(status=503)
    router = start_router(worker_urls(sick, well), api_key="engines")
    for path in ("/get_model_info", "/get_server_info", "/health_generate"):
        assert router.get(path).json() == {"a": 1}
        seen = well.next_exchange()
        assert (seen.path, seen.headers.get("authorization")) == (path, "Bearer engines")

    command(router, f"/remove_worker?url={well.url}")
    assert_error(router.get("/health_generate"), 503, "no engine is healthy")


def test_a_split_fleet_is_as_healthy_as_both_roles(start_engines, start_router):
    prefill, decode = start_engines(2)
    probes = {"health_check_interval_secs": 0.02, "health_failure_threshold": 1}
    router = start_router(split(prefill, decode), **probes)
    assert router.get("/health_generate").status == 200
    decode.script = reply_with(status=500)
    assert router.get("/health_generate").status == 500

    decode.routes["/health"] = reply_with(status=503)
    wait_until(lambda: router.get("/readiness").status == 503, "the router to be unready")
    assert router.get("/health").body.decode() == f'Unhealthy servers: ["Decode: {decode.url}"]'


def test_pass_through_can_name_one_of_the_routers_own_paths(engine, start_router):
    router = start_router([*worker_urls(engine), "--pass-through", "/version", "/*"])
    assert router.get("/version").headers.get("x-engine") == engine.url
    assert listed(router) == {engine.url}


def test_kv_events_follow_an_engine_that_comes_and_goes(start_engines, start_router, cleanup):
    first, late = start_engines(2)
    publisher = Publisher()
    cleanup.callback(publisher.close)
    router = start_router(
        worker_urls(first),
        policy="kvaware",
        kv_aware_threshold=1,
        kv_event_source=f"{late.url}={publisher.endpoint}",
    )
    for name in ("before", "after"):
        command(router, f"/add_worker?url={late.url}")
        publisher.wait_for_subscriber()
        publisher.publish(stored(tokens(name, 4)))
        router.wait_for_metric(BLOCKS, 4, server=late.url)
        assert holder_of(router, tokens(name, 4)) == late.url
        assert name == "before" or holder_of(router, tokens("before", 4)) is None

        command(router, f"/remove_worker?url={late.url}")
        publisher.wait_until_unsubscribed()


@pytest.fixture
def lmcache_worker(cleanup):
    def register(router, engine):
        worker = Worker(router, "pod", ip=engine.host)
        cleanup.callback(worker.close)
        worker.register()
        return worker

    return register


def admitted(worker, seed):
    prompt = token_ids(seed, 8 * CHUNK)
    worker.admit(chunk_keys(prompt))
    return prompt


def test_lmcache_follows_an_engine_that_comes_and_goes(start_engine, start_router, lmcache_worker):
    first, late = start_engine(host="127.0.0.2"), start_engine(host="127.0.0.3")
    router = start_router(worker_urls(first), policy="kvaware", kv_aware_threshold=1, **OPTIONS)
    worker = lmcache_worker(router, late)
    for seed in ("before", "after"):
        command(router, f"/add_worker?url={late.url}")
        prompt = admitted(worker, seed)
        wait_until(lambda: router.metrics().total(BLOCKS, server=late.url) >= 8, "its chunks")
        assert holder_of(router, prompt) == late.url

        command(router, f"/remove_worker?url={late.url}")
        wait_until(lambda: late.url not in router.metrics().text, "the engine to be let go")


def test_sleep_ends_the_credit_that_kv_events_gave(start_engines, start_router, cleanup):
    sleeper, other = map(let_sleep, start_engines(2))
    publisher = Publisher()
    cleanup.callback(publisher.close)
    router = start_router(
        worker_urls(sleeper, other),
        policy="kvaware",
        kv_aware_threshold=1,
        kv_event_source=f"{sleeper.url}={publisher.endpoint}",
    )
    publisher.wait_for_subscriber()
    during, after, fresh = tokens("during", 4), tokens("after", 4), tokens("fresh", 2)
    publisher.publish(stored(during), stored(after))
    router.wait_for_metric(BLOCKS, 8)

    command(router, f"/sleep?id={engine_id(sleeper)}")
    assert holder_of(router, during) is None
    command(router, f"/wake_up?id={engine_id(sleeper)}")
    assert holder_of(router, after) is None

    publisher.publish(stored(fresh))
    router.wait_for_metric(BLOCKS, 2)
    assert holder_of(router, fresh) == sleeper.url
