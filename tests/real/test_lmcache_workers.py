"""LMCache's own worker, messages and chunk keys against the router's controller.

To record tests/samples/lmcache again, empty it and run these tests with KVROUTE_RECORD_SAMPLES=1.
"""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from downloads import CACHE
from harness import reserve_port, wait_until, worker_urls
from harness.lmcache import COMPLETIONS, completion, controller_addresses, token_ids
from harness.router import REPOSITORY

CURRENT = "0.5.7.post1"
OLDER = "0.3.11"  # The release that production-stack pins.
IMPORTED = [
    "cbor2==6.3.0",
    "msgspec==0.23.0",
    "prometheus_client==0.27.0",
    "psutil==7.2.2",
    "pyyaml==6.0.5",
    "pyzmq==27.3.0",
    "sortedcontainers==2.4.0",
    "vllm==0.35.0",
    "xxhash==4.1.0",
]

BLOCKS = "kvroute_feed_blocks"
MESSAGES = "kvroute_feed_messages_total"
WORKERS = "kvroute_lmcache_workers"
HIT = "kvaware/primary/cache_hit"
PROMPT = list(range(1100))


@pytest.fixture(scope="session")
def environment():
    """Python 3.12 is the first on which the older release's keys can be reproduced."""
    prefix = CACHE / "lmcache"
    if not (prefix / "ready").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix]
        subprocess.run([*create, "--channel", "conda-forge", "python=3.12", "pip"], check=True)
        install = [prefix / "bin" / "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*install, *IMPORTED], check=True)
        for release in CURRENT, OLDER:
            target = ["--target", prefix / release]
            subprocess.run([*install, *target, f"lmcache=={release}"], check=True)
        (prefix / "ready").touch()
    return prefix


class Peer:
    """A process of lmcache_peer.py. Calling it runs one command there."""

    def __init__(self, environment, release, seed, settings):
        variables = {"PYTHONPATH": str(environment / release), "LMCACHE_TRACK_USAGE": "false"}
        if seed is not None:
            variables["PYTHONHASHSEED"] = seed
        if os.environ.get("KVROUTE_RECORD_SAMPLES") == "1":
            variables["SAMPLES"] = str(REPOSITORY / "tests" / "samples" / "lmcache" / release)
        script = Path(__file__).with_name("lmcache_peer.py")
        self._child = subprocess.Popen(
            [environment / "bin" / "python", script, json.dumps(settings)],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *command):
        print(json.dumps(command), file=self._child.stdin, flush=True)
        answer = self._child.stdout.readline()
        assert answer, "the peer has exited"
        return json.loads(answer)

    def kill(self):
        self._child.kill()
        self._child.communicate()


@pytest.fixture
def start_peer(environment, cleanup):
    def start(router, instance="pod", release=CURRENT, seed="123", **settings):
        addresses = controller_addresses(router)
        settings |= {
            "enable_controller": True,
            "lmcache_instance_id": instance,
            "controller_pull_url": addresses["reports"],
            "controller_reply_url": addresses["requests"],
            "lmcache_worker_ports": [0],
            "lmcache_worker_heartbeat_time": 1,
            "lmcache_worker_heartbeat_delay_time": 0,
            "extra_config": {
                "full_sync_batch_size": 3,
                "full_sync_startup_delay_s": 0,
                "full_sync_status_poll_interval_s": 0.1,
                "worker_socket_recv_timeout_ms": 2000,
            },
        }
        peer = Peer(environment, release, seed, settings)
        cleanup.callback(peer.kill)
        peer("start")
        return peer

    return start


@pytest.fixture
def start_controller(start_router, engine, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)

    def start(seed="123", **options):
        options = {"lmcache_controller_port": 0, "lmcache_controller_reply_port": 0, **options}
        if seed is not None:
            options["lmcache_hash_seed"] = seed
        return start_router(worker_urls(engine), policy="kvaware", kv_aware_threshold=0, **options)

    return start


def is_held_whole(router, tokens):
    hits = router.metrics().decisions()[HIT]
    router.served_by(COMPLETIONS, completion(tokens))
    return router.metrics().decisions()[HIT] > hits


@pytest.mark.parametrize(
    ("algorithm", "seed", "chunk_size"),
    [
        ("builtin", "123", 256),
        ("builtin", "0", 256),
        ("sha256", "123", 256),
        ("sha256", "123", 30_000),  # A pickle of several frames.
        ("sha256_cbor", "123", 256),
        ("sha256_cbor", None, 256),
        ("xxhash", "123", 256),
        ("xxhash_cbor", "123", 256),
    ],
)
def test_keys_match_under_every_hash(start_controller, start_peer, algorithm, seed, chunk_size):
    router = start_controller(seed, lmcache_hash_algorithm=algorithm, lmcache_chunk_size=chunk_size)
    settings = {"pre_caching_hash_algorithm": algorithm, "chunk_size": chunk_size}
    peer = start_peer(router, seed=seed, save_unfull_chunk=True, **settings)
    prompt = token_ids("prompt", 2 * chunk_size + 3)

    peer("admit", prompt)
    router.wait_for_metric(BLOCKS, 3)
    assert is_held_whole(router, prompt)

    peer("evict", prompt)
    router.wait_for_metric(BLOCKS, 0)
    assert not is_held_whole(router, prompt)


@pytest.mark.parametrize("release", [CURRENT, OLDER])
def test_a_worker_from_start_to_end(start_controller, start_peer, release):
    quirks = {"lmcache_hash_quirks": "none-extra-keys"} if release == OLDER else {}
    router = start_controller(lmcache_controller_heartbeat_port=0, **quirks)
    p2p = {"enable_p2p": True, "p2p_host": "127.0.0.1", "p2p_init_ports": [8200]}
    holder = start_peer(router, release=release, save_unfull_chunk=False, **p2p)
    router.wait_for_metric(WORKERS, 1, state="mapped")

    holder("admit", PROMPT)
    router.wait_for_metric(BLOCKS, 4)
    assert is_held_whole(router, PROMPT[:1024])
    assert holder("look_up", PROMPT) == [["", "", 0, ""]]

    holder.kill()
    successor = start_peer(router, release=release)
    router.wait_for_metric("kvroute_engine_restarts_total", 2)
    assert not is_held_whole(router, PROMPT[:1024])

    successor("deregister")
    router.wait_for_metric("kvroute_feed_resets_total", 1, cause="deregistered")
    assert router.metrics().total("kvroute_feed_dropped_total") == 0


@pytest.mark.parametrize("release", [CURRENT, OLDER])
def test_a_worker_is_told_of_its_peer(start_controller, start_peer, release):
    router = start_controller(lmcache_instance="holder=http://127.0.0.1:1")
    p2p = {"enable_p2p": True, "p2p_host": "127.0.0.1", "p2p_init_ports": [8200]}
    holder = start_peer(router, "holder", release, **p2p)
    asker = start_peer(router, "asker", release)
    holder("admit", PROMPT[:512])
    expected = [["holder", "LocalCPUBackend", 2, "127.0.0.1:8200"]]
    wait_until(lambda: asker("look_up", PROMPT) == expected, "the holder to be found")


def test_a_worker_syncs_with_a_router_that_has_restarted(start_controller, start_peer):
    with ExitStack() as stack:
        reports, requests = (stack.enter_context(reserve_port()).getsockname()[1] for _ in range(2))
        ports = {"lmcache_controller_port": reports, "lmcache_controller_reply_port": requests}
        router = start_controller(**ports)
        peer = start_peer(router)
        peer("admit", PROMPT)
        router.wait_for_metric(BLOCKS, 4)
        router.stop()
        router = start_controller(**ports)

    router.wait_for_metric(BLOCKS, 4)
    wait_until(lambda: peer("count_syncs") == 1, "the worker to resume caching")
    assert is_held_whole(router, PROMPT[:1024])
    assert router.metrics().total("kvroute_engine_restarts_total") == 0


@pytest.mark.parametrize("release", [CURRENT, OLDER])
def test_a_dead_worker_expires(start_controller, start_peer, release):
    router = start_controller(lmcache_worker_timeout=2, lmcache_health_check_interval=0.1)
    peer = start_peer(router, release=release, save_unfull_chunk=False)
    peer("admit", PROMPT)
    router.wait_for_metric(BLOCKS, 4)

    # All that it has left to send is heartbeats.
    messages = router.metrics().total(MESSAGES)
    wait_until(lambda: router.metrics().total(MESSAGES) > messages, "a heartbeat")
    peer.kill()
    router.wait_for_metric(WORKERS, 0)
    assert router.metrics().total(BLOCKS) == 0
