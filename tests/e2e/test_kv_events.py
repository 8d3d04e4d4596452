"""Following engines' KV events: sockets, sequence numbers, replay and restarts."""

import pytest

from harness import MODEL, reply_with, run_kvroute, wait_until, worker_urls
from harness.kv_events import CLEARED, KVAWARE, holder_of, removed, stored, tokens
from harness.management import command, engine_id, let_sleep

BLOCKS = "kvroute_feed_blocks"
DROPPED = "kvroute_feed_dropped_total"
GAPS = "kvroute_feed_gaps_total"
RESETS = "kvroute_feed_resets_total"
FIRST, SECOND, THIRD = tokens("first", 4), tokens("second", 8), tokens("third", 16)


def port_of(endpoint):
    return endpoint.rpartition(":")[2]


@pytest.fixture
def publisher(start_publisher):
    return start_publisher()


@pytest.fixture
def follow(start_router, start_engine, engine):
    """Starts a router that dials these ranks of `engine`, beside an engine that has no feed."""

    def start(*publishers, replay=False, **options):
        options["kv_event_source"] = f"{engine.url}=" + ",".join(p.endpoint for p in publishers)
        if replay:
            endpoints = ",".join(p.replay_endpoint for p in publishers)
            options["kv_event_replay_source"] = f"{engine.url}={endpoints}"
        router = start_router(worker_urls(engine, start_engine()), **KVAWARE, **options)
        for publisher in publishers:
            publisher.wait_for_subscriber()
        return router

    return start


@pytest.fixture
def listen(start_router):
    """Starts a router that engines connect to, and returns it with its endpoint."""

    def start(*engines, **options):
        bind = "tcp://127.0.0.1:0"
        router = start_router(worker_urls(*engines), **KVAWARE, kv_event_bind=bind, **options)
        return router, router.wait_for_output(r"taking KV events on (\S+)")[1]

    return start


@pytest.mark.parametrize("old", [False, True])
def test_requests_follow_stores_removals_and_clears(start_publisher, follow, engine, old):
    publisher = start_publisher(old=old)
    router = follow(publisher)
    publisher.publish(stored(SECOND[:64]))
    publisher.publish(stored(SECOND, first=4), stored(FIRST))
    router.wait_for_metric(BLOCKS, 12, server=engine.url)
    assert holder_of(router, SECOND) == engine.url
    assert holder_of(router, THIRD) is None

    publisher.publish(removed(SECOND, first=6))
    router.wait_for_metric(BLOCKS, 10)
    assert holder_of(router, SECOND) is None
    assert holder_of(router, SECOND[:96]) == engine.url

    publisher.publish(CLEARED, stored(THIRD))
    router.wait_for_metric(BLOCKS, 16)
    assert holder_of(router, FIRST) is None
    assert holder_of(router, THIRD) == engine.url
    assert router.metrics().total(RESETS, cause="cleared") == 1


@pytest.mark.parametrize("old", [False, True])
def test_a_late_router_replays_the_past_before_the_present(start_publisher, follow, engine, old):
    publisher = start_publisher(old=old)
    for event in stored(THIRD), CLEARED, stored(SECOND[:64]):
        publisher.record(event)
    publisher.replay_allowed.clear()
    router = follow(publisher, replay=True)
    wait_until(lambda: publisher.replay_requests, "a request for replay")

    publisher.send(2)
    publisher.publish(stored(SECOND, first=4))
    router.wait_for_metric("kvroute_feed_messages_total", 2)
    publisher.replay_allowed.set()
    router.wait_for_metric(BLOCKS, 8)
    assert holder_of(router, SECOND) == engine.url

    # The batch that came both ways made one copy, and the old clearing was no news.
    publisher.publish(removed(SECOND))
    router.wait_for_metric(BLOCKS, 0)
    assert publisher.replay_requests == [0]
    assert router.metrics().total(RESETS) == router.metrics().total(GAPS) == 0


def publish_up_to_50(publisher, router):
    for _ in range(50):
        publisher.publish()
    publisher.publish(stored(FIRST))
    router.wait_for_metric(BLOCKS, 4)


@pytest.mark.parametrize("replay", [False, True])
def test_a_sequence_that_starts_again_is_a_restart(publisher, follow, engine, replay):
    router = follow(publisher, replay=replay)
    publish_up_to_50(publisher, router)

    publisher.start_again()
    publisher.publish(stored(SECOND))
    router.wait_for_metric(BLOCKS, 8)
    assert holder_of(router, FIRST) is None
    assert holder_of(router, SECOND) == engine.url
    assert router.metrics().total(RESETS, cause="restart") == 1


@pytest.mark.parametrize("lost_in_replay", [set(), {55}])
def test_a_gap_is_replayed_in_order(publisher, follow, engine, lost_in_replay):
    router = follow(publisher, replay=True)
    publish_up_to_50(publisher, router)
    assert publisher.replay_requests in ([], [0])

    for block in range(9):
        publisher.record(stored(THIRD[: 16 * (block + 1)], first=block))
    publisher.lost_in_replay = lost_in_replay
    publisher.publish(stored(THIRD, first=9))
    router.wait_for_metric(GAPS, 1, outcome="repaired")
    assert holder_of(router, FIRST) == holder_of(router, THIRD) == engine.url
    assert router.metrics().total(RESETS) == 0


@pytest.mark.parametrize("replay", ["absent", "too short", "silent"])
def test_a_gap_that_cannot_be_filled_voids_what_came_before(publisher, follow, engine, replay):
    router = follow(publisher, replay=replay != "absent")
    publish_up_to_50(publisher, router)

    if replay == "silent":
        publisher.replay_allowed.clear()
    publisher.sequence, publisher.history = 60, {}
    publisher.publish(stored(SECOND))
    router.wait_for_metric(BLOCKS, 8)
    assert holder_of(router, FIRST) is None
    assert holder_of(router, SECOND) == engine.url
    assert router.metrics().total(GAPS) == router.metrics().total(GAPS, outcome="lost") == 1


def test_a_restart_behind_a_gap_is_found_by_replay(publisher, follow, engine):
    router = follow(publisher, replay=True)
    publisher.publish(stored(FIRST))
    router.wait_for_metric(BLOCKS, 4)

    publisher.start_again()
    publisher.record(stored(SECOND))
    publisher.record()
    publisher.publish(stored(THIRD))
    router.wait_for_metric(BLOCKS, 24)
    assert holder_of(router, FIRST) is None
    assert holder_of(router, SECOND) == engine.url


def test_no_replay_brings_back_what_an_engine_held_before_it_slept(publisher, follow, engine):
    let_sleep(engine)
    router = follow(publisher, replay=True)
    publisher.publish(stored(FIRST))
    router.wait_for_metric(BLOCKS, 4)
    publisher.publish(stored(THIRD))  # Which waits for the first replay to end.
    router.wait_for_metric(BLOCKS, 20)

    command(router, f"/sleep?id={engine_id(engine)}")
    router.wait_for_metric(RESETS, 1, cause="identity")
    command(router, f"/wake_up?id={engine_id(engine)}")
    publisher.publish(stored(SECOND))
    router.wait_for_metric(BLOCKS, 8)
    assert holder_of(router, FIRST) is None
    assert holder_of(router, SECOND) == engine.url


def test_a_lost_connection_is_a_restart(publisher, follow, engine):
    router = follow(publisher)
    publisher.publish(stored(FIRST))
    router.wait_for_metric(BLOCKS, 4)

    publisher.restart()
    router.wait_for_metric(RESETS, 1, cause="disconnect")
    assert holder_of(router, FIRST) is None

    publisher.wait_for_subscriber()
    publisher.sequence = 1
    publisher.publish(stored(SECOND))
    router.wait_for_metric(BLOCKS, 8)
    assert holder_of(router, SECOND) == engine.url


def test_an_engine_that_was_down_is_replayed_once(publisher, follow, engine):
    publisher.record(stored(FIRST))
    router = follow(publisher, replay=True, health_check_interval_secs=0.02)
    router.wait_for_metric(BLOCKS, 4)

    engine.stop()
    router.wait_for_metric(BLOCKS, 0)
    for _ in range(20):
        publisher.publish()
    engine.start()
    router.wait_for_metric(BLOCKS, 4)
    wait_until(lambda: holder_of(router, FIRST) == engine.url, "the engine to have its credit")
    assert publisher.replay_requests == [0, 0]


def test_each_rank_has_its_own_sequence_and_cache(start_publisher, follow, engine):
    ranks = [start_publisher(rank=0), start_publisher(rank=1)]
    router = follow(*ranks)
    ranks[0].publish()
    ranks[0].publish(stored(FIRST))
    ranks[1].publish(stored(SECOND))
    router.wait_for_metric(BLOCKS, 12)

    ranks[0].publish(CLEARED)
    router.wait_for_metric(BLOCKS, 8)
    assert holder_of(router, FIRST) is None
    assert holder_of(router, SECOND) == engine.url


def test_a_request_goes_to_the_rank_that_holds_it(start_publisher, follow, engine):
    ranks = [start_publisher(rank=0), start_publisher(rank=1)]
    router = follow(*ranks, intra_node_data_parallel_size=2)
    ranks[0].publish(stored(FIRST))
    ranks[1].publish(stored(SECOND))
    router.wait_for_metric(BLOCKS, 12)

    for rank, ids in ("1", SECOND), ("0", FIRST), ("1", SECOND):
        assert holder_of(router, ids) == engine.url
        assert engine.exchanges[-1].headers.get("x-data-parallel-rank") == rank


def test_blocks_follow_their_rank_when_ranks_become_known(start_publisher, follow, engine):
    ranks = [start_publisher(rank=0), start_publisher(rank=1)]
    router = follow(*ranks, replay=True, engine_stats_interval=0.02)
    ranks[1].publish(stored(SECOND))
    router.wait_for_metric(BLOCKS, 8)

    def reaches_its_rank():
        held = holder_of(router, SECOND) == engine.url
        return held and engine.exchanges[-1].headers.get("x-data-parallel-rank") == "1"

    series = [f'vllm:num_requests_running{{engine="{rank}"}} 0\n' for rank in (0, 1)]
    engine.routes["/metrics"] = lambda probe: probe.reply("".join(series))
    wait_until(reaches_its_rank, "the prompt to be credited to rank 1")
    router.wait_for_metric(BLOCKS, 8)


def test_one_port_setting_finds_an_engine_by_its_host(start_router, engine, publisher):
    publisher.record(stored(FIRST))
    router = start_router(
        worker_urls(engine),
        **KVAWARE,
        kv_event_port=port_of(publisher.endpoint),
        kv_event_replay_port=port_of(publisher.replay_endpoint),
    )
    router.wait_for_metric(BLOCKS, 4)
    assert holder_of(router, FIRST) == engine.url


def test_engines_that_connect_are_told_apart_by_topic(listen, start_engines, start_publisher):
    usual, named = start_engines(2)
    router, endpoint = listen(usual, named, kv_event_topic=f"{named.url}=mine")
    topic = f"kv@{usual.host}:{usual.port}@{MODEL}"
    for options, ids in [
        ({"topic": topic}, FIRST),
        ({"topic": topic, "rank": 1}, SECOND),
        ({"topic": "mine"}, THIRD),
        ({"topic": f"kv@{usual.host}:1@{MODEL}"}, tokens("stranger", 1)),
    ]:
        publisher = start_publisher(connect_to=endpoint, **options)
        publisher.wait_for_subscriber()
        publisher.publish(stored(ids))

    router.wait_for_metric(BLOCKS, 28)
    assert holder_of(router, FIRST) == holder_of(router, SECOND) == usual.url
    assert holder_of(router, THIRD) == named.url
    router.wait_for_metric(DROPPED, 1, cause="unknown_topic")
    router.wait_for_output("belong to no one engine")


def test_the_engines_block_size_wins_for_model_and_adapter(publisher, follow, engine):
    adapter = {"id": "sql", "object": "model", "parent": MODEL}
    engine.routes["/v1/models"] = lambda probe: probe.reply({"data": [*engine.cards(), adapter]})
    router = follow(publisher, kv_event_block_size=16)
    plain, adapted = tokens("plain", 2, 1056), tokens("adapted", 2, 1056)
    publisher.publish(stored(plain, size=1056))
    publisher.publish(stored(adapted, size=1056, lora_id=1, lora_name="sql"))
    router.wait_for_metric(BLOCKS, 4)

    assert holder_of(router, plain) == holder_of(router, adapted, model="sql") == engine.url
    assert holder_of(router, adapted) is holder_of(router, plain, model="sql") is None
    mismatches = "kvroute_feed_block_size_mismatches_total"
    assert router.metrics().total(mismatches, server=engine.url) == 1
    router.wait_for_output("blocks of 1056 tokens, not the 16 of --kv-event-block-size")


def test_a_salt_keeps_prompts_apart(publisher, follow, engine):
    router = follow(publisher)
    publisher.publish(stored(FIRST, extra_keys=[["pepper"], None, None, None]))
    router.wait_for_metric(BLOCKS, 4)
    assert holder_of(router, FIRST, cache_salt="pepper") == engine.url
    assert holder_of(router, FIRST) is holder_of(router, FIRST, cache_salt="other") is None


def test_a_tier_that_reports_no_evictions_expires(publisher, follow, engine):
    router = follow(publisher, kv_event_lifetime=0.1)
    publisher.publish(stored(THIRD, size=256, medium="cpu"))
    publisher.publish(stored(FIRST))
    router.wait_for_metric(BLOCKS, 4)
    assert holder_of(router, THIRD) is None
    assert holder_of(router, FIRST) == engine.url


def test_malformed_messages_are_dropped_and_counted(publisher, follow, engine):
    router = follow(publisher)
    publisher.publish(stored(FIRST))
    publisher.send_frames(b"alone")
    publisher.send_frames(b"", b"short", b"\x90")
    publisher.send_frames(*[bytes(8)] * 100)
    for payload in b"", b"\xc1", b"\x93\x01", b"\xdd\xff\xff\xff\xff", b"\x91" * 1000:
        publisher.send(publisher.record(), payload)
    publisher.publish(stored(THIRD, block_hashes=7), {"type": "FromTheFuture"}, stored(SECOND))

    router.wait_for_metric(BLOCKS, 12)
    assert (
        router.metrics().total(DROPPED) == router.metrics().total(DROPPED, cause="malformed") == 9
    )
    assert holder_of(router, FIRST) == holder_of(router, SECOND) == engine.url


def test_a_flood_stays_within_the_budget(publisher, follow):
    router = follow(publisher, feed_memory="64K")
    for seed in range(20):
        publisher.publish(stored(tokens(seed, 400, 1), size=1))
    router.wait_for_metric("kvroute_feed_messages_total", 20)
    assert router.metrics().total(DROPPED, cause="no_room") > 0
    assert router.metrics().value("kvroute_feed_bytes") <= 65536
    assert holder_of(router, FIRST) is None


URL = "http://127.0.0.1:1"
SOURCE = ["--kv-event-source", f"{URL}=tcp://127.0.0.1:2"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--kv-event-source", URL], "is not followed by ="),
        (["--kv-event-source", "engine=tcp://127.0.0.1:2"], "not a usable URL"),
        (["--kv-event-source", f"{URL}=127.0.0.1:2"], "does not start with tcp://"),
        (["--kv-event-source", f"{URL}=tcp://*:2"], "in place of the *"),
        (["--kv-event-source", f"{URL}=tcp://127.0.0.1"], "is not tcp://HOST:PORT"),
        (["--kv-event-source", f"{URL}=tcp://127.0.0.1:70000"], "is not tcp://HOST:PORT"),
        ([*SOURCE, *SOURCE], "twice"),
        ([*SOURCE, "--kv-event-replay-source", f"{URL}=ipc://a,ipc://b"], "2 and 1 ranks"),
        (["--kv-event-replay-source", f"{URL}=tcp://127.0.0.1:2"], "needs --kv-event-source"),
        (["--kv-event-replay-port", 2], "needs --kv-event-port"),
        (["--kv-event-bind", "5557"], "--kv-event-bind cannot be '5557': write tcp://HOST:PORT"),
        (["--kv-event-bind", "ipc:///absent/feed"], "--kv-event-bind: cannot listen on ipc://"),
    ],
)
def test_a_bad_flag_stops_the_start(flags, cause):
    result = run_kvroute("--worker-urls", URL, "--host", "127.0.0.1", "--port", 0, *flags)
    assert result.returncode != 0
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("policy", "model", "fields"),
    [
        ("least_delay", MODEL, {"kv_cache_spec_kind": "sliding_window"}),
        ("kvaware", MODEL, {"kv_cache_spec_kind": "mamba"}),
        ("least_delay", MODEL, {"token_ids": []}),
        ("least_delay", "adapter", {"lora_id": 7}),
    ],
    ids=["sliding window", "mamba", "no tokens", "unnamed adapter"],
)
def test_events_that_cannot_be_matched_leave_the_history_in_force(
    start_router, start_engine, start_publisher, policy, model, fields
):
    engine, other = start_engine(), start_engine(models=["other"])
    cards = [{"id": MODEL}, {"id": "adapter", "parent": MODEL}]
    engine.routes["/v1/models"] = reply_with({"data": cards})
    publishers = {engine: start_publisher(), other: start_publisher()}
    sources = [f"{owner.url}={publisher.endpoint}" for owner, publisher in publishers.items()]
    router = start_router(
        [*worker_urls(engine, other), "--kv-event-source", *sources], policy=policy
    )
    for publisher in publishers.values():
        publisher.wait_for_subscriber()

    # Another model's blocks keep the index from being empty, which would itself spare the history.
    publishers[other].publish(stored(FIRST))
    prompt = tokens("long", 64)
    router.post("/v1/completions", {"model": model, "prompt": prompt})
    router.post("/v1/completions", {"model": model, "prompt": THIRD})
    router.wait_until_idle()
    publishers[engine].publish(stored(prompt, **fields))

    def has_settled():
        ages = router.metrics().select("kvroute_feed_age_seconds", server=engine.url)
        return any(age.value > 0.5 for age in ages)

    wait_until(has_settled, "the events to supersede what they can")
    router.post("/v1/completions", {"model": model, "prompt": prompt})
    router.wait_until_idle()
    (decision,) = router.get("/kvroute/decisions?limit=1").json()["decisions"]
    assert decision["predicted_cached_tokens"] > len(prompt) / 2
