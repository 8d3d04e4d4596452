"""One name for several models: weights divide conversations, and fallbacks take what is refused."""

import json

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    Part,
    answer,
    assert_error,
    chat,
    event,
    hold,
    message,
    multipart,
    prose,
    reply_with,
    run_kvroute,
    token,
    worker_urls,
)
from harness.apis import error_in
from harness.management import engine_id
from harness.responses import RESPONSES, Store
from harness.settings import SettingsFile
from harness.writers import PROMPT, TEXT, Writer, drop, text_in

HELLO = chat("hello", model="chat")
PROVIDERS = """\
external_providers:
  - {{name: outside, api_base: "{url}", models: [{{id: gpt, aliases: [big]}}]}}
"""


def routes(fallback=(), **weights):
    targets = [{"model": model, "weight": weight} for model, weight in weights.items()]
    return [{"name": "chat", "targets": targets, "fallback": list(fallback)}]


@pytest.fixture
def engines(start_engine):
    return {model: start_engine(models=[model]) for model in ("v1", "v2", "small")}


@pytest.fixture
def provider(start_engine, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-outside")
    provider = start_engine(models=["gpt"])
    provider.file = tmp_path / "providers.yaml"
    provider.file.write_text(PROVIDERS.format(url=provider.url))
    return provider


@pytest.fixture
def start(engines, start_router, provider):
    """Starts a router in front of the three engines and the provider."""

    def start(model_routes, **options):
        return start_router(
            [],
            static_backends=",".join(engine.url for engine in engines.values()),
            static_models=",".join(engines),
            external_providers_config=provider.file,
            model_routes=json.dumps(model_routes),
            **options,
        )

    return start


def drain(router, *engines):
    for engine in engines:
        assert router.post("/kvroute/drain", {"url": engine.url}).status == 200


def latest(router):
    return router.get("/kvroute/decisions?limit=1").json()["decisions"][0]


def why(told):
    return tuple(told[member] for member in ("model", "model_chosen_by", "decision", "reason"))


def servers(router, count=200):
    client = router.connect()
    bodies = (chat(f"question {number}", model="chat") for number in range(count))
    return [client.post(CHAT, body).headers.get("x-engine") for body in bodies]


def test_replicas_agree_and_a_raised_weight_moves_only_the_difference(
    engines, start_router, tmp_path
):
    def settings(**weights):
        return {"worker_urls": [e.url for e in engines.values()], "model_routes": routes(**weights)}

    file = SettingsFile(tmp_path / "router.yaml")
    router, replica = (start_router(file.write(settings(v1=8, v2=1, small=1))) for _ in range(2))
    for each in (router, replica):
        each.wait_for_engines(*engines.values())
    canary = engines["v2"].url
    before = servers(router)
    assert before == servers(replica)
    assert 10 <= before.count(canary) <= 32
    assert engines["v2"].exchanges[0].json()["model"] == "v2"
    assert router.metrics().decisions() == {"least_delay/primary/model_weight": 200}

    assert file.reload(router, settings(v1=8, v2=9, small=1)) is None
    after = servers(router)
    assert {new for old, new in zip(before, after, strict=True) if new != old} == {canary}
    assert 80 <= after.count(canary) <= 120

    assert "weight takes a number" in file.reload(router, settings(v1=8, v2=-1))
    assert servers(router, 20) == after[:20]


@pytest.mark.parametrize("policy", ["least_delay", "roundrobin"])
def test_a_conversation_keeps_its_model(start, policy):
    router = start(routes(v1=1, v2=1), policy=policy, static_aliases="gpt-4o:chat")
    seen = set()
    for number in range(12):
        opening = [message("system", "Be brief."), f"question {number}"]
        later = [*opening, message("assistant", "Yes."), "And then?"]
        served = {
            router.served_by(CHAT, body, {"X-Request-Id": f"{number}-{turn}"})
            for turn, body in enumerate(
                [
                    chat(*opening, model="chat", user="app"),
                    chat(*later, model="chat", user="app", temperature=0),
                    chat(*later, prose(number, 2000), model="gpt-4o"),
                ]
            )
        }
        assert len(served) == 1
        seen |= served
    assert len(seen) == 2


def test_a_session_id_counts_before_the_prompt(start):
    router = start(routes(v1=1, v2=1), session_key="x-thread")
    seen = set()
    for name in map(str, range(12)):
        served = {
            router.served_by(CHAT, chat("a", model="chat"), {"X-Thread": name}),
            router.served_by(CHAT, chat("b", model="chat"), {"X-Session-Id": name}),
            router.served_by(CHAT, chat("c", model="chat", session_params={"session_id": name})),
        }
        form, headers = multipart(Part("file", b"sound", "a.wav"), Part("model", "chat"))
        served.add(router.served_by("/v1/audio/transcriptions", form, headers | {"X-Thread": name}))
        assert len(served) == 1
        seen |= served
    assert len(seen) == 2


def test_models_without_an_engine_are_passed_over_in_order(engines, provider, start):
    router = start(routes(["small", "big"], v1=1e9, v2=1e-9), wait_for_engine=60)
    order = [*engines.items(), ("gpt", provider)]
    assert router.served_by(CHAT, HELLO) == engines["v1"].url
    for (_, gone), (model, engine) in zip(order, order[1:], strict=False):
        assert provider.exchanges == []
        drain(router, gone)
        foretold = router.post("/kvroute/explain", HELLO).json()
        assert router.served_by(CHAT, HELLO, {"Authorization": "Bearer mine"}) == engine.url
        assert engine.exchanges[-1].json() == HELLO | {"model": model}
        told = latest(router)
        assert why(told) == why(foretold) == (model, "no_engine", "fallback", "model_unavailable")
        assert told["model_route"] == "chat"

    assert provider.exchanges[0].headers.get("authorization") == "Bearer sk-outside"
    metrics = router.metrics()
    assert metrics.decisions()["least_delay/fallback/model_unavailable"] == 3
    assert metrics.value("vllm:num_incoming_requests_total", model="v1") == 4


def test_only_a_route_falls_back_and_never_to_a_target_without_weight(engines, provider, start):
    router = start([*routes(v1=1, v2=0), {"name": "other", "targets": "v1", "fallback": "gpt"}])
    drain(router, engines["v1"])
    for model in ("chat", "v1"):
        assert_error(router.post(CHAT, chat("hello", model=model)), 503, "'v1'")
    assert provider.exchanges == engines["v2"].exchanges == []
    assert router.served_by(CHAT, chat("hello", model="other")) == provider.url


def test_another_models_engines_do_not_stand_in_for_an_unlisted_target(engines, start_router):
    small = engines["small"]
    router = start_router(worker_urls(small), model_routes=json.dumps(routes(["small"], v1=1)))
    router.wait_for_output("'chat' leads to 'v1', which no engine or provider lists")
    assert router.served_by(CHAT, HELLO) == small.url
    assert [exchange.json()["model"] for exchange in small.exchanges] == ["small"]


def test_an_engine_that_has_just_died_costs_no_request(engines, start):
    router = start(routes(["small"], v1=1), health_check_interval_secs=600)
    assert router.served_by(CHAT, HELLO) == engines["v1"].url
    engines["v1"].stop()
    assert router.served_by(CHAT, HELLO) == engines["small"].url


@pytest.mark.parametrize("size", [10, 2_000_000])
@pytest.mark.parametrize("limit", [{"queue_size": 0}, {"queue_timeout_secs": 0.05}])
def test_what_the_queue_refuses_goes_to_a_fallback_and_not_the_canary(
    engines, provider, start, limit, size
):
    router = start(routes(["small", "gpt"], v1=1e9, v2=1e-9), max_engine_requests=1, **limit)
    body = chat(prose(1, size), model="chat")
    occupants = []
    for model in ("v1", "small"):
        engines[model].script = hold
        router.begin(CHAT, body)
        occupants.append(engines[model].next_exchange())
    assert router.served_by(CHAT, body) == provider.url
    assert provider.exchanges[0].json() == body | {"model": "gpt"}
    assert why(latest(router)) == ("gpt", "overload", "fallback", "model_overloaded")
    for occupant in occupants:
        answer(occupant)
    assert router.wait_until_idle().decisions()["least_delay/fallback/model_overloaded"] == 2
    assert engines["v2"].exchanges == []


def test_a_request_held_in_vain_goes_to_a_fallback(engines, start):
    router = start(routes(["small"], v1=1), ttft_objective="100ms", queue_timeout_secs=0.3)
    engines["v1"].script = hold
    router.begin(CHAT, chat(prose(1, 500_000), model="chat", stream=True))
    engines["v1"].next_exchange()
    assert router.served_by(CHAT, chat(prose(2, 50_000), model="chat")) == engines["small"].url
    told = latest(router)
    assert told["model_chosen_by"] == "overload" and told["held_s"] > 0


def test_the_routers_own_limits_are_no_reason_to_fall_back(engines, provider, start):
    router = start(routes(["gpt"], v1=1), max_concurrent_requests=1, queue_size=0)
    engines["v1"].script = hold
    router.begin(CHAT, HELLO)
    engines["v1"].next_exchange()
    assert router.post(CHAT, HELLO).status == 429
    assert provider.exchanges == []


@pytest.mark.parametrize(
    ("status", "moves"), [(429, True), (503, True), (400, False), (500, False)]
)
def test_of_an_engines_refusals_only_those_for_load_fall_back(engines, start, status, moves):
    router = start(routes(["small"], v1=1))
    engines["v1"].script = reply_with({"error": {"message": "no"}}, status)
    assert router.post(CHAT, HELLO).status == (200 if moves else status)
    assert len(engines["small"].exchanges) == moves


def test_a_stream_falls_back_after_its_head_has_gone(engines, provider, start):
    router = start(routes(["gpt"], v1=1))
    engines["v1"].script = hold
    client = router.begin(CHAT, HELLO | {"stream": True})
    exchange = engines["v1"].next_exchange()
    exchange.start_stream()
    exchange.send(b": waiting\n\n")
    response = client.read_head()
    exchange.finish(event({"error": {"message": "The queue is full.", "code": 503}}), DONE)
    assert response.body.endswith(token("Hello") + token(" there") + DONE)
    assert not error_in(response) and len(provider.exchanges) == 1


@pytest.mark.parametrize("has_peer", [True, False])
def test_a_broken_stream_is_continued_by_its_own_model_alone(
    start_engines, engines, start_router, has_peer
):
    writers = start_engines(1 + has_peer)
    Writer((2, drop)).serve(*writers)
    fleet = [*writers, engines["v2"], engines["small"]]
    route = routes(["small"], **{MODEL: 1e9, "v2": 1e-9})
    router = start_router(worker_urls(*fleet), model_routes=json.dumps(route))
    router.wait_for_engines(*fleet)
    response = router.post(CHAT, chat(PROMPT, model="chat", stream=True))
    assert text_in(response.body) == TEXT if has_peer else error_in(response)
    assert engines["v2"].exchanges == engines["small"].exchanges == []


def test_a_tenants_prompts_leave_the_fleet_only_if_it_may_use_that_model(
    engines, provider, start, tmp_path
):
    lists = {"inside": ["chat", "away"], "anywhere": ["chat", "gpt"], "direct": ["v1"]}
    tenants = [{"name": name, "keys": [name], "models": lists[name]} for name in lists]
    path = tmp_path / "tenants.json"
    path.write_text(json.dumps({"tenants": tenants}))
    away = {"name": "away", "targets": ["gpt", {"model": "v2", "weight": 0}]}
    router = start([*routes(["big", "small"], v1=1), away], tenants_file=path)
    inside, anywhere, direct = ({"Authorization": f"Bearer {name}"} for name in lists)

    assert [card["id"] for card in router.get("/v1/models", direct).json()["data"]] == ["v1"]
    assert_error(router.post(CHAT, HELLO, direct), 403, "'chat'")
    assert_error(router.post(CHAT, chat("hello", model="away"), inside), 403, "providers' models")
    engines["v1"].script = reply_with(status=503)
    assert router.served_by(CHAT, HELLO, inside) == engines["small"].url
    follow_up = {"model": "chat", "input": "more", "previous_response_id": "resp_1"}
    for engine in engines.values():
        engine.script = Store()
    assert router.post(RESPONSES, follow_up, inside).status == 404
    assert provider.exchanges == []
    engines["v1"].script = reply_with(status=503)
    assert router.served_by(CHAT, HELLO, anywhere) == provider.url


def test_a_named_engine_gets_the_model_that_it_serves(engines, start):
    router = start(routes(["small"], v1=1, v2=0))
    target = f"{CHAT}?id={engine_id(engines['v2'])}"
    assert router.served_by(target, HELLO) == engines["v2"].url
    drain(router, engines["v2"])
    assert router.post(target, HELLO).status == 503


def respond(router, previous=None, text="hello"):
    body = {"model": "chat", "input": text, "previous_response_id": previous}
    response = router.post(RESPONSES, body)
    assert response.status == 200, response
    return response.json()


@pytest.mark.parametrize("model", ["v2", "small", "gpt"])
def test_a_follow_up_stays_with_its_model_on_every_replica(engines, provider, start, model):
    everyone = engines | {"gpt": provider}
    for engine in everyone.values():
        engine.script = Store()
    writer = start(routes(["small", "gpt"], v1=0, v2=1))
    drain(writer, *[engines[name] for name in list(everyone)[1 : list(everyone).index(model)]])
    first = respond(writer)
    assert first["model"] == model
    for engine in engines.values():
        writer.post("/kvroute/resume", {"url": engine.url})

    for router in (writer, start(routes(["small", "gpt"], v1=1, v2=0))):
        response = first
        for turn in range(3):
            response = respond(router, response["id"], f"turn {turn}")
            assert response["model"] == model
        assert why(latest(router)) == (model, "stored_response", "primary", "requested_endpoint")
    assert model == "gpt" or provider.exchanges == []


def test_a_follow_up_keeps_its_model_among_those_of_one_engine(start_engine, start_router):
    engine = start_engine(models=["v1", "v2"], script=Store())
    route = json.dumps(routes(v1=1, v2=1))
    writer, replica = (start_router(worker_urls(engine), model_routes=route) for _ in range(2))
    for router in (writer, replica):
        router.wait_for_engines(engine)
    firsts = [respond(writer, text=f"question {number}") for number in range(12)]
    assert {first["model"] for first in firsts} == {"v1", "v2"}
    for router in (writer, replica):
        assert all(respond(router, first["id"])["model"] == first["model"] for first in firsts)


def test_a_follow_up_never_falls_back(engines, provider, start):
    engines["v1"].script = Store()
    router = start(routes(["small", "gpt"], v1=1))
    body = {"model": "chat", "input": "more", "previous_response_id": respond(router)["id"]}
    drain(router, engines["v1"])
    assert router.post(RESPONSES, body).status == 503
    assert provider.exchanges == engines["small"].exchanges == []


def test_a_route_is_listed_once_and_may_have_its_targets_name(engines, start):
    router = start([*routes(v1=1), {"name": "v2", "targets": ["v2"], "fallback": ["small"]}])
    cards = router.get("/v1/models").json()["data"]
    assert [card["id"] for card in cards] == ["chat", "v2", "small", "v1", "gpt", "big"]
    assert router.get("/v1/models/chat").json()["owned_by"] == "kvroute"
    assert router.served_by(CHAT, chat("hello", model="v2")) == engines["v2"].url
    assert router.metrics().decisions() == {"least_delay/primary/load_aware": 1}
    assert "hides" not in router.output


def test_check_shows_the_routes_of_a_file_saved_on_windows(engines, tmp_path):
    text = f"""\
worker_urls: [{engines["v1"].url}]
model_routes:
  - name: chat
    targets: [{{model: v1, weight: 9}}, {{model: v3}}]
    fallback: v1-small
"""
    path = tmp_path / "router.yaml"
    path.write_bytes(text.replace("\n", " \r\n").encode("utf-8-sig"))
    result = run_kvroute("check", "--config", path)
    assert f"model_routes: {json.dumps(routes(['v1-small'], v1=9, v3=1))}" in result.stdout
    assert "'chat' leads to 'v3', which no engine or provider lists" in result.stderr


@pytest.mark.parametrize(
    ("text", "line", "complaint"),
    [
        ("  chat: v1", 2, "model_routes needs a list"),
        ("- chat", 3, "expected a map, with these keys: name, targets, fallback"),
        ("- targets: [v1]", 3, "expected the name of a route"),
        ("- name: chat", 3, "'chat' needs a target with a weight above 0"),
        ("- name: chat\n  targets: [{model: v1, weight: 0}]", 4, "needs a target with a weight"),
        ("- name: chat\n  targets: [v1]\n  fallbacks: [v2]", 5, "unknown key 'fallbacks'"),
        ("- name: chat\n  targets:\n  - model: v1\n    weight: 90%", 6, "weight takes a number"),
        ("- name: chat\n  targets:\n  - v1\n  - weight: 1", 6, "expected the name of a model"),
        ("- name: chat\n  targets: [v1]\n  fallback: v2, v3", 5, "write several as a list"),
        ("- name: chat\n  targets: [v1]\n  fallback: [v1]", 5, "names the model 'v1' twice"),
        ("- {name: a, targets: v1}\n- {name: a, targets: v2}", 4, "two routes are named 'a'"),
        (f"- {{name: a, targets: {list(range(17))}}}", 3, "has over 16 models"),
    ],
)
def test_a_bad_route_is_refused_with_its_line(tmp_path, text, line, complaint):
    path = tmp_path / "router.yaml"
    path.write_text(f"worker_urls: []\nmodel_routes:\n{text}\n")
    result = run_kvroute("check", "--config", path)
    assert result.returncode != 0
    assert f"router.yaml, line {line}: " in result.stderr and complaint in result.stderr
