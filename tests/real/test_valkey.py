"""Replicas that share through Valkey, where the end-to-end tests use Redis."""

import pytest

from harness import CHAT, chat, prose
from harness.store import CONNECTED, LOG, PEERS, wait_for_records


@pytest.fixture
def store(start_store, valkey_program):
    return start_store(program=valkey_program)


def test_replicas_share_start_warm_and_rejoin(start_engines, start_replica, store, report):
    engines = start_engines(3)
    first, second = start_replica(engines), start_replica(engines)
    prompts = [chat(prose(number, 4000)) for number in range(5)]
    homes = [first.served_by(CHAT, prompt) for prompt in prompts]
    wait_for_records(second, "placement", 5)

    for router in second, start_replica(engines, shared_state_timeout=60):
        assert [router.served_by(CHAT, prompt) for prompt in prompts[::-1]] == homes[::-1]
        assert router.metrics().decisions() == {"least_delay/primary/cache_hit": 5}
    assert store.ask("TTL", LOG) > 0

    store.kill()
    first.wait_for_metric(CONNECTED, 0)
    second.wait_for_metric(PEERS, 0)
    first.served_by(CHAT, prompts[0])
    store.start()
    wait_for_records(second, "placement", 11)
    report(store.process.wait_for_output(r"Valkey version=[\d.]+")[0])
