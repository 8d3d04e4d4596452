"""kvaware and loadaware, with a scripted LMCache coordinator as their feed."""

from itertools import permutations

import pytest

from harness import CHAT, MODEL, answer, chat, hold, reply_with, wait_until, worker_urls

COMPLETIONS = "/v1/completions"
LOOKUPS = "kvroute_coordinator_lookups_total"
CHUNK = 256
PROMPT = {"model": MODEL, "prompt": list(range(10 * CHUNK))}
HIT, SHORT = "primary/cache_hit", "fallback/below_threshold"
MISS, NONE_LIVE = "fallback/no_cache_match", "fallback/no_live_holder"


def directory(*results):
    """A script for lookups. Each result is the names of the servers that hold it."""
    placement = {"incarnation": 1, "tier": "l1", "backend": "dram", "shared": False}
    listed = [[{"instance_id": name, **placement} for name in names] for names in results]
    return reply_with({"chunks": len(listed), "results": [{"placements": p} for p in listed]})


def holding(**chunks):
    """A script for lookups in which each server holds that many leading chunks."""
    return directory(*([name for name in chunks if chunks[name] > n] for n in range(10)))


def instances(**addresses):
    return reply_with({"instances": [{"instance_id": i, "ip": ip} for i, ip in addresses.items()]})


def route(router, body=PROMPT, headers=(), path=COMPLETIONS):
    """Where one request goes, and the decision and reason."""
    before = router.metrics().decisions()
    url = router.served_by(path, body, headers)
    (triple,) = router.metrics().decisions() - before
    return url, triple.partition("/")[2]


@pytest.fixture
def engines(start_engine):
    """Those of the servers a, b and c."""
    return [start_engine(host=f"127.0.0.{n}") for n in (1, 2, 3)]


@pytest.fixture
def coordinator(start_engine, engines):
    coordinator = start_engine(script=holding())
    coordinator.routes["/instances"] = instances(a="127.0.0.1", b="127.0.0.2", c="127.0.0.3")
    return coordinator


@pytest.fixture
def start(start_router, coordinator, engines):
    def start(*arguments, **options):
        usual = {
            "policy": "kvaware",
            "lmcache_coordinator_url": coordinator.url,
            "lmcache_health_check_interval": 0.02,
            "kv_aware_token_wait": 600,
        }
        router = start_router([*worker_urls(*engines), *arguments], **usual | options)
        coordinator.wait_for_probes("/instances", 2)
        return router

    return start


def test_a_lookup_names_the_tokens_model_salt_and_world_size(start, coordinator):
    router = start(lmcache_world_size=2)
    asked = {"token_ids": PROMPT["prompt"], "model_name": f"/models/{MODEL}", "world_size": 2}
    for fields, salt in [({}, ""), ({"cache_salt": 'a "b" é'}, 'a "b" é')]:
        assert route(router, PROMPT | fields)[1] == MISS
        lookup = coordinator.next_exchange()
        assert (lookup.method, lookup.path) == ("POST", "/directory/lookup")
        assert lookup.json() == asked | {"cache_salt": salt}
    assert router.metrics().total(LOOKUPS, outcome="success") == 2


@pytest.mark.parametrize("root", ["/weights/base", None])
def test_a_lookup_names_the_path_of_the_base_model_if_a_card_has_it(
    start, coordinator, engines, root
):
    cards = [{"id": "adapter", "root": "/adapter", "parent": MODEL}, {"id": MODEL, "root": root}]
    for engine in engines:
        engine.routes["/v1/models"] = reply_with({"data": cards})
    router = start()
    for model in (MODEL, "adapter"):
        route(router, PROMPT | {"model": model})
        assert coordinator.next_exchange().json()["model_name"] == (root or model)


def test_a_chunk_in_several_object_groups_counts_once(start, coordinator, engines):
    def in_groups(*chunks):
        results = [
            {"key": {"object_group_id": group}, "placements": [{"instance_id": n} for n in names]}
            for chunk in chunks
            for group, names in enumerate(chunk)
        ]
        return reply_with({"chunks": len(chunks), "results": results})

    router = start(kv_aware_threshold=CHUNK)
    coordinator.script = in_groups(*[["c", "c"]] * 5, *[[""]] * 5)
    assert route(router)[1] == SHORT
    coordinator.script = in_groups(*[["bc", "b"]] * 2, *[["c"]] * 8)
    assert route(router) == (engines[2].url, HIT)


def test_the_engines_key_is_not_sent_to_the_coordinator(start, coordinator):
    route(start(api_key="engine-key"), headers={"Authorization": "Bearer client-key"})
    for seen in (coordinator.next_exchange(), coordinator.probes["/instances"][0]):
        assert seen.headers.get("authorization") is None


@pytest.mark.parametrize("threshold", [2 * CHUNK, 10 * CHUNK], ids=["one passes", "all pass"])
def test_the_longest_match_wins_in_any_order(start, coordinator, engines, threshold):
    router = start(kv_aware_threshold=threshold)
    for lengths in permutations([1, 4, 8]):
        for listed in permutations(zip("abc", lengths, strict=True)):
            coordinator.script = holding(**dict(listed))
            assert route(router) == (engines[lengths.index(8)].url, HIT)


def test_a_match_that_leaves_too_much_is_not_followed(start, coordinator, engines):
    router = start(kv_aware_threshold=2 * CHUNK - 1)
    coordinator.script = holding(c=8)
    assert [route(router) for _ in engines] == [(engine.url, SHORT) for engine in engines]


def test_a_match_ends_at_its_first_gap(start, coordinator, engines):
    router = start(kv_aware_threshold=10 * CHUNK)
    coordinator.script = directory("aab", "bc", "abc", *["ac"] * 7)
    assert route(router) == (engines[1].url, HIT)
    coordinator.script = directory("", *["abc"] * 9)
    assert route(router)[1] == MISS


def test_a_chunk_counts_only_if_every_rank_has_it(start, coordinator, engines):
    router = start(lmcache_world_size=2, lmcache_chunk_size=1024, kv_aware_threshold=512)
    coordinator.script = directory("c", "c", "c", "c")
    assert route(router) == (engines[2].url, HIT)
    coordinator.script = directory("c", "c", "c", "")
    assert route(router)[1] == SHORT
    coordinator.script = directory("c", "", "c", "c")
    assert route(router)[1] == MISS


def test_a_chat_is_looked_up_by_its_rendered_tokens(start, coordinator, engines):
    for engine in engines:
        engine.script = reply_with({"token_ids": PROMPT["prompt"]})
    router = start(kv_aware_threshold=CHUNK)
    coordinator.script = holding(b=9)
    assert route(router, chat("hello"), path=CHAT) == (engines[1].url, HIT)
    coordinator.script = holding(b=8)
    assert route(router, chat("hello"), path=CHAT)[1] == SHORT


@pytest.mark.parametrize("policy", ["kvaware", "loadaware"])
@pytest.mark.parametrize("fate", ["unknown", "unhealthy", "other model"])
def test_a_holder_that_is_not_live_earns_nothing(start, coordinator, engines, policy, fate):
    if fate == "unknown":
        coordinator.routes["/instances"] = instances(b="127.0.0.2", c="127.0.0.3")
    elif fate == "other model":
        engines[0].models = ["other"]
    router = start(policy=policy, health_check_interval_secs=0.02)
    if fate == "unhealthy":
        engines[0].routes["/health"] = reply_with(status=503)
        router.wait_for_metric("vllm_router_worker_health", 0, worker=engines[0].url)

    coordinator.script = holding(a=10, b=4, c=6)
    assert route(router) == (engines[2].url, HIT if policy == "kvaware" else "primary/load_aware")
    coordinator.script = holding(a=10)
    assert route(router) == (engines[0 if fate == "unknown" else 1].url, NONE_LIVE)


def test_a_retry_goes_to_the_next_best_holder_without_a_second_lookup(start, coordinator, engines):
    router = start(health_check_interval_secs=600, engine_stats_interval=600)
    coordinator.script = holding(a=10, b=4, c=6)
    engines[0].stop()
    assert router.served_by(COMPLETIONS, PROMPT) == engines[2].url
    assert router.metrics().decisions()["kvaware/retry/backend_error"] == 1
    assert len(coordinator.exchanges) == 1


@pytest.mark.parametrize("policy", ["kvaware", "loadaware"])
def test_a_miss_goes_by_session_or_rate_and_never_by_history(start, engines, policy):
    router = start(policy=policy, session_key="who")
    assert [route(router) for _ in engines] == [(engine.url, MISS) for engine in engines]
    ((_, reason),) = {route(router, headers={"who": "me"}) for _ in range(4)}
    assert reason == MISS


@pytest.mark.parametrize(("beta", "stay"), [(0.25, 3), (0.5, 2), (1, 1)])
def test_loadaware_leaves_the_holder_as_its_load_grows(start, coordinator, engines, beta, stay):
    router = start(policy="loadaware", loadaware_beta=beta)
    coordinator.script = holding(c=7)
    for engine in engines:
        engine.script = hold
    for n in range(1, stay + 2):
        router.begin(COMPLETIONS, PROMPT)
        router.wait_for_metric("vllm:num_requests_running", n)
        assert router.metrics().total("vllm:num_requests_running", server=engines[2].url) == min(
            n, stay
        )
    assert router.metrics().decisions() == {"loadaware/primary/load_aware": stay + 1}


@pytest.mark.parametrize("policy", ["least_delay", "prefixaware", "cache_aware"])
def test_policies_that_go_by_history_use_the_coordinator_too(start, coordinator, engines, policy):
    router = start(policy=policy, token_wait=600)
    for n in (2, 2, 1, 1, 0, 2):
        coordinator.script = holding(**{"abc"[n]: 9})
        fresh = [len(coordinator.exchanges), *PROMPT["prompt"]]
        assert route(router, PROMPT | {"prompt": fresh})[0] == engines[n].url


def test_engines_on_one_host_share_its_server(start, start_engine, coordinator, engines):
    engines.append(start_engine(host="127.0.0.3"))
    router = start()
    coordinator.script = holding(c=10)
    for engine in engines:
        engine.script = hold
    for _ in range(2):
        router.begin(COMPLETIONS, PROMPT)
    wait_until(lambda: sum(len(engine.exchanges) for engine in engines) == 2, "both requests")
    assert [len(engine.exchanges) for engine in engines] == [0, 0, 1, 1]


def test_a_host_with_two_servers_needs_the_setting(start, coordinator, engines):
    coordinator.routes["/instances"] = instances(a="127.0.0.1", x="127.0.0.2", y="127.0.0.2")
    coordinator.script = holding(x=10, y=10)
    assert route(start())[1] == NONE_LIVE

    router = start("--lmcache-instance", f"y={engines[1].url}", f"z={engines[0].url}/")
    for name, decision in [("x", NONE_LIVE), ("a", NONE_LIVE)]:
        coordinator.script = holding(**{name: 10})
        assert route(router)[1] == decision
    for name, engine in [("y", engines[1]), ("z", engines[0])]:
        coordinator.script = holding(**{name: 10})
        assert route(router) == (engine.url, HIT)


def test_a_replaced_server_loses_its_credit_but_a_failed_listing_changes_nothing(
    start, coordinator, engines
):
    def list_instances(script):
        coordinator.routes["/instances"] = script
        coordinator.wait_for_probes("/instances", 2)

    router = start()
    coordinator.script = holding(c=10)
    for failure in (reply_with(status=500), reply_with("{"), reply_with({"instances": "none"})):
        list_instances(failure)
        assert route(router) == (engines[2].url, HIT)
    router.wait_for_output("cannot learn LMCache's cache servers .* it gave status 500")
    assert router.output.count("cannot learn") == 1

    list_instances(instances(successor="127.0.0.3"))
    assert route(router)[1] == NONE_LIVE
    coordinator.script = holding(c=10, successor=5)
    assert route(router) == (engines[2].url, HIT)


def test_a_failed_lookup_falls_back_on_history(start, coordinator):
    router = start()
    home, _ = route(router)
    failures = [
        reply_with({"results": []}, 500),
        reply_with(status=404),
        reply_with('{"results":['),
        reply_with({"results": {}}),
        lambda exchange: exchange.drop(),
    ]
    for coordinator.script in failures:
        assert route(router) == (home, HIT)
    coordinator.stop()
    assert route(router) == (home, HIT)
    assert router.metrics().total(LOOKUPS, outcome="failure") == len(failures) + 1


def test_odd_results_credit_nobody(start, coordinator):
    router = start()
    for result in (None, [], {"placements": 7}, {"placements": [None, {}, {"instance_id": 7}]}):
        coordinator.script = reply_with({"results": [result] * 10})
        assert route(router)[1] in (MISS, NONE_LIVE)


def test_a_slow_lookup_is_given_up_at_the_deadline(start, coordinator):
    coordinator.script = hold
    router = start(kv_aware_token_wait="50ms")
    assert route(router)[1] == MISS
    assert router.metrics().total(LOOKUPS, outcome="late") == router.metrics().total(LOOKUPS) == 1


def test_a_client_that_leaves_ends_its_lookup(start, coordinator, engines):
    coordinator.script = hold
    router = start()
    client = router.begin(COMPLETIONS, PROMPT)
    lookup = coordinator.next_exchange()
    client.close()
    lookup.wait_until_abandoned()
    assert router.wait_until_idle().decisions() == {}


def test_predicted_tokens_stand_beside_those_that_the_engine_reports(start, coordinator, engines):
    router = start()
    coordinator.script = holding(b=6)
    usage = {"prompt_tokens": 2560, "prompt_tokens_details": {"cached_tokens": 1000}}
    silent = {"prompt_tokens": 2560}
    for engines[1].script in (reply_with({"usage": silent}), reply_with({"usage": usage}), answer):
        assert route(router) == (engines[1].url, HIT)

    metrics, labels = router.wait_until_idle(), {"server": engines[1].url, "model": MODEL}
    assert metrics.total("kvroute_predicted_cached_tokens_total", **labels) == 6 * CHUNK
    assert metrics.total("kvroute_cached_tokens_total", **labels) == 1000
