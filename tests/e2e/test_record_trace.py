"""--record-trace: the traffic as a Mooncake-format trace, with no text in it."""

import fcntl
import json
import math
import os
import time

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    chat,
    event,
    hold,
    message,
    prose,
    reply_with,
    run_kvroute,
    token,
    wait_until,
    worker_urls,
)
from harness.batches import Batches, lines
from harness.tenants import ask, listing

pytest_plugins = ["harness.tenants"]

LOST = "kvroute_unrecorded_requests_total"
BLOCK_BYTES = 2048
MEMBERS = [
    *("timestamp", "input_length", "output_length", "duration_ms", "outcome"),
    *("session_id", "model", "hash_ids"),
]


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace.jsonl"


def read(path, count):
    wait_until(lambda: path.read_text().count("\n") == count, lambda: f"{count} lines in {path}")
    return [json.loads(line) for line in path.read_text().splitlines()]


def shared_blocks(one, other):
    return len(os.path.commonprefix([one["hash_ids"], other["hash_ids"]]))


def record(router, path, *bodies, target=CHAT):
    for body in bodies:
        router.served_by(target, body)
    return read(path, len(bodies))


def simulate(path, *flags):
    result = run_kvroute(
        "simulate", "--trace", path, "--engines", 1, "--json", "--policy=least_delay", *flags
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def turns(seed, count):
    """A chat's requests, each of which repeats the one before."""
    roles = ["user", "assistant"] * count
    messages = [message(role, prose((seed, at), 5000)) for at, role in enumerate(roles)]
    return [chat(*messages[: 2 * turn + 1]) for turn in range(count)]


@pytest.mark.parametrize("policy_name", ["least_delay", "roundrobin"])
def test_equal_ids_mean_equal_prefixes(start_router, engine, trace, policy_name):
    router = start_router(worker_urls(engine), record_trace=trace, policy=policy_name)
    *chat_rows, stranger = rows = record(router, trace, *turns("a", 6), chat(prose("b", 9000)))

    for row in rows:
        assert list(row) == MEMBERS
        assert len(set(row["hash_ids"])) == math.ceil(row["input_length"] / 512)
        assert all(0 <= block < 2**53 for block in row["hash_ids"])
    assert [row["timestamp"] for row in rows] == sorted(row["timestamp"] for row in rows)
    assert len({row["session_id"] for row in chat_rows} - {stranger["session_id"]}) == 1
    assert stranger["input_length"] == pytest.approx(9000 / 4, abs=10)
    assert not set(stranger["hash_ids"]) & set(chat_rows[-1]["hash_ids"])
    for earlier, later in zip(chat_rows, chat_rows[1:], strict=False):
        assert shared_blocks(earlier, later) == earlier["input_length"] // 512


def test_a_prefix_that_ends_inside_a_message_is_never_overstated(start_router, engine, trace):
    router = start_router(worker_urls(engine), record_trace=trace)
    bodies = [{"prompt": prose("same", 40 * BLOCK_BYTES + 9) + prose(n, 9000)} for n in range(2)]
    assert 38 <= shared_blocks(*record(router, trace, *bodies, target="/v1/completions")) <= 40


def test_token_ids_count_exactly_and_text_at_the_given_rate(start_router, engine, trace):
    router = start_router(worker_urls(engine), record_trace=trace, record_trace_token_bytes=2.5)
    bodies = [{"prompt": list(range(1024))}, {"prompt": "x" * 5000}]
    rows = record(router, trace, *bodies, target="/v1/completions")
    assert [(row["input_length"], len(row["hash_ids"])) for row in rows] == [(1024, 2), (2000, 4)]


def test_ids_survive_what_the_router_learns_from_usage(start_router, start_engine, trace):
    engine = start_engine(script=reply_with({"usage": {"prompt_tokens": 50000}}))
    router = start_router(worker_urls(engine), record_trace=trace)
    first, second = record(router, trace, *[chat(prose(1, 60000))] * 2)
    assert first["hash_ids"] == second["hash_ids"]


def test_salts_and_processes_share_no_ids(start_router, engine, tmp_path):
    """The hash policies use one well-known seed in every process."""
    text, ids = prose(1, 5000), []
    for path in (tmp_path / "one", tmp_path / "two"):
        router = start_router(worker_urls(engine), record_trace=path, policy="consistent_hash")
        for row in record(router, path, chat(text), chat(text, cache_salt="other")):
            ids += row["hash_ids"]
    assert len(set(ids)) == len(ids) == 12


def test_output_length_is_the_usage_or_else_the_events(start_router, start_engine, trace):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), record_trace=trace)
    usage = event({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 77}})
    words = [token("data: a"), b": comment\n\n", token("b").replace(b"\n", b"\r\n"), token("c")]

    for count, ending in enumerate(([DONE], [usage, DONE], None), start=1):
        client = router.begin(CHAT, chat("hi", stream=True))
        exchange = engine.next_exchange()
        exchange.start_stream()
        if ending:
            exchange.finish(*words, *ending)
        else:
            exchange.send(token("a") + token("b"))
            reply = client.read_head()
            assert [reply.next_event(), reply.next_event()] == [token("a"), token("b")]
            client.close()
        rows = read(trace, count)
    assert [row["output_length"] for row in rows] == [3, 77, 2]
    assert [row["outcome"] for row in rows] == ["served", "served", "abandoned"]


def test_invalid_requests_are_left_out(start_router, start_engine, trace):
    engine = start_engine(script=lambda e: e.reply({}, 400 if b"bad" in e.body else 200))
    router = start_router(worker_urls(engine), record_trace=trace)
    assert router.post(CHAT, chat("bad")).status == 400
    assert router.post(CHAT, b"{").status == 400
    router.served_by("/tokenize", {"model": MODEL, "prompt": "hello"})
    router.served_by(CHAT, chat())
    assert [row["input_length"] for row in record(router, trace, chat("x" * 384))] == [100]


def test_recording_stops_at_the_bound_on_a_whole_line(start_router, engine, trace):
    router = start_router(worker_urls(engine), record_trace=trace, record_trace_size=600)
    for number in range(6):
        router.served_by(CHAT, chat(f"hello {number}"))
    router.wait_for_metric(LOST, 3)
    router.wait_for_output("has reached --record-trace-size")
    assert router.terminate() == 0
    assert len(read(trace, 3)) == 3
    assert trace.stat().st_size <= 600


def test_a_stalled_file_holds_up_neither_requests_nor_the_exit(start_router, engine, trace):
    os.mkfifo(trace)
    with open(os.open(trace, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
        router = start_router(worker_urls(engine), record_trace=trace)
        for number in range(10):
            router.served_by(CHAT, chat(prose(number, 100 * BLOCK_BYTES)))
        assert router.terminate() == 0
        assert 0 < reader.read().count(b"\n") < 10


def test_a_file_that_fails_is_reported_and_requests_go_on(start_router, engine):
    router = start_router(worker_urls(engine), record_trace="/dev/full")
    router.served_by(CHAT, chat("hello"))
    router.wait_for_metric(LOST, 1)
    router.wait_for_output("--record-trace lost 1 lines")
    router.served_by(CHAT, chat("hello again"))


def test_an_earlier_trace_and_one_in_use_are_kept(start_router, engine, trace):
    trace.write_text("yesterday\n")
    routers = [start_router(worker_urls(engine), record_trace=trace) for _ in range(2)]
    for number, router in enumerate(routers, start=1):
        assert f"{trace}.{number}" in router.output
        assert len(record(router, trace.with_suffix(f".jsonl.{number}"), chat("hello"))) == 1
    assert trace.read_text() == "yesterday\n"


def test_a_path_that_cannot_be_written_is_refused(engine, tmp_path):
    path = tmp_path / "missing" / "trace"
    result = run_kvroute(*worker_urls(engine), "--port", 0, "--record-trace", path)
    assert result.returncode != 0
    assert f"cannot write to {path}: No such file" in result.stderr


def test_the_simulator_replays_it(start_router, start_engine, trace):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), record_trace=trace)

    # The first to arrive is the last to end, so the lines are not in order of time.
    router.begin(CHAT, chat(prose("slow", 3000)))
    slow = engine.next_exchange()
    for body in turns("a", 4):
        client = router.begin(CHAT, body)
        engine.next_exchange().reply({})
        assert client.read_head().status == 200
    slow.reply({})

    # These turns can come within one millisecond, and an open loop would then run them at once.
    rows = read(trace, 5)
    reused = sum(row["input_length"] // 512 * 512 for row in rows[:3])
    result = simulate(trace)
    assert result["requests"] == 5
    assert result["endless_hit_rate"] == pytest.approx(
        reused / sum(row["input_length"] for row in rows), abs=0.001
    )


def test_refused_failed_and_abandoned_requests_are_demand(start_router, start_engine, trace):
    engine = start_engine(script=hold)
    limits = {"max_concurrent_requests": 1, "queue_size": 0, "disable_retries": True}
    router = start_router(worker_urls(engine), record_trace=trace, **limits)
    impatient = router.begin(CHAT, chat("first"))
    engine.next_exchange()
    assert router.post(CHAT, chat("second")).status == 429
    impatient.close()
    read(trace, 2)
    usage = {"prompt_tokens": 1, "completion_tokens": 9}
    for body, status in ({"usage": usage}, 200), ({}, 500):
        engine.script = reply_with(body, status)
        assert router.post(CHAT, chat("third")).status == status

    rows = [(row["outcome"], row["output_length"]) for row in read(trace, 4)]
    assert rows == [("refused", 0), ("abandoned", 0), ("served", 9), ("failed", 0)]

    # Each borrows the length of the one reply, which takes nine steps.
    result = simulate(trace, "--step-time", 100, "--max-running", 1)
    assert result["ttft_max_s"] == pytest.approx(3 * 900 + 100, abs=50)


@pytest.mark.parametrize("shows_names", [False, True])
def test_models_are_told_apart_and_named_only_if_asked(
    start_router, start_engine, trace, shows_names
):
    engine = start_engine(models=["alpha", 'be"ta'])
    names = ["--record-trace-names"] if shows_names else []
    router = start_router([*worker_urls(engine), *names], record_trace=trace)
    bodies = [chat("hello", model=model) for model in ("alpha", 'be"ta', "alpha")]
    first, second, third = (row["model"] for row in record(router, trace, *bodies))
    assert first == third != second
    assert ((first, second) == ("alpha", 'be"ta')) == ("alpha" in trace.read_text()) == shows_names

    assert simulate(trace, "--trace-model", first)["requests"] == 2
    assert f"--trace-model with {first} or " in run_kvroute("plan", "--trace", trace).stderr


@pytest.mark.parametrize("shows_names", [False, True])
def test_so_are_tenants(start_router, engine, trace, tmp_path, shows_names):
    path = tmp_path / "tenants.json"
    names = ["search", "support", "search"]
    path.write_text(json.dumps({"tenants": [{"name": n, "keys": [n + "!"]} for n in names[:2]]}))
    flags = [*worker_urls(engine), *["--record-trace-names"] * shows_names]
    router = start_router(flags, record_trace=trace, tenants_file=path)
    for name in names:
        router.served_by(CHAT, chat("hello"), {"Authorization": f"Bearer {name}!"})
    tenants = [row["tenant"] for row in read(trace, 3)]
    assert tenants[0] == tenants[2] != tenants[1]
    assert (tenants == names) == ("search" in trace.read_text()) == shows_names


def test_no_engines_are_planned_for_idle_time_or_beyond_a_quota(serve_tenants, trace, tmp_path):
    contents = listing(ann={"requests_per_minute": 1}, bob={}, night={"class": "background"})
    batch_flags = {"enable_batch_api": True, "file_storage_path": tmp_path / "files"}
    router = serve_tenants(contents, record_trace=trace, **batch_flags)
    assert [ask(router, name).status for name in ("ann", "ann", "night")] == [200, 429, 200]
    batches = Batches(router, "sk-bob")
    batches.wait_for_end(batches.start(lines(1)))

    rows = [(row["outcome"], row.get("background")) for row in read(trace, 4)]
    assert rows == [("served", None), ("over_quota", None), ("served", True), ("served", True)]
    assert simulate(trace)["requests"] == 1
    assert "are left out: 3" in run_kvroute("plan", "--trace", trace, "--policy=random").stderr


@pytest.mark.parametrize("policy_name", ["least_delay", "consistent_hash"])
def test_the_traces_of_replicas_replay_together(start_replica, engine, tmp_path, policy_name):
    (folder := tmp_path / "traces").mkdir()
    paths = [folder / "today.jsonl", folder / "today.jsonl.1"]
    replicas = [start_replica([engine], record_trace=paths[0], policy=policy_name) for _ in paths]
    began_ms = time.time() * 1000
    for number, body in enumerate(turns("a", 4)):
        replicas[number % 2].served_by(CHAT, body)

    (first, third), (second, fourth) = (read(path, 2) for path in paths)
    rows = [first, second, third, fourth]
    assert all(began_ms - 2 <= row["timestamp"] <= time.time() * 1000 + 2 for row in rows)
    assert len({(row["session_id"], row["model"]) for row in rows}) == 1
    assert shared_blocks(third, fourth) == third["input_length"] // 512
    assert simulate(folder, "--sessions", 1, "--duration", 10)["hit_rate"] > 0.5


def test_a_closed_loop_finds_the_conversations_and_their_pauses(trace):
    """Two clients open with the same words, and one of them has a turn refused."""

    def line(timestamp, ids, output_length=1, outcome="served"):
        times = {"timestamp": timestamp, "duration_ms": 1000, "outcome": outcome, "session_id": "s"}
        lengths = {"input_length": 512 * len(ids), "output_length": output_length}
        return json.dumps({**times, **lengths, "hash_ids": ids}) + "\n"

    trace.write_text(
        line(0, [1, 2])
        + line(500, [1, 3])
        + line(2000, [1, 3, 5], 0, "refused")
        + line(8500, [1, 3, 5])
        + line(21000, [1, 2, 4])
    )
    result = simulate(trace, "--sessions", 2, "--duration", 21, "--engine-speeds", 1000)
    assert (result["conversation_p50_s"], result["conversation_max_s"]) == pytest.approx(
        (7, 20), abs=0.01
    )
