"""What an LMCache worker tells one replica, all of them know."""

import pytest

from harness import wait_until
from harness.lmcache import (
    CHUNK,
    COMPLETIONS,
    OPTIONS,
    Worker,
    chunk_keys,
    completion,
    token_ids,
)
from harness.store import CONNECTED, received, wait_for_records

BLOCKS = "kvroute_feed_blocks"
TOKENS = token_ids("prompt", 8 * CHUNK)
KEYS = chunk_keys(TOKENS)


@pytest.fixture
def engines(start_engine):
    return [start_engine(host=f"127.0.0.{number}") for number in (2, 3)]


@pytest.fixture
def start(start_replica, engines):
    return lambda: start_replica(engines, policy="kvaware", **OPTIONS)


@pytest.fixture
def connect(cleanup, engines):
    """The second engine's worker, as one replica sees it."""

    def make(router, instance="pod", **options):
        worker = Worker(router, instance, **{"ip": engines[1].host, **options})
        cleanup.callback(worker.close)
        return worker

    return make


def test_reports_to_one_replica_route_requests_at_another(start, connect, engines):
    first, second = start(), start()
    worker = connect(first, peer_url="127.0.0.3:8200")
    worker.register()
    worker.admit(KEYS)
    second.wait_for_metric(BLOCKS, 8)
    assert second.served_by(COMPLETIONS, completion(TOKENS)) == engines[1].url
    assert second.metrics().decisions() == {"kvaware/primary/cache_hit": 1}

    asker = connect(second, "other", ip=engines[0].host)
    assert asker.look_up(KEYS) == ["pod", "LocalCPUBackend", 8, "127.0.0.3:8200"]

    worker.evict(KEYS[5:])
    second.wait_for_metric(BLOCKS, 5)
    worker.deregister()
    second.wait_for_metric("kvroute_lmcache_workers", 0)


def test_a_workers_sockets_may_reach_different_replicas(start, connect):
    routers = start(), start()
    asking, reporting = map(connect, routers)
    asking.register()
    wait_for_records(routers[1], "lmcache", 1)
    reporting.admit(KEYS)
    for router in routers:
        router.wait_for_metric(BLOCKS, 8)
    assert not asking.heartbeat()

    # The batch overtakes the start of its sync.
    reporting.send_batch(0, KEYS[:3])
    assert asking.start_sync(1)
    for router in routers:
        router.wait_for_metric(BLOCKS, 3)
    assert asking.sync_status()["can_exit_freeze"]

    # Neither takes the other's word of the registration for a second restart.
    for router in routers:
        wait_for_records(router, "restart", 1)
        assert router.metrics().total("kvroute_engine_restarts_total") == 1


def test_a_new_replica_has_the_worker_asked_for_a_sync(start, connect):
    first = start()
    worker = connect(first)
    worker.register()
    worker.admit(KEYS)
    assert not worker.heartbeat()

    second = start()
    wait_until(worker.heartbeat, "a request for a full sync")
    worker.sync(KEYS)
    second.wait_for_metric(BLOCKS, 8)
    assert not worker.heartbeat()


def test_reports_from_a_short_outage_arrive_without_a_gap(start, connect, store):
    first, second = start(), start()
    worker = connect(first)
    worker.register()
    worker.admit(KEYS[:2])
    second.wait_for_metric(BLOCKS, 2)

    store.kill()
    first.wait_for_metric(CONNECTED, 0)
    worker.admit(KEYS[2:])
    store.start()
    second.wait_for_metric(BLOCKS, 8)
    assert received(second, "lmcache") == 3
    assert second.metrics().total("kvroute_feed_gaps_total") == 0
