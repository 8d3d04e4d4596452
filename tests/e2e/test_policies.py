"""The replaced routers' policies, on each kind of request. Unit tests have their exact limits."""

import hashlib
from collections import Counter

import pytest

from harness import (
    CHAT,
    MODEL,
    NO_MORE_PROBES,
    Part,
    answer,
    assert_error,
    chat,
    encode,
    hold,
    message,
    multipart,
    next_exchange,
    prose,
    run_kvroute,
    vllm_metrics,
    worker_urls,
)

COMPLETIONS = "/v1/completions"
HASH_POLICIES = ["consistent_hash", "rendezvous_hash"]


def as_chat(text):
    return CHAT, chat(text), {}


def as_token_ids(text):
    return COMPLETIONS, {"model": MODEL, "prompt": list(text.encode())}, {}


def as_embedding(text):
    return "/v1/embeddings", {"model": MODEL, "input": text}, {}


def as_form(text):
    return "/v1/audio/transcriptions", *multipart(Part("file", text, "a.wav"), Part("model", MODEL))


@pytest.fixture(params=[as_chat, as_token_ids, as_embedding, as_form])
def kind(request):
    """Makes the path, body and headers of a request whose prompt stands for a text."""
    return request.param


def send(router, kind, seed, headers=()):
    path, body, own_headers = kind(prose(seed, 600))
    return router.served_by(path, body, own_headers | dict(headers))


def ring_owner(engines, key):
    """production-stack's ring, worked out apart from the router."""

    def md5(text):
        return hashlib.md5(text.encode()).digest()

    points = sorted((md5(f"{e.url}-{n}"), e.url) for e in engines for n in range(160))
    return next((url for point, url in points if point > md5(key)), points[0][1])


def keep_busy(router, engines, body, headers=()):
    """Leaves a request in flight, and returns its engine."""
    for engine in engines:
        engine.script = hold
    seen = {engine: len(engine.exchanges) for engine in engines}
    router.begin(CHAT, body, headers)
    busy = router.wait_until(
        lambda: next((e for e in engines if len(e.exchanges) > seen[e]), None), "the request"
    )
    for engine in engines:
        engine.script = answer
    return busy


def test_session_follows_the_ring(start_engines, start_router, kind):
    engines = start_engines(3)
    router = start_router(worker_urls(*engines), policy="session", session_key="x-user")
    keys = ["", *(f"user {n}" for n in range(11))]
    for key in keys:
        assert send(router, kind, key, {"X-User": key}) == ring_owner(engines, key)
    assert router.metrics().decisions() == {"session/primary/session_affinity": len(keys)}


def test_session_reads_only_its_key_and_prefers_the_header(start_engines, start_router):
    engines = start_engines(3)
    router = start_router(worker_urls(*engines), policy="session", session_key="who")
    for n in range(8):
        assert router.served_by(CHAT, chat("hi", who=n)) == ring_owner(engines, str(n))
        assert router.served_by(CHAT, chat("hi", who="x"), {"who": n}) == ring_owner(
            engines, str(n)
        )

    others = chat("hi", who=None, user="u", session_id="s", session_params={"session_id": "s"})
    router.served_by(CHAT, others, {"x-session-id": "s"})
    assert router.metrics().decisions()["session/fallback/missing_session"] == 1


def test_without_a_session_the_least_used_engine_goes_first(start_engines, start_router, naming):
    engines = sorted(start_engines(3), key=lambda engine: engine.url, reverse=True)
    router = start_router(
        naming(*engines), policy="session", session_key="who", request_stats_window="1h"
    )
    assert [send(router, as_chat, 0) for _ in engines] == [engine.url for engine in engines]
    (home,) = {send(router, as_chat, n, {"who": "me"}) for n in range(10)}
    shares = Counter(send(router, as_chat, 0) for _ in range(6))
    assert shares == {engine.url: 3 for engine in engines if engine.url != home}


def test_session_needs_its_key(engine):
    for flags in (["--policy", "session"], ["--model-policy", "m=session"]):
        result = run_kvroute(*worker_urls(engine), "--port=0", *flags)
        assert result.returncode != 0
        assert "--session-key" in result.stderr


@pytest.mark.parametrize("policy", ["session", *HASH_POLICIES])
def test_losing_an_engine_moves_only_its_own_sessions(start_engines, start_router, policy):
    def homes():
        return [send(router, as_chat, 0, {"x-session-id": n}) for n in range(60)]

    lost, *_ = engines = start_engines(3)
    router = start_router(worker_urls(*engines), policy=policy, health_check_interval_secs=0.02)
    before = homes()
    assert set(before) == {engine.url for engine in engines}

    lost.stop()
    moved = [old for old, new in zip(before, homes(), strict=True) if old != new]
    assert moved == [url for url in before if url == lost.url]
    router.wait_for_metric("vllm_router_worker_health", 0, worker=lost.url)
    lost.start()
    router.wait_for_metric("vllm_router_worker_health", 1, worker=lost.url)
    assert homes() == before


@pytest.mark.parametrize("policy", HASH_POLICIES)
def test_a_hash_policy_goes_by_the_session_or_else_the_prompt(
    start_engines, start_router, policy, kind
):
    router = start_router(worker_urls(*start_engines(3)), policy=policy)
    assert len({send(router, kind, n, {"X-Tenant-Id": "t"}) for n in range(10)}) == 1
    homes = [send(router, kind, n) for n in range(20)]
    assert len(set(homes)) > 1
    assert [send(router, kind, n) for n in range(20)] == homes
    assert router.metrics().decisions() == {
        f"{policy}/primary/session_affinity": 10,
        f"{policy}/fallback/missing_session": 40,
    }


@pytest.mark.parametrize("policy", HASH_POLICIES)
def test_a_hash_policy_keeps_a_chat_by_its_opening_or_its_id(start_engines, start_router, policy):
    def homes(make):
        return [router.served_by(CHAT, make(n)) for n in range(20)]

    router = start_router(worker_urls(*start_engines(3)), policy=policy, session_key="who")
    system, reply = message("system", prose("system", 2000)), message("assistant", "Yes.")
    first = homes(lambda n: chat(system, f"question {n}"))
    assert len(set(first)) > 1
    assert homes(lambda n: chat(system, f"question {n}", reply, "Why?", who="me")) == first
    assert len(set(homes(lambda n: chat(f"{n}", session_params={"session_id": "s"})))) == 1
    assert len(set(homes(lambda n: chat(f"{n}", user="u" * 5000)))) == 1
    assert len(set(homes(lambda n: chat("hi", user=f"{'u' * 5000}{n}")))) > 1


def test_prefixaware_returns_a_prompt_to_its_engine(start_engines, start_router, kind):
    router = start_router(worker_urls(*start_engines(3)), policy="prefixaware")
    homes = [send(router, kind, n) for n in range(20)]
    assert len(set(homes)) > 1
    assert [send(router, kind, n) for n in range(20)] == homes
    assert router.metrics().decisions() == {"prefixaware/primary/prefix_match": 40}


def test_prefixaware_keeps_prompts_together_that_share_140_bytes(start_engines, start_router):
    router = start_router(worker_urls(*start_engines(3)), policy="prefixaware")
    prompts = [f"{prose('shared', 140)}{n} {prose(n, 300)}" for n in range(20)]
    bodies = [{"model": MODEL, "prompt": prompt} for prompt in prompts]
    assert len({router.served_by("/v1/completions", body) for body in bodies}) == 1


def test_prefixaware_passes_over_a_short_match_but_not_a_busy_engine(start_engines, start_router):
    engines = start_engines(2)
    router = start_router(worker_urls(*engines), policy="prefixaware", prefix_min_match_length=2000)
    short, long = message("system", prose("short", 1500)), message("system", prose("long", 2500))
    assert router.served_by(CHAT, chat(short, "a")) != router.served_by(CHAT, chat(short, "b"))
    assert len({keep_busy(router, engines, chat(long, f"{n}")) for n in range(5)}) == 1
    assert router.metrics().decisions() == {
        "prefixaware/fallback/below_threshold": 3,
        "prefixaware/primary/prefix_match": 4,
    }


def test_cache_aware_spreads_new_prompts_and_returns_old_ones(start_engines, start_router, kind):
    def served(n):
        router.wait_until_idle()
        return send(router, kind, n)

    router = start_router(worker_urls(*start_engines(3)), policy="cache_aware")
    homes = [served(n) for n in range(3)]
    assert len(set(homes)) == 3
    assert [served(n) for n in (2, 2, 0, 1)] == [homes[n] for n in (2, 2, 0, 1)]
    assert router.metrics().decisions() == {
        "cache_aware/fallback/no_cache_match": 3,
        "cache_aware/primary/cache_hit": 4,
    }


@pytest.mark.parametrize(
    ("threshold", "decision"), [(0.4, "primary/cache_hit"), (0.6, "fallback/below_threshold")]
)
def test_cache_aware_weighs_the_share_that_matches(
    start_engines, start_router, threshold, decision
):
    engines = start_engines(2)
    router = start_router(worker_urls(*engines), policy="cache_aware", cache_threshold=threshold)
    system = message("system", prose("system", 2000))
    served = {router.served_by(CHAT, chat(system, prose(n, 2000))) for n in range(2)}
    assert len(served) == (1 if "primary" in decision else 2)
    assert router.metrics().decisions()[f"cache_aware/{decision}"] == 1


def test_cache_aware_leaves_an_engine_that_is_out_of_balance(start_engines, start_router):
    engines = start_engines(2)
    router = start_router(worker_urls(*engines), policy="cache_aware", balance_abs_threshold=2)
    *held, last = [keep_busy(router, engines, chat(prose("hot", 2000))) for _ in range(4)]
    assert len(set(held)) == 1
    assert last not in held
    assert router.metrics().decisions()["cache_aware/fallback/load_aware"] == 1


def test_cache_aware_matches_a_chats_session_id_whole(start_engines, start_router):
    def served(seed, session, **fields):
        router.wait_until_idle()
        body = chat(prose(seed, 600), session_params={"session_id": session}, **fields)
        return router.served_by(CHAT, body, {"x-session-id": "ignored"})

    router = start_router(worker_urls(*start_engines(3)), policy="cache_aware")
    homes = {name: served("same", name, user="u") for name in ("s" * 300, "s" * 300 + "1", "t")}
    assert len(set(homes.values())) == 3
    assert {name: served(name, name) for name in reversed(homes)} == homes
    assert router.metrics().decisions() == {
        "cache_aware/fallback/no_cache_match": 3,
        "cache_aware/primary/session_affinity": 3,
    }


def test_random_reaches_every_engine_in_no_order(start_engines, start_router, kind):
    router = start_router(worker_urls(*start_engines(2)), policy="random")
    served = [send(router, kind, 0) for _ in range(40)]
    assert len(set(served)) == 2
    assert served != served[:2] * 20
    assert router.metrics().decisions() == {"random/primary/random": 40}


def test_power_of_two_never_takes_the_busiest(start_engines, start_router, kind):
    busy, *idle = engines = start_engines(3)
    busy.routes["/metrics"] = vllm_metrics(running=5)
    for engine in idle:
        engine.routes["/metrics"] = vllm_metrics()
    router = start_router(worker_urls(*engines), policy="power_of_two", engine_stats_interval=0.05)
    for engine in engines:
        engine.wait_for_probes("/metrics", 2)
    assert {send(router, kind, 0) for _ in range(30)} == {engine.url for engine in idle}
    assert router.metrics().decisions() == {"power_of_two/primary/load_aware": 30}


def test_urgent_requests_go_to_the_least_loaded_and_take_no_turn(start_engines, start_router, kind):
    engines = start_engines(3)
    first, second, third = sorted(engine.url for engine in engines)
    router = start_router(worker_urls(*engines), policy="priority")
    assert keep_busy(router, engines, chat("hi")).url == first
    served = []
    for priority in (-1, 0, -1, 5, -1, 0):
        router.wait_for_metric("vllm:num_requests_running", 1)
        served.append(send(router, kind, 0, {"x-request-priority": priority}))
    assert served == [second, second, second, third, second, first]
    assert router.metrics().decisions() == {
        "priority/primary/priority": 3,
        "priority/fallback/round_robin": 4,
    }


def test_the_priority_is_spliced_in_and_no_other_byte_changes(engine, start_router):
    router = start_router(
        worker_urls(engine),
        policy="priority",
        priority_header="x-rank",
        priority_field="rank",
        priority_default=3,
    )
    start = '\ufeff {"n" : 1.0E0,\n"s":"\\/é\\ud800","in":{"rank":9},"b":-Infinity, "priority":8'
    large = f',"pad":"{prose("pad", 1 << 21)}"'
    for sent, headers, received in [
        (" }\n", {}, ',"rank":3 }\n'),
        (', "rank" : "-2" , "z":[ ]}', {}, ', "rank" : -2 , "z":[ ]}'),
        (',"r\\u0061nk":2.9}', {"x-request-priority": 1}, ',"r\\u0061nk":2}'),
        (',"rank":1,"z":0,"rank":null}', {"X-Rank": -40}, ',"rank":-40,"z":0}'),
        (',"rank":1,"z":0,"rank":2}', {}, ',"rank":2,"z":0}'),
        (f',"rank":true{large}}}', {}, f',"rank":1{large}}}'),
    ]:
        router.served_by(CHAT, start + sent, headers)
        seen = engine.next_exchange()
        intact = seen.body == encode(start + received)  # pytest would be slow over a diff.
        assert intact, seen.body[:300]


def test_priority_leaves_alone_what_is_not_json(engine, start_router):
    router = start_router(worker_urls(engine), policy="priority")
    for path, body, headers in [
        as_form("sound"),
        (CHAT, b"\x8b\x00\x80{}\x03", {"Content-Encoding": "br"}),
        ("/v1/responses/resp_1/cancel", b"", {}),
    ]:
        router.served_by(path, body, headers | {"x-request-priority": -1})
        assert engine.next_exchange().body == body


def test_a_retry_carries_the_priority_once(start_engines, start_router):
    dead, alive = sorted(start_engines(2), key=lambda engine: engine.url)
    router = start_router(worker_urls(dead, alive), policy="priority", **NO_MORE_PROBES)
    dead.stop()
    router.served_by(CHAT, "{}", {"x-request-priority": -1})
    assert next_exchange([alive]).body == b'{"priority":-1}'
    assert router.metrics().decisions()["priority/retry/backend_error"] == 1


def test_a_body_with_too_many_members_to_edit_gets_400(engine, start_router):
    router = start_router(worker_urls(engine), policy="priority")
    assert_error(router.post(CHAT, {f"m{n}": 0 for n in range(5000)}), 400, "members")


def test_each_model_has_its_own_policy(start_engines, start_router):
    engines = start_engines(2, models=["plain", "sticky", "a=b"])
    own = ["--model-policy", "sticky=session", "a=b=priority"]
    router = start_router(worker_urls(*engines) + own, policy="roundrobin", session_key="who")
    for n in range(4):
        assert router.served_by(CHAT, chat(model="sticky", who=n)) == ring_owner(engines, str(n))
        router.served_by(CHAT, chat(model="plain", who=n))
        router.served_by(CHAT, chat(model="a=b", who=n))

    bodies = [exchange.json() for engine in engines for exchange in engine.exchanges]
    assert [body["model"] for body in bodies if "priority" in body] == ["a=b"] * 4
    assert router.metrics().decisions() == {
        "session/primary/session_affinity": 4,
        "roundrobin/primary/round_robin": 4,
        "priority/fallback/round_robin": 4,
    }


@pytest.mark.parametrize(
    ("word", "hint"), [("random", "MODEL=POLICY"), ("=random", "MODEL=POLICY"), ("m=best", "best")]
)
def test_a_bad_model_policy_is_explained(engine, word, hint):
    result = run_kvroute(*worker_urls(engine), "--port=0", "--model-policy", word)
    assert result.returncode != 0
    assert "--model-policy" in result.stderr
    assert hint in result.stderr


def test_every_policy_takes_every_kind_of_request_round_dead_engines(
    start_engines, start_router, policy
):
    *dead, alive = engines = start_engines(3)
    router = start_router(worker_urls(*engines), policy=policy, **NO_MORE_PROBES)
    for engine in dead:
        engine.stop()
    for kind in (as_chat, as_token_ids, as_embedding, as_form):
        assert send(router, kind, 0) == alive.url

    metrics = router.wait_until_idle()
    failures = metrics.total("vllm:request_errors_total")
    assert metrics.decisions()[f"{policy}/retry/backend_error"] == failures
    assert metrics.total("vllm:routing_decisions_total", algorithm=policy) == 4 + failures


def test_another_models_priority_policy_refuses_nothing(engine, start_router):
    router = start_router(worker_urls(engine), model_policy="other=priority")
    router.served_by(CHAT, {"model": MODEL} | {f"m{n}": 0 for n in range(5000)})
