"""Prompt tokens by cause. Prompts are token ids, so that the counts are exact."""

import pytest

from harness import CHAT, MODEL, answer, chat, hold, reply_with, vllm_metrics, worker_urls

CAUSES = ("cached", "unseen", "busy", "evicted", "lost", "unexplained")
SIZE = 2048


def ids(seed, size=SIZE):
    return list(range(seed * 100_000, seed * 100_000 + size))


def totals(router):
    metrics = router.metrics()
    return {cause: metrics.value("kvroute_prompt_tokens_total", cause=cause) for cause in CAUSES}


def send(router, prompt):
    """The engine's URL, and the causes that the request added to."""
    before = totals(router)
    url = router.served_by("/v1/completions", {"model": MODEL, "prompt": prompt})
    after = totals(router)
    return url, {c: after[c] - before[c] for c in CAUSES if after[c] != before[c]}


def latest_decision(router):
    return router.get("/kvroute/decisions").json()["decisions"][0]


def reporting(cached):
    details = None if cached is None else {"cached_tokens": cached}
    return reply_with({"usage": {"prompt_tokens": SIZE, "prompt_tokens_details": details}})


def with_url(engines, url):
    return next(engine for engine in engines if engine.url == url)


def test_a_prompt_is_unseen_and_then_cached(router):
    assert totals(router) == dict.fromkeys(CAUSES, 0)
    assert send(router, ids(1))[1] == {"unseen": SIZE}
    assert send(router, ids(1))[1] == {"cached": SIZE}

    longer = send(router, ids(1) + ids(2, 500))[1]
    assert set(longer) == {"cached", "unseen"}
    assert sum(longer.values()) == SIZE + 500
    assert longer["cached"] > 0.85 * SIZE


def test_what_a_small_cache_dropped_is_evicted(engine, start_router):
    router = start_router(worker_urls(engine), engine_cache_tokens=2 * SIZE)
    for seed in (1, 2, 3, 4):
        send(router, ids(seed))
    assert send(router, ids(1))[1] == {"evicted": SIZE}


@pytest.mark.parametrize("limit", [None, 1], ids=["by cost", "by limit"])
def test_a_holder_that_is_passed_over_is_busy(start_engines, start_router, limit):
    engines = start_engines(2)
    router = start_router(worker_urls(*engines), max_engine_requests=limit)
    holder = with_url(engines, send(router, ids(1))[0])
    holder.script = hold
    holder.next_exchange()
    other = next(engine for engine in engines if engine is not holder)

    router.post("/kvroute/drain", {"url": other.url})
    router.begin("/v1/completions", {"model": MODEL, "prompt": ids(2, 90_000), "stream": True})
    holder.next_exchange()
    router.post("/kvroute/resume", {"url": other.url})
    assert send(router, ids(1)) == (other.url, {"busy": SIZE})


@pytest.mark.parametrize("how", ["drained", "stopped", "restarted"])
def test_what_went_with_an_engine_is_lost(start_engines, start_router, how):
    engines = start_engines(2)
    router = start_router(worker_urls(*engines), health_check_interval_secs="20ms")
    holder = with_url(engines, send(router, ids(1))[0])

    if how == "drained":
        router.post("/kvroute/drain", {"url": holder.url})
    else:
        holder.stop()
    if how == "restarted":
        router.wait_for_metric("vllm:healthy_pods_total", 1)
        holder.start()
        router.wait_for_metric("vllm:healthy_pods_total", 2)
    assert send(router, ids(1))[1] == {"lost": SIZE}


@pytest.mark.parametrize(
    ("how", "cause"),
    [("drained", "lost"), ("removed", "lost"), ("full", "busy"), ("crowded", "evicted")],
)
def test_a_split_fleet_tells_what_befell_the_prefill_engine(
    start_engines, start_router, how, cause
):
    *prefills, decode = start_engines(3)
    arguments = [word for engine in prefills for word in ("--prefill", engine.url)]
    router = start_router(
        ["--vllm-pd-disaggregation", *arguments, "--decode", decode.url],
        max_engine_requests=1,
        engine_cache_tokens=2 * SIZE,
    )
    send(router, ids(1))
    holder, other = sorted(prefills, key=lambda engine: not engine.exchanges)
    holder.next_exchange()

    router.post("/kvroute/drain", {"url": other.url})
    if how == "drained":
        router.post("/kvroute/drain", {"url": holder.url})
    elif how == "removed":
        assert router.post(f"/remove_worker?url={holder.url}", b"").status == 200
    elif how == "full":
        holder.script = hold
        router.begin("/v1/completions", {"model": MODEL, "prompt": ids(2, 10)})
        holder.next_exchange()
    else:
        for seed in (2, 3, 4):
            send(router, ids(seed))
    router.post("/kvroute/resume", {"url": other.url})
    assert send(router, ids(1))[1] == {cause: SIZE}


def test_a_retry_does_not_count_its_own_first_attempt_as_a_sighting(start_engines, start_router):
    engines = start_engines(2)

    def fail_once(exchange):
        for engine in engines:
            engine.script = answer
        exchange.reply(status=503)

    for engine in engines:
        engine.script = fail_once
    router = start_router(worker_urls(*engines), retry_initial_backoff_ms=1)
    assert send(router, ids(1))[1] == {"unseen": SIZE}
    assert [len(engine.exchanges) for engine in engines] == [1, 1]


@pytest.mark.parametrize(
    ("was_sent", "cached", "expected"),
    [
        (True, 1000, {"cached": 1000, "evicted": 3000}),
        (True, 3984, {"cached": 3984, "unseen": 16}),
        (False, 1000, {"cached": 1000, "unseen": 3000}),
    ],
)
def test_the_engines_own_counts_win(engine, router, was_sent, cached, expected):
    if was_sent:
        send(router, ids(1))
    usage = {"prompt_tokens": 4000, "prompt_tokens_details": {"cached_tokens": cached}}
    engine.script = reply_with({"usage": usage})
    assert send(router, ids(1))[1] == expected


def test_the_rest_of_an_engines_large_block_is_no_eviction(engine, start_router):
    engine.routes["/metrics"] = vllm_metrics(block_size=1024, blocks=100)
    router = start_router(worker_urls(engine))
    router.wait_for_metric("kvroute_engine_cache_tokens", 102_400)
    send(router, ids(1, 2000))
    usage = {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 1024}}
    engine.script = reply_with({"usage": usage})
    assert send(router, ids(1, 2000))[1] == {"cached": 1024, "unseen": 976}


def test_a_refused_prompt_is_not_counted(engine, router):
    engine.script = reply_with(status=400)
    assert router.post(CHAT, chat("Hello")).status == 400
    assert totals(router) == dict.fromkeys(CAUSES, 0)
    assert latest_decision(router)["prompt_tokens_by_cause"] is None


def test_an_engine_that_leaves_out_a_count_of_zero_still_shows_its_misses(engine, router):
    engine.script = reporting(None)
    send(router, ids(1))
    assert send(router, ids(1))[1] == {"cached": SIZE}, "so far it may never give a count"
    engine.script = reporting(SIZE)
    send(router, ids(1))
    engine.script = reporting(None)
    assert send(router, ids(1))[1] == {"evicted": SIZE}

    router.post("/v1/embeddings", {"model": MODEL, "input": "Hello"})
    assert latest_decision(router)["reported_cached_tokens"] is None


def test_a_policy_that_ignores_caches_has_the_engines_hit_rate(engine, start_router):
    router = start_router(worker_urls(engine), policy="roundrobin")
    engine.script = reporting(None)
    assert send(router, ids(1))[1] == {}
    engine.script = reporting(48)
    assert send(router, ids(1))[1] == {"cached": 48, "unexplained": SIZE - 48}
    assert latest_decision(router)["attempts"][0]["candidates"][0]["cached_tokens"] is None


def test_its_misses_are_explained_on_request_and_its_choices_stay(start_engines, start_router):
    engines = start_engines(2)
    first, second = sorted(engine.url for engine in engines)
    router = start_router(worker_urls(*engines), policy="roundrobin", explain_misses=True)
    assert [send(router, ids(1)) for _ in range(3)] == [
        (first, {"unseen": SIZE}),
        (second, {"busy": SIZE}),
        (first, {"cached": SIZE}),
    ]
