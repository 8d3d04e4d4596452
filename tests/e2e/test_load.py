"""Load is a lease: taken with the choice, and returned once however the request ends."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (
    CHAT,
    DONE,
    SANITIZED,
    Client,
    answer,
    chat,
    hold,
    message,
    next_exchange,
    prose,
    reply_with,
    request_bytes,
    token,
    vllm_metrics,
    wait_until,
    worker_urls,
)


def test_a_stream_counts_as_prefill_and_then_as_decoding(start_engine, start_router, policy):
    def expect(prefill, decoding):
        router.wait_for_metric("vllm:num_prefill_requests", prefill, server=engine.url)
        router.wait_for_metric("vllm:num_decoding_requests", decoding, server=engine.url)
        router.wait_for_metric("vllm:num_requests_running", 1, server=engine.url)
        router.wait_for_metric("vllm_router_running_requests", 1, worker=engine.url)
        router.wait_for_metric("kvroute_requests_in_flight", 1)

    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), policy=policy)
    client = router.begin(CHAT, chat("hello", stream=True))
    exchange = engine.next_exchange()
    exchange.start_stream()  # vLLM sends its head before the prefill, so that is no token.
    exchange.send(b": keep-alive\n\n")
    response = client.read_head()
    response.next_event()
    expect(prefill=1, decoding=0)
    exchange.send(token("one"))
    response.next_event()
    expect(prefill=0, decoding=1)
    exchange.finish(DONE)
    router.wait_until_idle()


def test_open_streams_keep_counting_across_probes(start_engine, start_router):
    busy, idle = (
        start_engine(models=["shared", "own"], script=hold),
        start_engine(models=["shared"]),
    )
    router = start_router(
        worker_urls(busy, idle), health_check_interval_secs=0.02, engine_stats_interval=0.02
    )
    streams = []
    for n in range(20):
        router.begin(CHAT, chat(prose(n, 1000), model="own", stream=True))
        streams.append(exchange := busy.next_exchange())
        exchange.start_stream()
        exchange.send(token("one"))
    busy.script = answer
    busy.wait_for_probes("/health", 10)
    busy.wait_for_probes("/metrics", 2)

    assert router.metrics().value("vllm:num_requests_running", server=busy.url) == 20
    for n in range(10):
        assert router.served_by(CHAT, chat(prose(("new", n), 1000), model="shared")) == idle.url
    for exchange in streams:
        exchange.finish(DONE)
    router.wait_until_idle()


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "equally warm"])
def test_a_burst_is_spread_evenly(start_engines, start_router, warm):
    engines = start_engines(4)
    router = start_router(worker_urls(*engines), threads=4, health_check_interval_secs=0.02)
    system = message("system", prose("system", 2000))
    if warm:
        # With the others out of service, each engine in turn has to take the prompt.
        for engine in engines:
            for each in engines:
                each.routes["/health"] = reply_with(status=200 if each is engine else 503)
            router.wait_for_metric("vllm_router_worker_health", 1, worker=engine.url)
            router.wait_for_metric("vllm_router_worker_health", 1)
            assert router.served_by(CHAT, chat(system)) == engine.url
            engine.next_exchange()
    for engine in engines:
        engine.routes["/health"], engine.script = reply_with(), hold
    router.wait_for_metric("vllm_router_worker_health", 4)

    prompts = [chat(system, f"{n:02}") if warm else chat(prose(n, 2000)) for n in range(64)]
    requests = {router.connect(): request_bytes("POST", CHAT, prompt) for prompt in prompts}
    for client, request in requests.items():
        client.send(request[:-1])
    for client, request in requests.items():
        client.send(request[-1:])
    shares = Counter(next_exchange(engines).engine for _ in requests)
    assert all(14 <= shares[engine] <= 18 for engine in engines), shares


@pytest.mark.parametrize("policy", ["least_delay", "roundrobin"])
def test_ten_thousand_mixed_endings_leave_nothing_behind(start_engine, start_router, policy):
    def script(exchange):
        match exchange.headers.get("x-ending"):
            case "success":
                answer(exchange)
            case "error":
                exchange.reply(b"{}", 500)
            case "abort":
                exchange.start_stream()
                exchange.send(token("one"))

    def begin(client, number, ending):
        model = "gone" if ending == "refusal" else "live"
        body = chat(prose(number, 300), model=model, stream=ending == "abort" or number % 3 == 0)
        client.send(request_bytes("POST", CHAT, body, {"X-Ending": ending}))

    def run_lane(numbers):
        with Client(router.host, router.port) as client:
            for number in numbers:
                ending = endings[number % len(endings)]
                if ending == "abort":
                    with Client(router.host, router.port) as leaver:
                        begin(leaver, number, ending)
                        leaver.read_head().next_event()
                else:
                    begin(client, number, ending)
                    assert client.read_response().status in statuses[ending]

    def run_round(first, count):
        waiting = [router.connect() for _ in range(50)]
        for number, client in enumerate(waiting, first):
            begin(client, number, "timeout")
        rest = range(first + len(waiting), first + count)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(run_lane, [rest[lane::3] for lane in range(3)]))
        for client in waiting:
            assert client.read_response().status == 504
            client.close()
        router.wait_until_idle()
        return router.resident_bytes()

    endings = ["success"] * 5 + ["error", "error", "refusal", "refusal", "abort"]
    statuses = {"success": [200], "error": [500], "refusal": [502, 503]}
    engines = [start_engine(models=[model], script=script) for model in ("live", "live", "gone")]
    router = start_router(
        worker_urls(*engines),
        policy=policy,
        threads=2,
        disable_circuit_breaker=True,
        request_timeout_secs=1,
        retry_max_backoff_ms=1,
        index_memory="1M",
    )
    engines[-1].stop()
    plateau = run_round(0, 4000)
    growth = run_round(4000, 6000) - plateau
    assert SANITIZED or growth < 1 << 20


def test_load_from_other_clients_steers_requests_away(start_engines, start_router):
    crowded, quiet = start_engines(2)
    crowded.routes["/metrics"] = vllm_metrics(running=30, waiting=20)
    router = start_router(worker_urls(crowded, quiet), engine_stats_interval=0.02)
    router.wait_for_metric("kvroute_engine_foreign_requests", 50, server=crowded.url)
    assert {router.served_by(CHAT, chat(prose(n, 1000))) for n in range(6)} == {quiet.url}

    crowded.routes["/metrics"] = vllm_metrics()
    router.wait_for_metric("kvroute_engine_foreign_requests", 0, server=crowded.url)
    assert router.served_by(CHAT, chat(prose("later", 1000))) == crowded.url


def test_our_own_requests_in_a_scrape_are_not_counted_twice(start_engine, start_router):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), engine_stats_interval=0.02)
    for _ in range(3):
        router.begin(CHAT, chat("hello"))
        engine.next_exchange()
    engine.routes["/metrics"] = vllm_metrics(running=5)
    engine.wait_for_probes("/metrics", 3)
    assert router.metrics().value("kvroute_engine_foreign_requests") == 2


@pytest.mark.parametrize(
    "page", [hold, reply_with(status=404)], ids=["hanging scrape", "no metrics page"]
)
def test_traffic_goes_on_when_scrapes_fail(start_engines, start_router, page):
    def age():
        return router.metrics().value("kvroute_engine_sample_age_seconds", server=stale.url)

    stale, fresh = start_engines(2)
    router = start_router(worker_urls(stale, fresh), engine_stats_interval=0.02)
    stale.routes["/metrics"] = page
    wait_until(lambda: age() > 0.3, "the last sample to age")
    assert {router.served_by(CHAT, chat(prose(n, 1000))) for n in range(4)} == {
        stale.url,
        fresh.url,
    }
