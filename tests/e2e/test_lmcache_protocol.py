"""The router as LMCache's controller: what it answers, and what it then believes."""

import msgpack
import pytest
import zmq

from harness import reply_with, reserve_port, run_kvroute, wait_until, worker_urls
from harness.lmcache import CPU, DISK, OPTIONS, Worker, controller_addresses, instance_settings
from harness.management import command, engine_id, let_sleep

BLOCKS = "kvroute_feed_blocks"
WORKERS = "kvroute_lmcache_workers"
RESTARTS = "kvroute_engine_restarts_total"
DROPPED = "kvroute_feed_dropped_total"
GAPS = "kvroute_feed_gaps_total"
MISS = ["", "", 0, ""]
KEYS = [-(2**63), 2**64 - 2, 0, 7]
QUICK_PROBES = {"health_check_interval_secs": 0.02, "health_failure_threshold": 1}


@pytest.fixture
def start_controller(start_router, engine):
    def start(arguments=None, **options):
        return start_router(arguments or worker_urls(engine), **OPTIONS | options)

    return start


@pytest.fixture
def router(start_controller):
    return start_controller()


@pytest.fixture
def connect(cleanup):
    def start(router, instance="pod", **options):
        worker = Worker(router, instance, **options)
        cleanup.callback(worker.close)
        return worker

    return start


@pytest.fixture
def register(connect):
    def start(*arguments, **options):
        worker = connect(*arguments, **options)
        worker.register()
        return worker

    return start


def total(router, name, **labels):
    return router.metrics().total(name, **labels)


def test_no_port_opens_unless_asked_for(start_router, engine):
    assert controller_addresses(start_router(worker_urls(engine))) == {}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::1"])
def test_heartbeats_share_the_reply_port(start_controller, connect, host):
    router = start_controller(lmcache_controller_host=host)
    worker = connect(router)
    assert worker.register() == controller_addresses(router)["requests"]
    assert not worker.heartbeat()


def test_heartbeats_may_have_a_port_and_a_name(start_controller, connect):
    router = start_controller(lmcache_controller_heartbeat_port=0, lmcache_advertise_host="router")
    address = controller_addresses(router)["heartbeats"]
    worker = connect(router)
    assert worker.register() == address.replace("127.0.0.1", "router")
    worker.heartbeats = worker.connect(zmq.DEALER, address)
    assert not worker.heartbeat()


def test_a_chunk_is_held_while_any_tier_has_it(router, register):
    worker = register(router)
    worker.admit(KEYS + KEYS)
    worker.admit(KEYS[:2], DISK)
    assert total(router, BLOCKS) == 4
    worker.evict([*KEYS, 99])
    assert total(router, BLOCKS) == 2
    worker.evict(KEYS, DISK)
    assert total(router, BLOCKS) == 0
    assert total(router, GAPS) == 0


def test_the_oldest_workers_push_everything(start_router, engine, connect):
    router = start_router(worker_urls(engine), lmcache_controller_port=0)
    assert "--lmcache-controller-reply-port" in router.output
    worker = connect(router)
    details = {"ip": "127.0.0.1", "port": 8001, "distributed_url": "127.0.0.1:8200"}
    worker.push_frames(
        worker.encode("RegisterMsg", **details),
        *(worker.encode("KVAdmitMsg", key=key, location=CPU) for key in KEYS),
        worker.encode("KVEvictMsg", key=KEYS[0], location=CPU),
        worker.encode("HeartbeatMsg", **details),
    )
    assert total(router, BLOCKS, server=engine.url) == 3


def test_one_start_of_several_ranks_is_one_restart(router, register):
    ranks = [register(router, rank=rank) for rank in range(20)]
    for worker in ranks:
        worker.admit(KEYS)
    assert (total(router, RESTARTS), total(router, WORKERS), total(router, BLOCKS)) == (1, 20, 4)

    for worker in reversed(ranks):
        worker.register()
    assert (total(router, RESTARTS), total(router, WORKERS), total(router, BLOCKS)) == (2, 20, 0)


def test_workers_that_were_there_before_us_are_asked_to_sync(router, connect):
    worker = connect(router)
    worker.sequences = {CPU: 500, DISK: 500}
    worker.admit([1])
    worker.admit([2], DISK)
    assert total(router, WORKERS, state="unmapped") == 1

    assert worker.heartbeat()
    assert not worker.heartbeat()
    assert (total(router, BLOCKS), total(router, WORKERS, state="mapped")) == (2, 1)

    assert worker.start_sync(3)
    worker.send_batch(1, KEYS[:2])
    worker.send_batch(3, [98])
    worker.send_batch(0, [99], sync_id="other")
    status = worker.sync_status()
    assert (status["can_exit_freeze"], status["missing_batches"]) == (False, [0, 2])
    assert worker.sync_status("other")["can_exit_freeze"]

    worker.send_batch(0, KEYS[2:])
    worker.send_batch(2, [])
    assert worker.sync_status()["can_exit_freeze"]
    assert total(router, BLOCKS) == len(KEYS) + 1  # The chunk on disk stays.
    assert total(router, RESTARTS) == total(router, GAPS) == 0


def test_a_gap_is_repaired_by_a_sync_but_not_by_one_after_another(router, register):
    worker = register(router)
    assert not worker.heartbeat()
    worker.sequences[CPU] += 1
    worker.admit(KEYS)
    assert total(router, BLOCKS) == 4
    assert worker.heartbeat()
    worker.sync(KEYS[:1])
    assert (total(router, BLOCKS), total(router, GAPS, outcome="repaired")) == (1, 1)

    worker.sequences[CPU] += 1
    worker.admit(KEYS)
    assert not worker.heartbeat()

    worker.sequences[DISK] += 1
    worker.admit(KEYS, DISK)
    assert total(router, GAPS, outcome="lost") == 1


def test_late_reports_of_a_dead_process_do_not_outlast_its_successors_first(router, register):
    worker = register(router)
    worker.sequences[CPU] = 500
    worker.admit(KEYS)
    worker.sequences[CPU] = 0
    worker.admit([1])
    assert total(router, BLOCKS) == 1


def test_only_workers_that_had_a_heartbeat_expire(
    start_controller, start_engines, register, connect
):
    first, second = start_engines(2)
    arguments = worker_urls(first, second) + instance_settings(quiet=first, beating=second)
    router = start_controller(
        arguments, lmcache_worker_timeout=0.1, lmcache_health_check_interval=0.02
    )
    quiet, beating = register(router, "quiet"), register(router, "beating")
    quiet.admit(KEYS)
    beating.admit(KEYS)
    beating.heartbeat()

    router.wait_for_metric(WORKERS, 1)
    assert total(router, BLOCKS, server=first.url) == total(router, BLOCKS) == 4
    assert beating.heartbeat()


def test_without_heartbeats_chunks_go_with_the_engines_health(start_controller, engine, register):
    router = start_controller(**QUICK_PROBES)
    register(router).admit(KEYS)
    engine.routes["/health"] = reply_with(status=503)
    router.wait_for_metric(BLOCKS, 0)


def test_a_farewell_ends_the_instance_unless_it_is_from_elsewhere(router, register, connect):
    worker = register(router)
    register(router, rank=1)
    worker.admit(KEYS)
    connect(router, ip="127.0.0.9").deregister()
    assert total(router, BLOCKS) == 4
    worker.deregister()
    assert total(router, BLOCKS) == total(router, WORKERS) == 0


def test_an_engine_that_refused_connections_is_synced_once_it_is_back(
    start_controller, engine, register
):
    router = start_controller(**QUICK_PROBES)
    worker = register(router)
    worker.admit(KEYS)
    worker.heartbeat()

    engine.stop()
    router.wait_for_metric(BLOCKS, 0)
    assert not worker.heartbeat()
    engine.start()
    wait_until(worker.heartbeat, "a request for a sync")
    worker.sync(KEYS)
    assert total(router, BLOCKS) == 4


def test_sleep_drops_the_chunks_until_a_sync_shows_what_is_left(start_controller, engine, register):
    router = start_controller(worker_urls(let_sleep(engine)))
    worker = register(router)
    worker.admit(KEYS[:3])
    worker.admit(KEYS[3:], DISK)

    command(router, f"/sleep?id={engine_id(engine)}")
    router.wait_for_metric(BLOCKS, 0)
    assert worker.heartbeat()
    worker.sync(KEYS[:3])
    command(router, f"/wake_up?id={engine_id(engine)}")
    assert not worker.heartbeat()
    assert total(router, BLOCKS) == 3


def test_a_worker_that_registers_before_its_engine_listens_needs_no_sync(
    start_controller, engine, register
):
    engine.stop()
    router = start_controller(**QUICK_PROBES)
    worker = register(router)
    engine.start()
    router.wait_for_metric("vllm_router_worker_health", 1)
    worker.admit(KEYS)
    assert not worker.heartbeat()
    assert total(router, BLOCKS) == 4


def test_instances_find_their_engines_by_address(start_controller, start_engine, register):
    by_address, by_name = start_engine(host="127.0.0.2"), start_engine()
    by_name.url = by_name.url.replace("127.0.0.1", "localhost")
    router = start_controller(worker_urls(by_address, by_name))
    register(router, "a", rank=1, ip="127.0.0.9").admit(KEYS[:1])
    register(router, "a", rank=0, ip="127.0.0.2").admit(KEYS[:1])
    register(router, "b").admit(KEYS)
    router.wait_for_metric(BLOCKS, 1, server=by_address.url)
    router.wait_for_metric(BLOCKS, 4, server=by_name.url)


def test_an_address_that_engines_share_is_not_guessed_at(start_controller, start_engines, register):
    router = start_controller(worker_urls(*start_engines(2)), lmcache_health_check_interval=0.02)
    register(router).admit(KEYS)
    router.wait_for_output("several engines have its address.*--lmcache-instance")
    assert (total(router, BLOCKS), total(router, WORKERS, state="unmapped")) == (0, 1)


def test_two_running_instances_at_one_address_are_not_guessed_at(router, connect):
    first, second = connect(router, "first"), connect(router, "second")
    first.heartbeat()
    second.heartbeat()
    assert total(router, WORKERS, state="unmapped") == 2
    second.deregister()
    assert total(router, WORKERS, state="mapped") == 1


def test_an_instance_that_outlives_its_successor_starts_afresh(router, register):
    first = register(router, "first")
    first.admit(KEYS)
    second = register(router, "second")
    assert not first.heartbeat()
    second.deregister()
    assert total(router, WORKERS, state="mapped") == 0
    assert first.heartbeat()
    assert (total(router, WORKERS, state="mapped"), total(router, BLOCKS)) == (1, 0)


def test_a_peer_lookup_finds_the_longest_run_at_the_same_rank(router, register):
    def holder(name, keys, rank=0, location=CPU):
        worker = register(router, name, rank=rank, ip="127.0.0.9", peer_url=f"{name}:8200")
        worker.admit(keys, location)
        return worker

    asker = holder("asker", KEYS)
    assert asker.look_up(KEYS) == asker.look_up([]) == asker.look_up("no list") == MISS
    holder("broken", [KEYS[0], *KEYS[2:]])
    holder("longest", KEYS[:3], location=DISK)
    holder("other-rank", KEYS, rank=1)
    assert asker.look_up(KEYS) == ["longest", DISK, 3, "longest:8200"]

    older = asker.connect(zmq.REQ, controller_addresses(router)["requests"])
    older.send(asker.encode("BatchedP2PLookupMsg", hashes=KEYS))
    assert msgpack.unpackb(older.recv())["layout_info"][0][0] == "longest"


def test_malformed_messages_are_counted_and_change_nothing(router, register):
    worker = register(router)
    admission = {"op_type": "admit", "key": 1, "seq_num": 0}
    batches = [None, [admission, 5], [admission | {"key": b"digest"}], [{"op_type": "pin"}]]
    frames = [
        *(b"", b"\xc1", b"\xdd\xff\xff\xff\xff", b"\x91" * 1000, msgpack.packb([1])),
        *(worker.encode("BatchedKVOperationMsg", location=CPU, operations=b) for b in batches),
        worker.encode("FutureMsg"),
        worker.encode("RegisterMsg", **worker.details)[:-1],
        worker.encode("RegisterMsg", **worker.details, instance_id="x" * 513),
        worker.encode("RegisterMsg", **worker.details, worker_id=-1),
    ]
    worker.push_frames(*frames)
    assert {worker.ask_frame(frame)["type"] for frame in frames} == {"ErrorMsg"}
    worker.push("BatchedKVOperationMsg", location="Elsewhere", operations=[admission])
    assert not worker.start_sync(2**40)

    assert total(router, DROPPED, cause="malformed") == 2 * len(frames)
    assert total(router, DROPPED, cause="unknown_tier") == 1
    assert (total(router, BLOCKS), total(router, WORKERS)) == (0, 1)
    assert router.output.count("dropped an LMCache message") == 1


def test_workers_and_chunks_are_bounded(start_controller, register):
    router = start_controller(feed_memory="1M")
    worker = register(router)
    worker.admit(list(range(50_000)))
    assert total(router, DROPPED, cause="no_memory") > 0
    assert total(router, "kvroute_feed_bytes") <= 2**20

    for rank in range(1, 257):
        worker.ask("RegisterMsg", **worker.details, worker_id=rank)
    assert (total(router, WORKERS), total(router, DROPPED, cause="too_many_workers")) == (256, 1)


def test_strangers_do_not_crowd_out_an_engines_instance(router, register):
    worker = register(router)
    worker.admit(KEYS)
    stranger = worker.details | {"ip": "127.0.0.9"}
    for start in range(0, 4200, 50):
        names = (f"stranger-{number}" for number in range(start, start + 50))
        worker.push_frames(
            *(worker.encode("RegisterMsg", **stranger, instance_id=n) for n in names)
        )
    assert (total(router, WORKERS), total(router, BLOCKS)) == (4096, 4)


def test_a_missing_seed_is_warned_of(start_router, engine, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    assert "hash seed" in start_router(worker_urls(engine), lmcache_controller_port=0).output
    monkeypatch.setenv("PYTHONHASHSEED", "123")
    assert "hash seed" not in start_router(worker_urls(engine), lmcache_controller_port=0).output


@pytest.mark.parametrize(
    "arguments",
    [
        ["--lmcache-instance", "pod"],
        ["--lmcache-instance", "pod=nowhere"],
        ["--lmcache-instance", "pod=http://127.0.0.1:1", "pod=http://127.0.0.1:2"],
        ["--lmcache-hash-quirks", "python-2"],
        ["--lmcache-hash-seed", "random"],
        ["--lmcache-advertise-host", "router:9001"],
    ],
)
def test_a_bad_value_stops_the_start(engine, arguments):
    result = run_kvroute(
        *worker_urls(engine), "--port", 0, "--lmcache-controller-port", 0, *arguments
    )
    assert result.returncode != 0
    assert arguments[0] in result.stderr.splitlines()[-1]


def test_a_port_in_use_stops_the_start(engine):
    with reserve_port() as taken:
        taken.listen()
        ports = ["--port", 0, "--lmcache-controller-port", taken.getsockname()[1]]
        result = run_kvroute(*worker_urls(engine), *ports)
    assert result.returncode != 0
    assert "--lmcache-controller-port: cannot listen" in result.stderr
