"""Routers that share placements and load through a real Redis server."""

import signal

import msgpack
import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    chat,
    hold,
    message,
    next_exchange,
    prose,
    reply_with,
    token,
    vllm_metrics,
    wait_until,
    worker_urls,
)
from harness.store import (
    DROPPED,
    LOG,
    PEER_REQUESTS,
    PEERS,
    RECORDS,
    received,
    wait_for_records,
)

HIT = "least_delay/primary/cache_hit"
FOREIGN = "kvroute_engine_foreign_requests"
PLACEMENT = 0


def opening(number):
    return chat(prose(number, 4000))


def next_turn(number):
    return chat(prose(number, 4000), message("assistant", "Hello there"), "And then?")


def is_hit(router, body):
    hits = router.metrics().decisions()[HIT]
    router.served_by(CHAT, body)
    return router.metrics().decisions()[HIT] > hits


def started_at(unix_secs):
    return reply_with(f"process_start_time_seconds {unix_secs}\n")


def place_and_store(router, store, number):
    """Returns once the store has the placement."""

    def placements():
        return sum(record[0] == PLACEMENT for batch in store.batches() for record in batch[4])

    before = placements()
    url = router.served_by(CHAT, opening(number))
    wait_until(lambda: placements() > before, "the store to take a placement")
    return url


@pytest.mark.parametrize("policy", ["least_delay", "prefixaware", "cache_aware"])
def test_a_conversation_keeps_its_engine_at_any_replica(start_engines, start_replica, policy):
    engines = start_engines(4)
    first = start_replica(engines, policy=policy)
    second = start_replica(reversed(engines), policy=policy)
    homes = [first.served_by(CHAT, opening(number)) for number in range(6)]
    assert len(set(homes)) > 1 or policy == "cache_aware"
    wait_for_records(second, "placement", 6)
    assert [second.served_by(CHAT, next_turn(n)) for n in reversed(range(6))] == homes[::-1]
    assert second.metrics().total("kvroute_shared_state_delay_seconds_count") == 6


def test_replicas_fill_an_idle_fleet_in_turn(start_engines, start_replica):
    engines = start_engines(4)
    routers = [start_replica(engines) for _ in range(2)]
    served = []
    for number in range(4):
        served.append(routers[number % 2].served_by(CHAT, opening(number)))
        wait_for_records(routers[1 - number % 2], "placement", number // 2 + 1)
    assert len(set(served)) == 4


def test_a_conversation_keeps_its_rank(engine, start_replica):
    routers = [start_replica([engine], intra_node_data_parallel_size=4) for _ in range(2)]
    for number in range(4):
        routers[0].served_by(CHAT, opening(number))
    wait_for_records(routers[1], "placement", 4)
    for number in reversed(range(4)):
        routers[1].served_by(CHAT, next_turn(number))
    ranks = [exchange.headers.get("x-data-parallel-rank") for exchange in engine.exchanges]
    assert len(set(ranks)) == 4
    assert ranks[4:] == ranks[3::-1]


@pytest.mark.parametrize("policy", ["least_delay", "power_of_two"])
def test_an_engine_that_another_replica_keeps_busy_is_passed_over(
    start_engines, start_replica, policy
):
    engines = start_engines(2, script=hold)
    first, second = (start_replica(engines, policy=policy) for _ in range(2))
    client = first.begin(CHAT, chat(prose("long", 40_000), stream=True))
    busy = next_exchange(engines)
    second.wait_for_metric(PEER_REQUESTS, 1)

    for number in range(4):
        other = second.begin(CHAT, opening(number))
        exchange = next_exchange(engines)
        assert exchange.engine is not busy.engine
        exchange.reply({})
        other.read_response()
        second.wait_until_idle()

    busy.start_stream()
    busy.finish(token("Hi"), DONE)
    client.read_response()
    second.wait_for_metric(PEER_REQUESTS, 0)


def test_a_scrape_does_not_count_another_replicas_requests_again(start_engine, start_replica):
    engine = start_engine(script=hold)
    first = start_replica([engine])
    scraping = start_replica([engine], engine_stats_interval=0.02)
    for number in range(2):
        first.begin(CHAT, opening(number))
        engine.next_exchange()
    scraping.wait_for_metric(PEER_REQUESTS, 2)
    engine.routes["/metrics"] = vllm_metrics(running=7)
    scraping.wait_for_metric(FOREIGN, 5)
    assert [entry["load"] for entry in scraping.get("/get_loads").json()["workers"]] == [7]

    # This one's only scrape comes before it has heard of the others.
    newcomer = start_replica([engine], engine_stats_interval=3600)
    newcomer.wait_for_metric(PEER_REQUESTS, 2)
    assert newcomer.metrics().value(FOREIGN) == 5


def test_the_load_of_a_silent_replica_expires_and_returns_with_it(start_engine, start_replica):
    engine = start_engine(script=hold)
    first, second = (start_replica([engine], shared_state_timeout=0.4) for _ in range(2))
    first.begin(CHAT, opening(0))
    second.wait_for_metric(PEER_REQUESTS, 1)

    first.send_signal(signal.SIGSTOP)
    try:
        second.wait_for_metric(PEER_REQUESTS, 0)
        second.wait_for_metric(PEERS, 0)
    finally:
        first.send_signal(signal.SIGCONT)
    second.wait_for_metric(PEER_REQUESTS, 1)


def test_a_draining_replica_tells_of_its_load_until_it_stops(start_engine, start_replica):
    engine = start_engine(script=hold)
    leaving, staying = (start_replica([engine], shared_state_timeout=600) for _ in range(2))
    clients = [leaving.begin(CHAT, opening(number)) for number in range(2)]
    staying.wait_for_metric(PEER_REQUESTS, 2)
    leaving.send_signal(signal.SIGTERM)
    leaving.wait_for_output("no longer listening")

    engine.next_exchange().reply({})
    staying.wait_for_metric(PEER_REQUESTS, 1)
    engine.next_exchange().reply({})
    assert [client.read_response().status for client in clients] == [200, 200]
    for client in clients:
        client.close()
    assert leaving.wait_for_exit() == 0
    staying.wait_for_metric(PEERS, 0)


def test_a_new_replica_is_warm_at_its_first_request(start_engines, start_replica, store):
    engines = start_engines(3)
    first = start_replica(engines)
    homes = [place_and_store(first, store, number) for number in range(5)]
    first.stop()

    second = start_replica(engines, shared_state_timeout=60)
    assert [second.served_by(CHAT, next_turn(n)) for n in reversed(range(5))] == homes[::-1]
    assert second.metrics().decisions() == {HIT: 5}


def test_a_restart_that_one_replica_sees_voids_the_credit_of_all(engine, start_replica, store):
    engine.routes["/metrics"] = reply_with(
        "vllm:num_requests_running 0\nvllm:prompt_tokens_total 9"
    )
    watchful = start_replica([engine], engine_stats_interval=0.02)
    blind = start_replica([engine], engine_stats_interval=3600)
    place_and_store(blind, store, "old")
    place_and_store(blind, store, "older")

    engine.routes["/metrics"] = vllm_metrics()
    wait_for_records(blind, "restart", 1)
    place_and_store(watchful, store, "new")
    wait_for_records(blind, "placement", 1)
    newcomer = start_replica([engine], shared_state_timeout=60)

    assert not is_hit(blind, next_turn("old"))
    assert not is_hit(newcomer, next_turn("older"))
    assert is_hit(newcomer, next_turn("new"))
    assert is_hit(blind, next_turn("new"))


def test_a_restart_that_the_store_took_with_it_is_told_again(engine, start_replica, store):
    engine.routes["/metrics"] = started_at(1000)
    watchful = start_replica([engine], engine_stats_interval=0.02, shared_state_timeout=600)
    blind = start_replica([engine], engine_stats_interval=3600)
    place_and_store(blind, store, 0)

    store.process.send_signal(signal.SIGSTOP)
    engine.routes["/metrics"] = started_at(2000)
    watchful.wait_for_metric(RECORDS, 1, direction="sent", kind="restart")
    store.kill()
    store.start()
    wait_for_records(blind, "restart", 1)
    assert not is_hit(blind, next_turn(0))


def test_a_warm_start_credits_only_the_process_that_was_asked(start_engines, start_replica, store):
    engines = start_engines(2)
    for engine in engines:
        engine.routes["/metrics"] = started_at(1000)
    first = start_replica(engines)
    homes = [place_and_store(first, store, number) for number in range(2)]
    first.stop()

    engines[0].routes["/metrics"] = started_at(2000)
    second = start_replica(engines, shared_state_timeout=60)
    assert second.metrics().total(DROPPED, cause="restarted") == 1
    assert [is_hit(second, next_turn(n)) for n in range(2)] == [h == engines[1].url for h in homes]


def test_a_silence_in_the_log_voids_engines_that_give_no_start_time(
    start_engines, start_replica, store
):
    dated, _ = engines = start_engines(2)
    dated.routes["/metrics"] = started_at(1000)
    first = start_replica(engines)
    homes = [place_and_store(first, store, number) for number in range(2)]
    first.stop()

    entries = store.entries()
    store.ask("DEL", LOG)
    for id, batch in entries:
        unix_ms, sequence = id.split("-")
        store.ask("XADD", LOG, f"{int(unix_ms) - 600_000}-{sequence}", "b", batch)

    second = start_replica(engines, shared_state_timeout=60)
    assert [is_hit(second, next_turn(n)) for n in range(2)] == [h == dated.url for h in homes]


def test_a_placement_that_arrives_after_a_restart_earns_nothing(engine, start_replica, store):
    engine.routes["/metrics"] = started_at(1000)
    first = start_replica([engine], engine_stats_interval=3600)
    second = start_replica([engine], engine_stats_interval=0.02)
    place_and_store(first, store, 0)
    wait_for_records(second, "placement", 1)
    engine.routes["/metrics"] = started_at(2000)
    second.wait_for_metric("kvroute_engine_restarts_total", 1)

    [(head, late)] = [(b[:4], r) for b in store.batches() for r in b[4] if r[0] == PLACEMENT]
    late[2] = 60_000
    store.ask("XADD", LOG, "*", "b", msgpack.packb([*head, [late]]))
    second.wait_for_metric(DROPPED, 1, cause="restarted")
    assert not is_hit(second, next_turn(0))


def test_the_store_holds_only_numbers_and_they_expire(engine, start_replica, store):
    place_and_store(start_replica([engine]), store, 0)

    def leaves(value):
        return [x for item in value for x in leaves(item)] if isinstance(value, list) else [value]

    assert {type(leaf) for leaf in leaves(store.batches())} == {int}
    assert all(word.isdigit() for word in store.ask("GET", "kvroute:seed").split())
    assert sorted(store.ask("KEYS", "*")) == [b"kvroute:log", b"kvroute:seed"]
    assert all(0 < store.ask("TTL", key) <= 3600 for key in store.ask("KEYS", "*"))


def test_the_log_stays_within_its_bounds(engine, start_replica, store):
    store.ask("XADD", LOG, "1000-0", "b", "from long ago")
    router = start_replica([engine], shared_state_memory="64K")
    wait_until(lambda: store.entries()[0][0] != "1000-0", "an old entry to go")

    for number in range(30):
        router.served_by(CHAT, chat(*(f"{number} {turn}" for turn in range(500))))
    router.wait_for_metric(RECORDS, 30, direction="sent", kind="placement")
    assert router.metrics().total("kvroute_shared_state_bytes_total", direction="sent") > 140_000
    wait_until(
        lambda: 40_000 < sum(len(batch) for _, batch in store.entries()) <= 65_536 + 8000,
        "the log to be trimmed",
    )


def test_what_cannot_be_read_is_skipped_and_counted(engine, start_replica, store):
    first, second = start_replica([engine]), start_replica([engine])
    place_and_store(first, store, 0)
    [(head, good)] = [(b[:4], r) for b in store.batches() for r in b[4] if r[0] == PLACEMENT]
    version, scheme, replica, seed = head
    stranger = [good[0], good[1] ^ 1, *good[2:]]

    for batch in [
        b"\xc1 not MessagePack",
        msgpack.packb([version + 1, "anything"]),
        msgpack.packb([version, scheme + 1, replica, seed, [good]]),
        msgpack.packb([version, scheme, replica, seed ^ 1, [good]]),
        msgpack.packb([*head, [[99], good[:-1], [1, -1], stranger, good]]),
    ]:
        store.ask("XADD", LOG, "*", "b", batch)
    wait_for_records(second, "placement", 2)
    assert {s.labels["cause"]: s.value for s in second.metrics().select(DROPPED)} == {
        "unreadable": 3,
        "other_version": 2,
        "other_key_scheme": 1,
        "other_seed": 1,
        "unknown_engine": 1,
    }


def test_hash_policies_keep_their_fixed_seed(start_engines, start_replica, start_router, store):
    engines = start_engines(4)
    start_replica(engines)
    seed = store.ask("GET", "kvroute:seed")
    alone = start_router(worker_urls(*engines), policy="consistent_hash")
    replica = start_replica(engines, policy="consistent_hash")
    for number in range(12):
        body = {"model": MODEL, "prompt": prose(number, 100)}
        assert replica.served_by("/v1/completions", body) == alone.served_by(
            "/v1/completions", body
        )
    assert store.ask("GET", "kvroute:seed") == seed


def test_prefixes_and_databases_keep_groups_apart(engine, start_replica, store):
    first, second = (start_replica([engine], shared_state_prefix="a") for _ in range(2))
    strangers = [
        start_replica([engine], shared_state_prefix="b"),
        start_replica([engine], shared_state_prefix="a", shared_state=f"{store.url}/3"),
    ]
    first.served_by(CHAT, opening(0))
    wait_for_records(second, "placement", 1)
    assert second.metrics().value(PEERS) == 1
    assert [received(router, "census") for router in strangers] == [0, 0]
    assert b"db3:keys=2" in store.ask("INFO", "keyspace")
