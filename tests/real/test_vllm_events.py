"""The event publishers of vLLM and SGLang themselves, against the router's subscriber."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from downloads import CACHE
from harness import MODEL, wait_until, worker_urls
from harness.kv_events import CLEARED, KVAWARE, holder_of, removed, stored, tokens
from harness.router import REPOSITORY

SAMPLES = REPOSITORY / "tests" / "samples" / "kv_events"
RELEASES = ["vllm-0.35.0", "vllm-0.23.0", "sglang-1.0.1"]
IMPORTED = ["msgspec==0.23.0", "pyzmq==27.3.0"]

BLOCKS = "kvroute_feed_blocks"
FIRST, SECOND = tokens("first", 4), tokens("second", 8)


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    prefix = CACHE / request.param
    if not (prefix / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        install = [prefix / "bin" / "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*install, request.param.replace("-", "=="), *IMPORTED], check=True)
        (prefix / "ready").touch()
    return request.param


class RealPublisher:
    def __init__(self, release, settings):
        self._package = release.partition("-")[0]
        script = Path(__file__).with_name("vllm_publisher.py")
        self._child = subprocess.Popen(
            [CACHE / release / "bin" / "python", script, self._package, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def publish(self, *events):
        """Returns the payload as it was sent."""
        print(json.dumps([self._adapt(e) for e in events]), file=self._child.stdin, flush=True)
        answer = self._child.stdout.readline()
        assert answer, "the publisher has exited"
        return bytes.fromhex(answer)

    def kill(self):
        with self._child:
            self._child.kill()

    def _adapt(self, event):
        """Puts a salt and an adapter where this engine's cache manager would."""
        if event["type"] != "BlockStored":
            return event
        event = {"lora_name": None, **event}
        if self._package == "vllm":
            salt, adapter = event.pop("cache_salt", None), event["lora_name"]
            keys = [[adapter, salt]] + [[adapter]] * (len(event["block_hashes"]) - 1)
            event["extra_keys"] = [list(filter(None, entry)) or None for entry in keys]
            event["lora_id"] = 1 if adapter else None
        return event


@pytest.fixture
def start_publisher(release, cleanup):
    def start(**settings):
        publisher = RealPublisher(release, settings)
        cleanup.callback(publisher.kill)
        return publisher

    return start


@pytest.fixture
def endpoints(cleanup):
    """The publishers bind a TCP port only on every interface, so these are Unix sockets."""
    folder = cleanup.enter_context(tempfile.TemporaryDirectory())
    return {"endpoint": f"ipc://{folder}/live", "replay_endpoint": f"ipc://{folder}/replay"}


def test_replay_live_events_and_a_restart(start_publisher, start_router, start_engines, endpoints):
    engine, other = start_engines(2)
    publisher = start_publisher(**endpoints)
    publisher.publish(stored(SECOND[:64]))
    for _ in range(3000):
        publisher.publish()
    publisher.publish(stored(SECOND, first=4))

    router = start_router(
        worker_urls(engine, other),
        **KVAWARE,
        kv_event_source=f"{engine.url}={endpoints['endpoint']}",
        kv_event_replay_source=f"{engine.url}={endpoints['replay_endpoint']}",
    )
    router.wait_for_metric(BLOCKS, 8)
    assert holder_of(router, SECOND) == engine.url

    publisher.publish(stored(FIRST, cache_salt="pepper"), removed(SECOND, first=7))
    router.wait_for_metric(BLOCKS, 11)
    assert holder_of(router, FIRST, cache_salt="pepper") == engine.url
    assert holder_of(router, FIRST) is holder_of(router, SECOND) is None

    publisher.kill()
    router.wait_for_metric(BLOCKS, 0)
    publisher = start_publisher(**endpoints)
    publisher.publish(stored(FIRST))
    router.wait_for_metric(BLOCKS, 4)
    assert holder_of(router, FIRST) == engine.url

    publisher.publish(CLEARED)
    router.wait_for_metric(BLOCKS, 0)
    assert router.metrics().total("kvroute_feed_dropped_total") == 0


def test_a_publisher_that_connects(start_publisher, start_router, engine):
    router = start_router(worker_urls(engine), **KVAWARE, kv_event_bind="tcp://127.0.0.1:0")
    endpoint = router.wait_for_output(r"taking KV events on (\S+)")[1]
    publisher = start_publisher(endpoint=endpoint, topic=f"kv@{engine.host}:{engine.port}@{MODEL}")

    def is_heard():
        publisher.publish()
        return router.metrics().total("kvroute_feed_messages_total")

    wait_until(is_heard, "the subscription to reach the publisher")
    publisher.publish(stored(FIRST))
    router.wait_for_metric(BLOCKS, 4)
    assert holder_of(router, FIRST) == engine.url


def test_the_sample_is_what_the_publisher_sends(start_publisher, release, endpoints):
    """Delete a sample to record it again. The unit tests read them."""
    ids = list(range(1000, 1064))
    payload = start_publisher(**endpoints).publish(
        stored(list(range(16))),
        CLEARED,
        stored(ids[:32]),
        stored(ids, first=2),
        removed(ids, first=3),
        stored(ids[:32], scope="salt", cache_salt="pepper"),
        stored(ids[:16], scope="adapter", lora_name="sql"),
    )
    sample = SAMPLES / f"{release}.msgpack"
    if not sample.exists():
        sample.write_bytes(payload)
    assert payload == sample.read_bytes()
