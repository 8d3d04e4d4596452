"""kvroute_engines_needed, from a live router and as the simulator's autoscaler follows it."""

import json

import pytest

from harness import CHAT, MODEL, chat, hold, prose, reply_with, run_kvroute, worker_urls

pytest_plugins = ["harness.split"]

NEEDED = "kvroute_engines_needed"
MARGIN_SHARE = 0.11
MARGIN_MAX = 0.3
FULL_CACHE_SHARE = 0.85


def test_the_need_starts_at_zero_and_follows_each_models_prefill(start_router, start_engine):
    busy, idle = start_engine(models=["busy"], script=hold), start_engine(models=["idle"])
    router = start_router(worker_urls(busy, idle))
    router.wait_for_metric(NEEDED, 0, model="busy", role="whole")

    # Until a prefill has been timed, these tokens are taken to need 25 s.
    for number in range(3):
        router.begin(CHAT, chat(prose(number, 400_000), model="busy", stream=True))
        busy.next_exchange()
    metrics = router.metrics()
    assert 0.5 < metrics.value(NEEDED, model="busy") < 2.5
    assert metrics.value(NEEDED, model="idle") == 0


def test_requests_that_wait_in_the_router_count(start_router, start_engine):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), max_engine_requests=2)
    for number in range(8):
        router.begin(CHAT, chat(f"hello {number}"))
    router.wait_for_metric(NEEDED, pytest.approx(8 / 2 + MARGIN_MAX, abs=0.01), model=MODEL)


def test_a_cache_that_replies_have_filled_counts(start_router, start_engine):
    engine = start_engine(script=hold)
    page = (
        'vllm:num_requests_running{engine="0"} 0\nvllm:num_requests_waiting{engine="0"} 0\n'
        'vllm:kv_cache_usage_perc{engine="0"} 0.98\n'
        'vllm:cache_config_info{block_size="16",engine="0",num_gpu_blocks="1000"} 1\n'
    )
    engine.routes["/metrics"] = reply_with(page.encode())
    router = start_router(worker_urls(engine))
    router.wait_for_metric("kvroute_engine_cache_tokens", 16000)
    router.begin(CHAT, chat("hello"))
    need = 0.98 / FULL_CACHE_SHARE * (1 + MARGIN_SHARE)
    router.wait_for_metric(NEEDED, pytest.approx(need, abs=0.011), model=MODEL)


def test_the_need_stands_while_requests_find_no_engine(start_router, start_engine):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine))
    router.begin(CHAT, chat(prose(1, 1_000_000), stream=True))
    engine.next_exchange()
    need = router.metrics().value(NEEDED, model=MODEL)
    assert need > 0.1

    assert router.post("/kvroute/drain", {"url": engine.url}).status == 200
    assert router.post(CHAT, chat("hello")).status == 503
    assert [router.metrics().value(NEEDED, model=MODEL) for _ in range(3)] == [need] * 3


def test_one_request_asks_for_a_first_engine(start_router, engine):
    router = start_router(worker_urls(engine), expected_models="asleep")
    router.wait_for_metric(NEEDED, 0, model="asleep")
    router.begin(CHAT, chat("hello", model="asleep"))
    router.wait_for_metric(NEEDED, 0.01, model="asleep")


def test_a_split_fleet_has_a_need_for_each_role(start_fleet, route):
    router = route(start_fleet())
    assert router.post(CHAT, chat(prose(1, 200_000))).status == 200
    needs = {s.labels["role"]: s.value for s in router.metrics().select(NEEDED, model=MODEL)}
    assert needs.keys() == {"prefill", "decode"}
    assert needs["prefill"] > 0 and needs["decode"] > 0


def simulate(*flags, command="simulate"):
    common = ["--json", "--policy", "least_delay", "--ttft-objective", "5s", "--index-memory", "8M"]
    result = run_kvroute(command, *common, *flags, timeout=120)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_following_the_need_saves_engines_on_a_load_that_swings():
    load = ["--workload", "no_reuse", "--requests", 4000, "--engines", 8, "--speed", 0.125]
    slow = ["--swing", 3, "--engine-speeds", 0.2, "--ttft-objective", 25, "--tpot-objective", 0.5]
    fixed, scaled = simulate(*load, *slow), simulate(*load, *slow, "--autoscale")
    assert scaled["within_objective"] >= 0.9 and scaled["refused"] == 0
    assert scaled["engine_hours"] < 0.5 * fixed["engine_hours"]


def test_agents_that_are_short_of_cache_keep_more_engines():
    load = ["--workload", "coding_agents", "--sessions", 24, "--warmup", 600, "--duration", 900]
    load += ["--engines", 12, "--engine-speeds", 0.25, "--ttft-objective", 30, "--autoscale"]
    load += ["--tpot-objective", 1]
    ample, short = simulate(*load), simulate(*load, "--kv-tokens", 200_000)
    assert short["engine_hours"] > 2 * ample["engine_hours"]
    assert short["hit_rate"] > 0.9 and short["within_objective"] >= 0.9
