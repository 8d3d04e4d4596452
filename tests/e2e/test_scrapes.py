"""What the router learns from each make of engine: load, cache size and sleep."""

import pytest

from harness import CHAT, chat, hold, reply_with, vllm_metrics, wait_until, worker_urls
from harness.management import command, engine_id

OFTEN = {"engine_stats_interval": 0.02}
ASLEEP = "kvroute_engine_asleep"


def page(*lines):
    return reply_with("\n".join(lines) + "\n", content_type="text/plain")


def sleep_state(awake):
    return page(
        f'vllm:engine_sleep_state{{engine="0",sleep_state="awake"}} {awake}',
        f'vllm:engine_sleep_state{{engine="0",sleep_state="weights_offloaded"}} {1 - awake}',
        'vllm:engine_sleep_state{engine="0",sleep_state="discard_all"} 0',
    )


# Each has 3 running, 2 waiting and a cache of 4,096 tokens that is half in use.
PAGES = {
    "vllm": page(
        'vllm:num_requests_running{engine="0"} 3',
        'vllm:num_requests_waiting{engine="0"} 2',
        'vllm:kv_cache_usage_perc{engine="0"} 0.5',
        'vllm:prefix_cache_queries_total{engine="0"} 400',
        'vllm:prefix_cache_hits_total{engine="0"} 100',
        'vllm:cache_config_info{block_size="16",num_gpu_blocks="999",'
        'kv_cache_size_tokens="4096",engine="0"} 1',
    ),
    "old vllm": page(
        'vllm:num_requests_running{model_name="m"} 3',
        'vllm:num_requests_waiting{model_name="m"} 2',
        'vllm:gpu_cache_usage_perc{model_name="m"} 0.5',
        'vllm:gpu_prefix_cache_hit_rate{model_name="m"} 0.25',
        'vllm:cache_config_info{block_size="16",num_gpu_blocks="256"} 1',
    ),
    "sglang": page(
        *(f'sglang:num_running_reqs{{dp_rank="0",tp_rank="{n}"}} 1' for n in range(2)),
        'sglang:num_running_reqs{dp_rank="1",tp_rank="0"} 2',
        'sglang:num_queue_reqs{dp_rank="1",tp_rank="0"} 2',
        'sglang:token_usage{dp_rank="0"} 0.5',
        *(f'sglang:max_total_num_tokens{{dp_rank="{n}"}} 2048' for n in range(2)),
        'sglang:prompt_tokens_total{is_streaming="true"} 400',
        'sglang:cached_tokens_total{cache_source="device"} 100',
    ),
    "llama.cpp": page(
        "llamacpp:requests_processing 3",
        "llamacpp:requests_deferred 2",
        "llamacpp:kv_cache_usage_ratio 0.5",
    ),
}
PROPS = reply_with({"total_slots": 4, "default_generation_settings": {"n_ctx": 1024}})


@pytest.mark.parametrize("make", PAGES)
def test_each_make_gives_its_load_and_cache(engine, start_router, make):
    engine.routes |= {"/metrics": PAGES[make], "/props": PROPS}
    router = start_router(worker_urls(engine))
    router.wait_for_metric("kvroute_engine_cache_tokens", 4096, server=engine.url)

    metrics = router.metrics()
    assert metrics.value("kvroute_engine_foreign_requests") == 5
    assert metrics.value("kvroute_engine_waiting_requests") == 2
    assert metrics.value("kvroute_engine_cache_usage_ratio") == 0.5
    assert metrics.value("vllm:gpu_prefix_cache_hit_rate") == (
        None if make == "llama.cpp" else 0.25
    )
    assert metrics.value("vllm_router_active_workers") == 1
    # An autoscaler would add this to the engines' own series of that name.
    assert metrics.value("vllm:num_requests_waiting") is None


def test_figures_go_when_scrapes_fail(engine, start_router):
    engine.routes["/metrics"] = PAGES["vllm"]
    router = start_router(worker_urls(engine), engine_stats_interval=0.1)
    router.wait_for_metric("vllm:gpu_prefix_cache_hits_total", 100)
    engine.routes["/metrics"] = reply_with(status=500)
    router.wait_for_metric("vllm:gpu_prefix_cache_hits_total", None)


@pytest.mark.parametrize(
    ("path", "asleep", "awake"),
    [
        ("/metrics", sleep_state(0), sleep_state(1)),
        ("/is_sleeping", reply_with({"is_sleeping": True}), reply_with({"is_sleeping": False})),
        ("/is_sleeping", reply_with({"is_sleeping": True}), reply_with(status=404)),
    ],
    ids=["metrics", "route", "route gone"],
)
def test_a_sleeper_gets_no_requests_until_it_wakes(
    start_engines, start_router, path, asleep, awake
):
    sleeper, other = start_engines(2)
    sleeper.routes[path] = asleep
    router = start_router(worker_urls(sleeper, other), policy="roundrobin", **OFTEN)
    router.wait_for_metric(ASLEEP, 1, server=sleeper.url)
    assert {router.served_by(CHAT, chat("hello")) for _ in range(2)} == {other.url}

    sleeper.routes[path] = awake
    router.wait_for_metric(ASLEEP, 0, server=sleeper.url)
    assert sleeper.url in {router.served_by(CHAT, chat("hello")) for _ in range(2)}


def test_metrics_that_say_awake_too_soon_are_checked(engine, start_router):
    engine.routes["/metrics"] = sleep_state(0)
    engine.routes["/is_sleeping"] = reply_with({"is_sleeping": True})
    router = start_router(worker_urls(engine), **OFTEN)
    engine.wait_for_probes("/metrics", 2)
    assert not engine.probes["/is_sleeping"]

    engine.routes["/metrics"] = sleep_state(1)
    engine.wait_for_probes("/is_sleeping", 2)
    assert router.metrics().value(ASLEEP) == 1


@pytest.mark.parametrize(("route", "asleep"), [("/sleep", 1), ("/wake_up", 0)])
def test_a_scrape_that_began_earlier_does_not_undo_an_order(engine, start_router, route, asleep):
    def next_answer():
        return wait_until(lambda: held and held.pop(), "the question")

    held = []
    engine.routes["/is_sleeping"] = held.append
    router = start_router(worker_urls(engine), wait=False, health_check_timeout_secs=60, **OFTEN)
    next_answer().reply({"is_sleeping": not asleep})
    router.wait_until_listening()

    late = next_answer()
    command(router, f"{route}?id={engine_id(engine)}")
    late.reply({"is_sleeping": not asleep})
    next_answer()
    assert router.metrics().value(ASLEEP) == asleep


def test_a_sleeper_that_fails_to_answer_sleeps_on(engine, start_router):
    engine.routes["/is_sleeping"] = reply_with({"is_sleeping": True})
    router = start_router(worker_urls(engine), backend_health_check_timeout_seconds=0.05, **OFTEN)
    router.wait_for_metric(ASLEEP, 1)
    for failure in (reply_with(status=500), hold):
        engine.routes["/is_sleeping"] = failure
        engine.wait_for_probes("/is_sleeping", 2)
        assert router.metrics().value(ASLEEP) == 1


def test_an_engine_without_the_route_is_asked_once_for_each_process(engine, start_router):
    def started_at(time):
        engine.routes["/metrics"] = page(f"process_start_time_seconds {time}")

    started_at(1)
    start_router(worker_urls(engine), **OFTEN)
    engine.wait_for_probes("/metrics", 3)
    assert len(engine.probes["/is_sleeping"]) == 1
    started_at(2)
    engine.wait_for_probes("/metrics", 3)
    assert len(engine.probes["/is_sleeping"]) == 2


def test_a_listing_has_a_timeout_of_its_own(engine, start_router):
    engine.routes["/v1/models"] = hold
    limits = {"health_check_timeout_secs": 3600, "backend_health_check_timeout_seconds": 0.05}
    start_router(worker_urls(engine), **limits)
    wait_until(lambda: engine.probes["/v1/models"], "a listing")[0].wait_until_abandoned()


def test_a_large_fleet_is_listed_less_often_and_adapters_are_still_noticed(
    start_engines, start_router
):
    engine, absent = start_engines(2)
    absent.stop()
    crowd = [f"{absent.url}/{number}" for number in range(200)]
    router = start_router([*worker_urls(engine), *crowd], health_check_interval_secs=0.1)
    engine.wait_for_probes("/health", 6)
    assert len(engine.probes["/v1/models"]) <= len(engine.probes["/health"]) / 3 + 1

    engine.models.append("adapter")
    wait_until(lambda: b'"adapter"' in router.get("/v1/models").body, "the adapter")


def test_an_engine_that_comes_up_is_scraped_at_once(engine, start_router):
    engine.routes["/metrics"] = vllm_metrics(blocks=10)
    engine.stop()
    router = start_router(
        worker_urls(engine), engine_stats_interval=3600, health_check_interval_secs=0.02
    )
    engine.start()
    router.wait_for_metric("kvroute_engine_cache_tokens", 160)


def test_log_stats_sums_up_each_engine(engine, start_router):
    engine.routes["/metrics"] = PAGES["vllm"]
    options = {"log_stats_interval": 0.02, "request_stats_window": 1e6}
    quiet = start_router(worker_urls(engine), **options)
    router = start_router(worker_urls(engine), log_stats=True, **options)
    router.served_by(CHAT, chat("hello"))
    engine.script = hold
    router.begin(CHAT, chat("hello"))
    router.wait_for_output(
        rf"stats of {engine.url}: healthy, 0.00 requests/s, 1 prefilling, 0 decoding, "
        r"mean latency [\d.]+ s, 2 waiting in its queue, cache 50% full, hit rate 25%"
    )
    assert "stats of" not in quiet.output
