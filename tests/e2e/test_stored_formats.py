"""What an earlier release stored opens whole. `samples/stored/README.md` describes the files."""

import ctypes
import json
from collections import Counter
from pathlib import Path

import msgpack
import pytest

from harness import CHAT, chat, prose, run_kvroute, wait_until
from harness.store import DROPPED, LOG, PEER_REQUESTS, received

SAMPLES = Path(__file__).parents[1] / "samples" / "stored"
PLACEMENT = 0


def target_name(url):
    """The number by which replicas know an engine."""
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype = ctypes.c_uint64
    return xxh3(url.encode(), ctypes.c_size_t(len(url)))


def test_a_trace_of_version_1_is_replayed_whole():
    trace = SAMPLES / "trace-version-1.jsonl"
    result = run_kvroute("simulate", "--trace", trace, "--engines", 1, "--speed", 0.001, "--json")
    assert result.returncode == 0, result.stderr

    rows = [json.loads(line) for line in trace.read_text().splitlines()]
    reused = sum(row["input_length"] // 512 * 512 for row in rows[:4])
    report = json.loads(result.stdout.splitlines()[0])
    assert (report["requests"], report["refused"]) == (len(rows), 0)
    assert report["hit_rate"] == pytest.approx(
        reused / sum(row["input_length"] for row in rows), abs=0.001
    )


def test_a_replica_of_key_scheme_1_counts_for_its_load_and_not_its_placements(
    engine, store, start_replica
):
    sample = msgpack.unpackb((SAMPLES / "store-format-1-scheme-1.msgpack").read_bytes())
    store.ask("SET", "kvroute:seed", sample["seed"])
    router = start_replica([engine], shared_state_timeout=600)

    # The engine has another port today, so its name is the one thing that is changed.
    then, now = (msgpack.packb(target_name(url)) for url in (sample["engine"], engine.url))
    for batch in sample["log"]:
        store.ask("XADD", LOG, "*", "b", batch.replace(then, now))

    batches = [msgpack.unpackb(batch) for batch in sample["log"]]
    kinds = Counter(record[0] for batch in batches for record in batch[4])
    expected = {"load": kinds[1], "branch": kinds[2], "census": kinds[3]}
    router.wait_until(
        lambda: {kind: received(router, kind) for kind in expected} == expected, "every record"
    )
    router.wait_for_metric(PEER_REQUESTS, 3)
    dropped = {each.labels["cause"]: each.value for each in router.metrics().select(DROPPED)}
    assert dropped == {"other_key_scheme": kinds[PLACEMENT]}

    # The earlier release had placed this very chat.
    router.served_by(CHAT, chat(prose(0, 4000)))
    assert router.metrics().decisions()["least_delay/primary/cache_hit"] == 0

    # That release can read our load, as the format and seed are its own, but not our placements.
    def own_heads():
        return [batch[:4] for batch in store.batches() if batch[2] != batches[0][2]]

    wait_until(own_heads, "a batch from this release")
    version, scheme, _, seed_mark = own_heads()[-1]
    assert (version, seed_mark) == (batches[0][0], batches[0][3])
    assert scheme > batches[0][1]
