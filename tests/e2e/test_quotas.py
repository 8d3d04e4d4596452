"""What a tenant is charged, and when it is refused."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    Metrics,
    assert_error,
    chat,
    hold,
    prose,
    reply_with,
    static_backends,
    token,
    worker_urls,
)
from harness.router import REPOSITORY
from harness.tenants import (
    USAGE_EVENT,
    all_metrics,
    ask,
    counting,
    key_of,
    listing,
    used,
    wait_for_total,
)
from harness.writers import PROMPT, PROMPT_TOKENS, TEXT, Writer, drop, tokens_of

pytest_plugins = ["harness.tenants", "harness.split"]

IN_FLIGHT = "kvroute_tenant_requests_in_flight"


def statuses(router, count, name="ann", **fields):
    return [ask(router, name, **fields).status for _ in range(count)]


def charged(router, name="ann"):
    kinds = "prompt", "cached", "output", "estimated"
    return [used(router, name, f"{kind}_tokens") for kind in kinds]


def test_a_minutes_requests_may_go_in_a_burst(engine, serve_tenants, tenants_file):
    contents = listing(ann={"requests_per_minute": 3}, bob={})
    router = serve_tenants(contents)
    left = [ask(router, "ann").headers.get("x-ratelimit-remaining-requests") for _ in range(3)]
    assert left == ["2", "1", "0"]

    tenants_file.reload(router, contents)
    refusal = ask(router, "ann", stream=True)
    assert_error(refusal, 429, "requests_per_minute")
    assert 1 <= int(refusal.headers.get("retry-after")) <= 20
    assert refusal.headers.get("x-ratelimit-limit-requests") == "3"
    assert 40 < int(refusal.headers.get("x-ratelimit-reset-requests").removesuffix("s")) <= 60
    assert len(engine.exchanges) == 3 and statuses(router, 4, "bob") == [200] * 4
    assert used(router, "ann", "refusals") == 1


@pytest.mark.parametrize("limit", ["tokens_per_minute", "tokens_per_day"])
def test_tokens_are_reserved_and_then_settled(engine, serve_tenants, limit):
    router = serve_tenants(listing(ann={limit: 200}))
    engine.script = hold
    client = router.begin(CHAT, chat("hi", max_tokens=5000), key_of("ann"))
    exchange = engine.next_exchange()
    assert_error(ask(router, "ann"), 429, limit)

    # The engine counts 120 tokens for each request.
    engine.script = counting
    counting(exchange)
    assert client.read_head().body
    assert ask(router, "ann").headers.get("x-ratelimit-limit-tokens") == "200"
    refusal = router.post(CHAT, chat(prose(1, 600)), key_of("ann"))
    assert_error(refusal, 429, limit)


def test_what_runs_no_model_needs_no_tokens(serve_tenants):
    router = serve_tenants(listing(ann={"tokens_per_day": 100}))
    assert statuses(router, 2) == [200, 429]
    assert router.post("/v1/responses/resp_1/cancel", {}, key_of("ann")).status == 200
    assert router.post("/v1/messages/count_tokens", chat("hi"), key_of("ann")).status == 200
    assert charged(router) == [100, 64, 20, 0]


def test_concurrency_is_returned_however_a_request_ends(engine, serve_tenants):
    router = serve_tenants(listing(ann={"max_concurrent_requests": 1}))
    engine.script = hold
    client = router.begin(CHAT, chat("hi"), key_of("ann"))
    engine.next_exchange()
    assert_error(ask(router, "ann"), 429, "max_concurrent_requests")
    client.close()
    wait_for_total(router, IN_FLIGHT, 0)

    before = charged(router)
    engine.script = reply_with({"error": {"message": "no"}}, 400)
    assert statuses(router, 2) == [400, 400]
    assert charged(router) == before


@pytest.mark.parametrize(
    "options", [None, {"include_usage": False, "continuous_usage_stats": True}]
)
def test_a_streams_usage_is_asked_for_and_removed_again(engine, serve_tenants, options):
    router = serve_tenants(listing(ann={}))
    response = ask(router, "ann", {"Accept-Encoding": "gzip"}, stream=True, stream_options=options)
    assert response.body == token("Hello") + DONE
    exchange = engine.next_exchange()
    assert exchange.json()["stream_options"] == {"include_usage": True}
    assert exchange.headers.get("accept-encoding") is None

    asked = ask(router, "ann", stream=True, stream_options={"include_usage": True})
    assert asked.body == token("Hello") + USAGE_EVENT + DONE
    assert charged(router) == [200, 128, 40, 0]


def test_a_client_that_leaves_is_charged_an_estimate(engine, serve_tenants, tmp_path):
    log = tmp_path / "access.log"
    router = serve_tenants(listing(ann={}), access_log=log, access_log_format="json")
    assert ask(router, "ann").body
    engine.next_exchange()

    engine.script = hold
    client = router.begin(CHAT, chat(prose(1, 4000), stream=True), key_of("ann"))
    exchange = engine.next_exchange()
    exchange.start_stream()
    exchange.send(token("a") * 3)
    client.read_head().next_event()
    client.close()

    router.wait_until(lambda: log.read_text().count("\n") == 2, "both lines")
    whole, left = map(json.loads, log.read_text().splitlines())
    assert (whole["tenant"], whole["charged_prompt_tokens"]) == ("ann", 100)
    assert (whole["charge_is_estimate"], left["charge_is_estimate"]) == (False, True)
    estimate = left["charged_prompt_tokens"]
    assert 500 < estimate <= 4000 and left["charged_output_tokens"] == 3
    assert charged(router) == [100 + estimate, 64, 23, estimate + 3]


def test_a_continued_stream_is_charged_once_and_stays_salted(start_engines, serve_tenants):
    engines = start_engines(2)
    writer = Writer((3, drop))
    writer.serve(*engines)
    contents = listing(ann={"isolate_cache": True, "requests_per_minute": 1})
    router = serve_tenants(contents, worker_urls(*engines))
    for engine in engines:
        engine.wait_for_probes("/metrics", 0 if engine.probes["/metrics"] else 1)

    body = router.post(CHAT, chat(PROMPT, stream=True), key_of("ann")).body
    assert body.endswith(DONE) and b"usage" not in body
    first, second = (attempt.json()["cache_salt"] for attempt in writer.attempts)
    assert first == second
    assert charged(router) == [PROMPT_TOKENS, 0, len(tokens_of(TEXT)) + 1, 0]


def test_a_split_request_is_salted_in_both_legs_and_charged_once(start_fleet, serve_tenants):
    fleet = start_fleet()
    fleet.decode.script = counting
    router = serve_tenants(listing(ann={"isolate_cache": True}), fleet.arguments())
    assert ask(router, "ann", stream=True).body == token("Hello") + DONE
    prefill, decode = (leg.json() for leg in fleet.next_legs())
    assert prefill["cache_salt"] == decode["cache_salt"] and "stream_options" not in prefill
    assert used(router, "ann", "output_tokens") == 20


def test_a_provider_is_asked_for_usage_and_gets_no_salt(
    start_engine, serve_tenants, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-provider")
    provider = start_engine(models=["outer"], script=counting)
    entry = {"name": "outside", "type": "openai", "api_base": provider.url, "models": ["outer"]}
    (file := tmp_path / "providers.json").write_text(json.dumps({"external_providers": [entry]}))
    contents = listing(ann={"isolate_cache": True})
    router = serve_tenants(contents, ["--external-providers-config", file])
    assert ask(router, "ann", model="outer", stream=True).body == token("Hello") + DONE
    assert "cache_salt" not in provider.next_exchange().json()
    assert all_metrics(router).total("kvroute_tenant_output_tokens_total", model="outer") == 20


def test_only_the_operator_sees_every_tenants_usage(serve_tenants):
    contents = listing(ann={"requests_per_minute": 1}, bob={})
    router = serve_tenants(contents, client_api_keys="sk-plain")
    assert statuses(router, 1) + statuses(router, 2, "bob") == [200] * 3

    def shown(metrics):
        return {sample.labels["tenant"] for sample in metrics.samples if "tenant" in sample.labels}

    assert shown(all_metrics(router)) == {"ann", "bob"}
    for name, expected in ("ann", {"ann"}), ("plain", set()):
        assert shown(Metrics(router.get("/metrics", key_of(name)).body.decode())) == expected

    bob, ann = router.get("/kvroute/status").json()["tenants"]
    assert [(row["model"], row["output_tokens"]) for row in bob["models"]] == [(MODEL, 40)]
    assert ann["quotas"] == [{"name": "requests_per_minute", "limit": 1, "used": 1, "refusals": 0}]


def test_tenants_open_the_metrics_port_under_production_stacks_flags_too(engine, serve_tenants):
    router = serve_tenants(listing(ann={}), static_backends(engine), prometheus_port=None)

    # Another program may have the usual port, and then the router says so.
    assert re.search(r"serving metrics on|/metrics is only on the main port", router.output)


def test_a_tenants_models_are_bounded_as_labels(start_engine, serve_tenants):
    engine = start_engine(models=[f"m{number}" for number in range(40)])
    router = serve_tenants(listing(ann={}), worker_urls(engine))
    for model in engine.models * 2:
        assert ask(router, "ann", model=model).body
    series = all_metrics(router).select("kvroute_tenant_requests_total")
    assert len(series) == 33
    assert [sample.value for sample in series if sample.labels["model"] == "other"] == [16]


def stored_tokens(store):
    return float(store.ask("HGET", "kvroute:quota:ann", "d") or 0)


def test_replicas_share_a_burst(serve_tenants, store):
    contents = listing(ann={"tokens_per_day": 40 * 120})
    replicas = [serve_tenants(contents, shared_state=store.url) for _ in range(3)]

    # Each reserves about what the engine then counts.
    with ThreadPoolExecutor(12) as pool:
        replies = pool.map(lambda n: ask(replicas[n % 3], "ann", max_tokens=118), range(120))
        assert 36 <= sum(reply.status == 200 for reply in replies) <= 44


@pytest.mark.parametrize("limit", [{"requests_per_minute": 2}, {"tokens_per_day": 240}])
def test_a_quota_survives_a_restart(serve_tenants, store, limit):
    first = serve_tenants(listing(ann=limit), shared_state=store.url)
    assert statuses(first, 2, max_tokens=1) == [200, 200]
    first.stop()
    first.wait_for_exit()
    assert statuses(serve_tenants(listing(ann=limit), shared_state=store.url), 1) == [429]


def test_the_rights_in_the_manual_are_enough_for_quotas(serve_tenants, store):
    manual = (REPOSITORY / "docs" / "replicas.md").read_text()
    rule = re.search(r"ACL SETUSER .*", manual)[0]
    assert store.ask(*rule.split()) == b"OK"
    url = store.url.replace("://", "://router:PASSWORD@")
    router = serve_tenants(listing(ann={"tokens_per_day": 1000}), shared_state=url)
    assert statuses(router, 2) == [200, 200]
    router.wait_until(lambda: stored_tokens(store) == 240, "both charges to be stored")
    assert "counting quotas alone" not in router.output


def test_replicas_share_the_limit_on_concurrency(engine, serve_tenants, store):
    contents = listing(ann={"max_concurrent_requests": 1})
    one, other = (serve_tenants(contents, shared_state=store.url) for _ in range(2))
    engine.script = hold
    one.begin(CHAT, chat("hi", max_tokens=500), key_of("ann"))
    exchange = engine.next_exchange()
    one.wait_until(lambda: stored_tokens(store) >= 500, "the reservation to be stored")
    assert_error(ask(other, "ann"), 429, "max_concurrent_requests")

    engine.script = counting
    counting(exchange)
    one.wait_until(lambda: stored_tokens(store) == 120, "the settlement to be stored")
    assert ask(other, "ann").status == 200


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["gone", "silent"])
def test_without_the_store_a_replica_counts_alone(serve_tenants, store, fault):
    router = serve_tenants(listing(ann={"tokens_per_day": 360}), shared_state=store.url)
    assert statuses(router, 1) == [200]
    router.wait_until(lambda: stored_tokens(store) == 120, "the first charge to be stored")
    store.process.send_signal(fault)
    assert statuses(router, 3) == [200, 200, 429]

    # A store that comes back empty learns what the replica knows.
    store.kill()
    store.start()
    router.wait_until(
        lambda: ask(router, "ann").status == 429 and stored_tokens(store) == 360, "the day's tokens"
    )
