"""Aliases of models, ids of engines and ids of requests."""

import re
import signal
import time

import pytest

from harness import (
    CHAT,
    MODEL,
    Part,
    assert_error,
    chat,
    hold,
    multipart,
    prose,
    run_kvroute,
    static_backends,
    worker_urls,
)
from harness.management import engine_id

ROUTING_LINE = (
    r"Routing request (\S+) with session id (\S+) to (\S+) at ([\d.]+), process time = \d+\.\d{4}"
)


@pytest.mark.parametrize("size", [10, 2_000_000])
def test_an_alias_changes_only_the_models_name(engine, start_router, size):
    long_alias = "a-name-that-is-longer-than-the-models"
    router = start_router(
        static_backends(engine), static_aliases=f"x:{MODEL}, {long_alias}:{MODEL}"
    )
    shape = '{ "model":"decoy", "n":1.0e0,\n"mod\\u0065l" : "%s" ,"prompt":"x ' + "é" * size + '"}'
    for alias in ("x", "\\u0078", long_alias):
        router.served_by("/v1/completions", shape % alias)
        assert engine.next_exchange().body == (shape % MODEL).encode()
    assert router.wait_until_idle().total("vllm:num_incoming_requests_total", model=MODEL) == 3
    assert [card["id"] for card in router.get("/v1/models").json()["data"]] == [MODEL]


def test_an_alias_in_a_form_is_replaced(engine, start_router):
    router = start_router(static_backends(engine), static_aliases=f"whisper:{MODEL}")
    sound = Part("file", b"whisper" + bytes(range(256)), "whisper")
    router.served_by("/v1/audio/transcriptions", *multipart(Part("model", "whisper"), sound))
    assert engine.next_exchange().body == multipart(Part("model", MODEL), sound)[0]


def test_either_name_may_hold_colons(start_engine, start_router):
    tagged, plain = start_engine(models=["llama3:8b"]), start_engine(models=["gpt"])
    aliases = "fast:llama3:8b,gpt:mini:llama3:8b,big:v2:gpt,loop:fast"
    router = start_router(static_backends(tagged, plain), static_aliases=aliases)
    for name, engine in {"fast": tagged, "gpt:mini": tagged, "big:v2": plain, "gpt": plain}.items():
        assert router.served_by(CHAT, chat("hi", model=name)) == engine.url
        assert engine.next_exchange().json()["model"] == engine.models[0]
    for name in ("big", "fast:llama3", "loop"):
        assert_error(router.post(CHAT, chat("hi", model=name)), 404)


def test_an_alias_shares_its_models_cache(start_engines, start_router):
    router = start_router(worker_urls(*start_engines(3)), static_aliases=f"x:{MODEL}")
    first = router.served_by(CHAT, chat(prose(1, 9000)))
    assert router.served_by(CHAT, chat(prose(1, 9000), model="x")) == first
    assert router.metrics().decisions()["least_delay/primary/cache_hit"] == 1


def test_both_legs_of_a_split_request_get_the_real_name(start_engines, start_router):
    prefill, decode = start_engines(2)
    arguments = ["--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", decode.url]
    start_router(arguments, static_aliases=f"x:{MODEL}").served_by(CHAT, chat("hi", model="x"))
    assert [e.next_exchange().json()["model"] for e in (prefill, decode)] == [MODEL, MODEL]


@pytest.mark.parametrize("entry", ["fast", "fast:", ":model"])
def test_an_alias_needs_two_names(entry):
    result = run_kvroute("--worker-urls", "http://127.0.0.1:1", "--static-aliases", entry)
    assert result.returncode != 0 and f"'{entry}': write ALIAS:MODEL" in result.stderr


def test_engines_are_listed_by_id_and_the_router_gives_its_version(start_engine, start_router):
    engines = [start_engine(models=['a "b"', "c"]), start_engine()]
    router = start_router(worker_urls(*engines))
    listed = router.get("/engines").json()
    assert all(abs(entry.pop("created") - time.time()) < 3600 for entry in listed)
    engines.sort(key=lambda engine: engine.url)
    assert listed == [{"engine_id": engine_id(e), "serving_models": e.models} for e in engines]
    assert router.get("/version").json()["version"] in run_kvroute("--version").stdout


def test_an_id_in_the_query_picks_the_engine(start_engines, start_router, naming):
    engines = start_engines(3)
    router = start_router(naming(*engines), policy="roundrobin")
    rotation = []
    for engine in engines:
        target = f"{CHAT}?a=1&id={engine_id(engine)}"
        assert router.served_by(target, chat("hi")) == engine.url
        assert engine.exchanges[-1].target == target
        rotation += [router.served_by(f"{CHAT}?id=", chat("hi"))]
        router.served_by(target, chat("hi"))
    assert len(set(rotation)) == 3  # Requests that name their engine use up no turn.
    assert router.metrics().decisions() == {
        "roundrobin/primary/requested_endpoint": 6,
        "roundrobin/primary/round_robin": 3,
    }


def test_a_named_engine_is_never_swapped_for_another(start_engine, start_router):
    named, spare, other = start_engine(), start_engine(), start_engine(models=["other"])
    router = start_router(static_backends(named, spare, other), retry_max_retries=3)
    assert_error(router.post(f"{CHAT}?id=nobody", chat("hi")), 503, "no engine has the id 'nobody'")
    assert_error(router.post(f"{CHAT}?id={engine_id(other)}", chat("hi")), 503, "does not serve")
    named.stop()
    assert_error(router.post(f"{CHAT}?id={engine_id(named)}", chat("hi")), 502)
    assert spare.exchanges == other.exchanges == []


def test_under_worker_urls_an_unknown_id_is_the_engines_business(engine, router):
    assert router.served_by(f"{CHAT}?id=7", chat("hi")) == engine.url


def test_waiting_for_a_named_engine_holds_nobody_else_up(start_engine, start_router):
    busy, free = start_engine(script=hold), start_engine()
    router = start_router(worker_urls(busy, free), max_engine_requests=1)
    clients = [router.begin(f"{CHAT}?id={engine_id(busy)}", chat("hi")) for _ in range(2)]
    first = busy.next_exchange()
    router.wait_for_metric("kvroute_requests_in_flight", 2)
    assert router.served_by(CHAT, chat("hi")) == free.url
    first.reply()
    busy.next_exchange().reply()
    assert [client.read_response().status for client in clients] == [200, 200]


def test_an_id_picks_one_leg_of_a_split_request(start_engines, start_router):
    prefills, decodes = start_engines(2), start_engines(2)
    arguments = [f"--prefill={e.url}" for e in prefills] + [f"--decode={e.url}" for e in decodes]
    router = start_router(["--vllm-pd-disaggregation", *arguments], policy="roundrobin")
    for engine in (prefills[1], decodes[1]):
        before = len(engine.exchanges)
        for _ in range(2):
            router.served_by(f"{CHAT}?id={engine_id(engine)}", chat("hi"))
        assert len(engine.exchanges) == before + 2


def test_request_ids_come_from_the_chosen_headers(engine, start_router):
    router = start_router([*static_backends(engine), "--request-id-headers", "X-First", "x-second"])
    for headers, wanted in [({"x-second": "b", "x-first": "a"}, "a"), ({"X-Second": "b"}, "b")]:
        assert router.post(CHAT, chat("hi"), headers).headers.get("x-request-id") == wanted
        assert engine.next_exchange().headers.values("x-request-id") == [wanted]
        assert router.get("/nowhere", headers).json()["error"]["request_id"] == wanted
    assert router.get("/health", {"x-request-id": "c"}).headers.get("x-request-id") != "c"


def test_production_stacks_log_line_names_the_session_and_engine(engine, start_router):
    router = start_router(static_backends(engine), policy="session", session_key="x-user-id")
    router.served_by(CHAT, chat("hi"), {"x-request-id": "r1", "x-user-id": "ann"})
    router.served_by(CHAT, chat("hi", **{"x-user-id": "b\nb"}), {"x-request-id": "r2"})
    router.served_by(CHAT, chat("hi"), {"x-request-id": "r3"})
    router.wait_for_output("Routing request r3")
    ann, escaped, nobody = re.findall(ROUTING_LINE, router.output)
    assert ann[:3] == ("r1", "ann", engine.url) and abs(float(ann[3]) - time.time()) < 3600
    assert escaped[0] == "r2" and nobody[:2] == ("r3", "None")


def test_the_log_line_keeps_credentials_out(engine, start_router):
    router = start_router(static_backends(engine), policy="session", session_key="Authorization")
    router.served_by(CHAT, chat("hi"), {"Authorization": "Bearer hunter2"})
    assert router.wait_for_output(ROUTING_LINE)[2] != "None"
    assert "hunter2" not in router.output


def test_the_log_line_is_only_production_stacks(engine, router):
    router.served_by(CHAT, chat("hi"))
    router.terminate()
    assert "Routing request" not in router.output


def test_aliases_and_id_headers_follow_a_reload(engine, start_router, tmp_path):
    path = tmp_path / "router.yaml"
    text = "static_aliases: {{'{0}:v1': " + MODEL + "}}\nrequest_id_headers: [x-{0}]\n"
    path.write_text(text.format("old"))
    router = start_router(static_backends(engine), dynamic_config_yaml=path)
    headers = {"x-old": "1", "x-new": "2"}

    def ask(name):
        response = router.post(CHAT, chat("hi", model=name), headers)
        return response.status, response.headers.get("x-request-id")

    assert [ask("old:v1"), ask("new:v1")] == [(200, "1"), (404, "1")]
    path.write_text(text.format("new"))
    router.send_signal(signal.SIGHUP)
    router.wait_for_output("reloaded the settings")
    assert [ask("old:v1"), ask("new:v1")] == [(404, "2"), (200, "2")]
