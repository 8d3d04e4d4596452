"""--kv-events, which learns each engine's endpoints from the engine, and its advice in `check`."""

import pytest

from harness import reply_with, run_kvroute, wait_until, worker_urls
from harness.kv_events import KVAWARE, holder_of, stored, tokens

BLOCKS = "kvroute_feed_blocks"
FIRST, SECOND = tokens("first", 4), tokens("second", 8)


def list_sources(engine, *ranks, first_rank=0):
    """Each rank is a pair of endpoints, for live events and for replay."""
    sources = {
        rank: {"publisher": "zmq", "endpoint": live, "replay_endpoint": replay, "topic": ""}
        for rank, (live, replay) in enumerate(ranks, first_rank)
    }
    engine.routes["/kv_event_sources"] = reply_with(sources)


def endpoints(publisher, host="*"):
    both = (publisher.endpoint, publisher.replay_endpoint)
    return [endpoint.replace("127.0.0.1", host) for endpoint in both]


def test_listed_ranks_are_followed_and_replayed(start_router, start_engine, start_publisher):
    engine, named, silent = start_engine(), start_engine(), start_engine()
    one, two, three = start_publisher(rank=2), start_publisher(rank=3), start_publisher()
    list_sources(engine, endpoints(one), endpoints(two, "127.0.0.1"), first_rank=2)
    silent.routes["/kv_event_sources"] = reply_with(status=404)
    one.record(stored(FIRST))

    flags = ["--kv-events", "--kv-event-source", f"{named.url}={three.endpoint}"]
    router = start_router([*worker_urls(engine, named, silent), *flags], **KVAWARE)
    two.wait_for_subscriber()
    two.publish(stored(SECOND))
    router.wait_for_metric(BLOCKS, 12, server=engine.url)
    assert holder_of(router, FIRST) == holder_of(router, SECOND) == engine.url

    router.wait_for_output(f"cannot follow {silent.url}: .* status 404")
    three.wait_for_subscriber()
    assert not named.probes["/kv_event_sources"]


def test_an_engine_that_restarts_on_other_ports_is_found_again(
    start_router, engine, start_publisher
):
    old, new = start_publisher(), start_publisher()
    list_sources(engine, endpoints(old))
    old.record(stored(FIRST))
    new.record(stored(SECOND))
    router = start_router([*worker_urls(engine), "--kv-events"])
    router.wait_for_metric(BLOCKS, 4)

    list_sources(engine, endpoints(new))
    old.close()
    router.wait_for_metric(BLOCKS, 8)


def test_a_shared_or_foreign_endpoint_is_not_followed(start_router, start_engine, start_publisher):
    publisher = start_publisher()
    publisher.record(stored(FIRST))
    twin, other_twin, pointer = start_engine(), start_engine(), start_engine(host="127.0.0.2")
    list_sources(twin, endpoints(publisher))
    list_sources(other_twin, endpoints(publisher))
    list_sources(pointer, endpoints(publisher, "127.0.0.1"))

    router = start_router([*worker_urls(twin, other_twin, pointer), "--kv-events"])
    router.wait_for_output(f"cannot follow {twin.url}: {other_twin.url} lists the same endpoint")
    router.wait_for_output(f"cannot follow {other_twin.url}: {twin.url} lists the same endpoint")
    router.wait_for_output(f"cannot follow {pointer.url}: .* not a TCP port on its own address")
    wait_until(lambda: not router.metrics().select(BLOCKS), "no engine to have a feed")


def test_check_suggests_the_flag_only_where_it_would_work(start_engine, start_publisher, tmp_path):
    def check(*flags):
        result = run_kvroute("check", *worker_urls(engine, other), *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout.partition("# Engines")[2]

    engine, other = start_engine(), start_engine()
    live, replay = endpoints(start_publisher())
    port = live.rpartition(":")[2]
    assert "--kv-events" not in check()

    list_sources(engine, (live, replay))
    assert "Add --kv-events to route by what the caches really hold: 1 of 2 engines" in check()
    assert "--kv-events" not in check("--kv-event-port", port)
    report = check("--kv-events")
    assert f"cannot follow {other.url}: it lists no publisher" in report
    assert "finds the KV events of 1 of 2 engines" in report

    unusable = [f"ipc://{tmp_path}/events", f"tcp://0.0.0.0:{port}", "tcp://*:0", "tcp://*", None]
    for endpoint in unusable:
        list_sources(engine, (live, None), (endpoint, None))
        report = check()
        assert "Add --kv-events" not in report and "not a TCP port on its own address" in report

    list_sources(engine, (live, None))
    list_sources(other, (live, None))
    report = check()
    assert "Add --kv-events" not in report and "lists the same endpoint" in report


@pytest.mark.parametrize(
    "flag", ["--kv-event-port=1", "--kv-event-replay-port=1", "--kv-event-bind=tcp://127.0.0.1:0"]
)
def test_another_way_to_reach_every_engine_is_refused(engine, flag):
    result = run_kvroute("check", *worker_urls(engine), "--kv-events", flag)
    assert result.returncode != 0 and flag.partition("=")[0] in result.stderr
