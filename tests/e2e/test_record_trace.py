"""--record-trace: the traffic as a Mooncake-format trace, with no text in it."""

import fcntl
import json
import math
import os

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

LOST = "kvroute_unrecorded_requests_total"
BLOCK_BYTES = 2048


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
        assert list(row) == ["timestamp", "input_length", "output_length", "hash_ids"]
        assert len(set(row["hash_ids"])) == math.ceil(row["input_length"] / 512)
        assert all(0 <= block < 2**53 for block in row["hash_ids"])
    assert [row["timestamp"] for row in rows] == sorted(row["timestamp"] for row in rows)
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


def test_only_answered_prompts_are_recorded(start_router, start_engine, trace):
    engine = start_engine(script=lambda e: e.reply({}, 400 if b"bad" in e.body else 200))
    router = start_router(worker_urls(engine), record_trace=trace)
    assert router.post(CHAT, chat("bad")).status == 400
    assert router.post(CHAT, b"{").status == 400
    router.served_by("/tokenize", {"model": MODEL, "prompt": "hello"})
    router.served_by(CHAT, chat())
    assert [row["input_length"] for row in record(router, trace, chat("x" * 384))] == [100]


def test_recording_stops_at_the_bound_on_a_whole_line(start_router, engine, trace):
    router = start_router(worker_urls(engine), record_trace=trace, record_trace_size=300)
    for number in range(6):
        router.served_by(CHAT, chat(f"hello {number}"))
    router.wait_for_metric(LOST, 3)
    router.wait_for_output("has reached --record-trace-size")
    assert router.terminate() == 0
    assert len(read(trace, 3)) == 3
    assert trace.stat().st_size <= 300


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

    rows = read(trace, 5)
    reused = sum(row["input_length"] // 512 * 512 for row in rows[:3])
    result = run_kvroute("simulate", "--trace", trace, "--engines", 1, "--speed", 0.001, "--json")
    assert result.returncode == 0, result.stderr
    hit_rate = json.loads(result.stdout.splitlines()[0])["hit_rate"]
    assert hit_rate == pytest.approx(reused / sum(row["input_length"] for row in rows), abs=0.01)
