"""Why each request went where it did: the recent decisions, explain, and the headers."""

from urllib.parse import quote

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    assert_error,
    chat,
    event,
    hold,
    message,
    next_exchange,
    prose,
    reply_with,
    static_backends,
    token,
    worker_urls,
)
from harness.kv_events import COMPLETIONS, Publisher, stored, tokens
from harness.management import engine_id

PROMPT = prose("secret", 4000)


def decision(router, request_id):
    response = router.get(f"/kvroute/decisions/{quote(request_id, safe='')}")
    assert response.status == 200, response
    return response.json()


def send(router, body, path=CHAT):
    return decision(router, router.post(path, body).headers.get("x-request-id"))


def listed(router, query=""):
    decisions = router.get(f"/kvroute/decisions{query}").json()["decisions"]
    return [one["request_id"] for one in decisions]


def split_fleet(prefill, decode):
    return ["--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", decode.url]


def test_a_repeated_prompt_is_explained_by_its_holder(start_engines, start_router):
    engines = start_engines(6)
    router = start_router(worker_urls(*engines))
    first, second = send(router, chat(PROMPT)), send(router, chat(PROMPT))

    assert (first["reason"], first["predicted_cached_tokens"]) == ("load_aware", 0)
    assert (second["algorithm"], second["decision"], second["reason"]) == (
        "least_delay",
        "primary",
        "cache_hit",
    )
    assert (second["engine"], second["model"], second["route"]) == (first["engine"], MODEL, CHAT)
    assert (second["outcome"], second["status"]) == ("success", 200)

    (attempt,) = second["attempts"]
    chosen, *others = attempt["candidates"]
    assert attempt["candidate_count"] == 6
    assert (chosen["url"], chosen["source"], chosen["chosen"]) == (first["engine"], "history", True)
    assert chosen["cached_tokens"] == second["predicted_prompt_tokens"] >= 1000
    assert len({other["url"] for other in others} & {engine.url for engine in engines}) == 3
    assert all(other["cost"] > chosen["cost"] and other["cached_tokens"] == 0 for other in others)


def test_every_policy_names_its_choice_and_shows_no_prompt(start_engines, start_router, policy):
    router = start_router(worker_urls(*start_engines(2)), policy=policy)
    response = router.post(CHAT, chat(PROMPT), {"Authorization": "Bearer hunter2"})
    told = decision(router, response.headers.get("x-request-id"))

    assert told["engine"] == told["attempts"][0]["candidates"][0]["url"]
    assert told["engine"] == response.headers.get("x-engine")
    assert [one["in_flight"] for one in told["attempts"][0]["candidates"]] == [0, 0]
    assert router.metrics().decisions() == {
        f"{told['algorithm']}/{told['decision']}/{told['reason']}": 1
    }
    assert PROMPT[:12] not in str(told)
    assert "hunter2" not in str(told)


def test_an_open_request_shows_and_then_gets_the_engines_count(engine, router):
    engine.script = hold
    client = router.begin(CHAT, chat(PROMPT, stream=True), {"X-Request-Id": "a/b c"})
    exchange = engine.next_exchange()
    told = decision(router, "a/b c")
    assert (told["outcome"], told["engine"], told["duration_s"]) == ("open", engine.url, None)

    usage = {"prompt_tokens": 900, "prompt_tokens_details": {"cached_tokens": 32}}
    exchange.start_stream()
    exchange.finish(token("Hi"), event({"choices": [], "usage": usage}), DONE)
    assert client.read_response().status == 200
    told = decision(router, "a/b c")
    assert (told["predicted_cached_tokens"], told["reported_cached_tokens"]) == (0, 32)
    assert 0 < told["first_token_s"] <= told["duration_s"]


def test_each_attempt_is_told_with_those_left_out(start_engines, start_router):
    failing, dropping, drained, sound = engines = start_engines(4)
    router = start_router(worker_urls(*engines), policy="roundrobin", retry_initial_backoff_ms=1)
    router.post("/kvroute/drain", {"url": drained.url})
    for engine in (failing, dropping, sound):
        engine.script = hold

    client = router.begin(CHAT, chat("Hello"), {"X-Request-Id": "tried"})
    tried = []
    for act in (reply_with(status=503), lambda exchange: exchange.drop(), reply_with({})):
        act(exchange := next_exchange(engines))
        tried.append(exchange.engine.url)
    assert client.read_response().status == 200

    attempts = decision(router, "tried")["attempts"]
    assert [one["engine"] for one in attempts] == tried
    assert [one["decision"] for one in attempts] == ["primary", "retry", "retry"]
    assert [one["status"] for one in attempts] == [503, None, 200]
    assert [bool(one["failure"]) for one in attempts] == [False, True, False]
    assert {one["url"]: one["why"] for one in attempts[2]["left_out"]} == {
        drained.url: "drained",
        tried[0]: "failed_this_request",
        tried[1]: "failed_this_request",
    }


def test_a_request_with_nowhere_to_go_says_why(engine, start_engine, start_router):
    router = start_router(worker_urls(engine, start_engine(models=["another"])))
    router.post("/kvroute/drain", {"url": engine.url})
    told = send(router, chat("Hello"))
    assert (told["status"], told["outcome"], told["engine"]) == (503, "no_available_workers", None)
    assert told["attempts"][0]["left_out"] == [{"url": engine.url, "why": "drained"}]
    assert told["attempts"][0]["left_out_counts"] == {"drained": 1, "other_model": 1}

    invalid = send(router, b'{"model":')
    assert (invalid["status"], invalid["attempts"]) == (400, [])


def test_both_legs_are_told(start_engines, start_router):
    prefill, decode = start_engines(2)
    router = start_router(split_fleet(prefill, decode), decision_headers=True)
    legs = [("prefill", prefill.url), ("decode", decode.url)]
    rehearsed = router.post("/kvroute/explain", chat(PROMPT)).json()
    assert [(one["role"], one["engine"]) for one in rehearsed["attempts"]] == legs

    response = router.post(CHAT, chat(PROMPT))
    told = decision(router, response.headers.get("x-request-id"))
    assert [(one["role"], one["engine"]) for one in told["attempts"]] == legs
    assert response.headers.get("x-kvroute-prefill-engine") == prefill.url
    assert response.headers.get("x-kvroute-engine") == told["engine"] == decode.url


@pytest.mark.parametrize(
    ("limit", "awaited"),
    [("max_engine_requests", "engine"), ("max_concurrent_requests", "admission")],
)
def test_a_wait_in_the_queue_is_told(engine, start_router, limit, awaited):
    engine.script = hold
    router = start_router(worker_urls(engine), **{limit: 1})
    router.begin(CHAT, chat("Hello"))
    first = engine.next_exchange()
    router.begin(CHAT, chat("Hello"), {"X-Request-Id": "second"})
    router.wait_for_metric("kvroute_requests_queued", 1)
    assert decision(router, "second")["waits_for"] == awaited
    if awaited == "engine":
        assert router.post("/kvroute/explain", chat("Hello")).json()["waits_for"] == "engine"

    first.reply(b"{}")
    engine.next_exchange()
    told = decision(router, "second")
    assert (told["waits_for"], told["held_s"]) == (None, 0)
    assert 0 < told["queued_s"] <= told["attempts"][0]["sent_s"]


def test_explain_foretells_a_fallback_only_when_no_engine_could_prefill(
    start_engines, start_router
):
    prefill, decode = start_engines(2)
    router = start_router(split_fleet(prefill, decode), decode_fallback=True, max_engine_requests=1)
    prefill.script = hold
    router.begin(CHAT, chat("Hello"))
    prefill.next_exchange()
    told = router.post("/kvroute/explain", chat(PROMPT)).json()
    assert (told["engine"], told["waits_for"]) == (None, "engine")

    router.post("/kvroute/drain", {"url": prefill.url})
    for told in (router.post("/kvroute/explain", chat(PROMPT)).json(), send(router, chat(PROMPT))):
        assert (told["engine"], told["decision"]) == (decode.url, "fallback")


def test_a_split_request_with_no_decode_engine_says_who_was_left_out(start_engines, start_router):
    prefill, decode = start_engines(2)
    router = start_router(split_fleet(prefill, decode))
    router.post("/kvroute/drain", {"url": decode.url})
    for told in (router.post("/kvroute/explain", chat(PROMPT)).json(), send(router, chat(PROMPT))):
        [attempt] = told["attempts"]
        assert (told["engine"], attempt["role"]) == (None, "decode")
        assert attempt["left_out"] == [{"url": decode.url, "why": "drained"}]
    assert prefill.exchanges == []


def test_a_feed_is_named_as_the_source(start_engines, start_router, cleanup):
    holder, other = start_engines(2)
    cleanup.callback((publisher := Publisher()).close)
    source = f"{holder.url}={publisher.endpoint}"
    router = start_router(worker_urls(holder, other), kv_event_source=source)
    publisher.wait_for_subscriber()
    publisher.publish(stored(ids := tokens("prompt", 64)))
    router.wait_for_metric("kvroute_feed_blocks", 64)

    assert router.post("/kvroute/explain", chat(PROMPT)).status == 200
    assert holder.exchanges == other.exchanges == []  # Not even to tokenize.
    chosen = send(router, {"model": MODEL, "prompt": ids}, COMPLETIONS)["attempts"][0]
    assert chosen["engine"] == holder.url
    assert chosen["candidates"][0]["source"] == "kv_events"


def test_only_the_latest_are_kept_whatever_their_thread(engine, start_router):
    router = start_router(worker_urls(engine), recent_decisions=5, threads=3)
    for number in range(12):
        router.post(CHAT, chat("Hello"), {"X-Request-Id": str(number)})
    assert listed(router) == ["11", "10", "9", "8", "7"]
    assert listed(router, "?limit=2") == ["11", "10"]
    assert_error(router.get("/kvroute/decisions/6"), 404, "--recent-decisions")
    assert_error(router.get("/kvroute/decisions?limit=many"), 400, "limit")


def test_none_need_be_kept(engine, start_router):
    router = start_router(worker_urls(engine), recent_decisions=0, decision_headers=True)
    response = router.post(CHAT, chat("Hello"))
    assert response.headers.get("x-kvroute-engine") == engine.url
    assert listed(router) == []


def test_headers_tell_the_decision_only_if_asked(engine, router, start_router):
    assert router.post(CHAT, chat(PROMPT)).headers.get("x-kvroute-engine") is None

    telling = start_router(worker_urls(engine), decision_headers=True)
    telling.post(CHAT, chat(PROMPT))
    headers = telling.post(CHAT, chat(PROMPT, stream=True)).headers
    names = ("algorithm", "decision", "reason")
    assert [headers.get(f"x-kvroute-{name}") for name in names] == [
        "least_delay",
        "primary",
        "cache_hit",
    ]
    assert int(headers.get("x-kvroute-predicted-cached-tokens")) >= 1000


@pytest.mark.parametrize("policy_name", ["least_delay", "roundrobin"])
def test_explain_foretells_and_changes_nothing(start_engines, start_router, policy_name):
    engines = start_engines(3)
    router = start_router(worker_urls(*engines), policy=policy_name)
    router.post(CHAT, chat("Hello"))

    def counters():
        return [s for s in router.metrics().samples if s.name.startswith(("vllm", "kvroute_pro"))]

    before = [sample for sample in counters() if sample.name.endswith("_total")]
    first, second = (router.post("/kvroute/explain", chat(PROMPT)).json() for _ in range(2))
    assert first == second
    assert not first["predicted_cached_tokens"]
    assert [sample for sample in counters() if sample.name.endswith("_total")] == before
    assert sum(len(engine.exchanges) for engine in engines) == len(listed(router)) == 1
    router.wait_until_idle()
    assert router.served_by(CHAT, chat(PROMPT)) == first["engine"]


@pytest.mark.parametrize(
    ("path", "body", "query"),
    [
        (CHAT, chat(PROMPT), ""),
        (COMPLETIONS, {"model": MODEL, "prompt": PROMPT}, ""),
        ("/v1/responses", {"model": MODEL, "input": PROMPT}, ""),
        ("/v1/messages", chat(message("user", "Hello"), system=PROMPT), ""),
        ("/v1/embeddings", {"model": MODEL, "input": PROMPT}, "?path=/v1/embeddings"),
        (CHAT, chat(PROMPT * 300), f"?path={CHAT}"),
    ],
    ids=["chat", "completion", "response", "message", "embedding", "long"],
)
def test_explain_finds_the_holder_on_any_route(start_engines, start_router, path, body, query):
    router = start_router(worker_urls(*start_engines(2)))
    holder = router.served_by(path, body)
    told = router.post(f"/kvroute/explain{query}", body).json()
    assert (told["route"], told["engine"], told["reason"]) == (path, holder, "cache_hit")


def test_an_alias_and_a_named_engine_count_in_explain_as_they_do_when_sent(
    start_engines, start_router
):
    engines = start_engines(2)
    router = start_router(static_backends(*engines), static_aliases=f"nick:{MODEL}")
    holder = router.served_by(CHAT, chat(PROMPT))
    other = next(engine for engine in engines if engine.url != holder)

    body, query = chat(PROMPT, model="nick"), f"?id={engine_id(other)}"
    assert router.post("/kvroute/explain", body).json()["engine"] == holder
    for told in (
        router.post(f"/kvroute/explain{query}", body).json(),
        send(router, body, CHAT + query),
    ):
        assert (told["model"], told["engine"]) == (MODEL, other.url)
        assert told["reason"] == "requested_endpoint"
        assert told["prompt_tokens_by_cause"]["busy"] == told["predicted_prompt_tokens"]


def test_explain_names_what_is_wrong(engine, router):
    assert_error(router.post("/kvroute/explain", b"[]"), 400, "object")
    assert_error(router.post("/kvroute/explain?path=/reset", chat("Hello")), 400, "inference")
    router.post("/kvroute/drain", {"url": engine.url})
    told = router.post("/kvroute/explain", chat("Hello")).json()
    assert (told["engine"], told["attempts"][0]["left_out_counts"]) == (None, {"drained": 1})


@pytest.mark.parametrize("path", ["decisions", "decisions/some-id", "explain", "status"])
def test_these_routes_are_for_admins(engine, start_router, path):
    router = start_router(worker_urls(engine), admin_key="secret")
    method = "POST" if path == "explain" else "GET"
    key = {"Authorization": "Bearer secret"}

    def status(headers):
        return router.request(method, f"/kvroute/{path}", chat("Hello"), headers).status

    assert status({}) == 401
    assert status(key | {"Origin": "https://elsewhere.example"}) == 403
    assert status(key) == (404 if "/" in path else 200)
