"""A router that runs short of descriptors, memory or file space goes on serving."""

import json
import resource
import subprocess

import pytest

from harness import (
    CHAT,
    NO_MORE_PROBES,
    SANITIZED,
    answer,
    assert_error,
    chat,
    encode,
    hold,
    request_bytes,
    run_kvroute,
    wait_until,
    worker_urls,
)
from harness.router import BINARY

MIB = 1 << 20
HELLO = encode(chat("hello"))
BUFFERED = "kvroute_buffered_bytes"

# The monitor then neither opens nor closes a connection while a test counts descriptors.
STEADY_MONITOR = {**NO_MORE_PROBES, "pool_idle_timeout_secs": 600}

needs_own_descriptors = pytest.mark.skipif(
    SANITIZED, reason="the sanitizers need descriptors of their own"
)


def run_limited(limit, size, *arguments):
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(limit, (size, size)),
    )


@needs_own_descriptors
def test_the_longest_idle_connections_give_way(engine, start_router, naming):
    router = start_router(naming(engine), threads=2)
    router.limit_descriptors(spare=200)
    crowd = []
    for _ in range(250):
        crowd.append(router.connect())
        assert crowd[-1].request("GET", "/liveness").status == 200

    assert router.served_by(CHAT, HELLO) == engine.url
    assert crowd[0].closed_by_peer() and crowd[1].closed_by_peer()
    assert crowd[-1].post(CHAT, HELLO).status == 200
    assert "descriptors are running short" in router.output


@needs_own_descriptors
@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /liveness HTTP/1.1\r\n", request_bytes("POST", CHAT, HELLO)[:-1]],
    ids=["nothing", "part of a head", "part of a body"],
)
def test_connections_that_do_not_finish_a_request_give_way(engine, start_router, sent):
    router = start_router(worker_urls(engine), threads=2)
    engine.script = hold
    busy, exchange = router.begin(CHAT, HELLO), engine.next_exchange()
    engine.script = answer

    router.limit_descriptors(spare=40)
    for _ in range(45):
        router.connect().send(sent)
    assert router.served_by(CHAT, HELLO) == engine.url

    answer(exchange)
    assert busy.read_response().status == 200


@needs_own_descriptors
def test_an_idle_connection_gives_way_to_one_to_an_engine(engine, start_router):
    router = start_router(worker_urls(engine), threads=1, **STEADY_MONITOR)
    idle, active = router.connect(), router.connect()
    for client in idle, active:
        assert client.request("GET", "/liveness").status == 200
    router.limit_descriptors(spare=0)
    assert active.post(CHAT, HELLO).status == 200


@needs_own_descriptors
def test_with_every_descriptor_busy_only_new_requests_fail(start_engine, start_router):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), threads=1, **STEADY_MONITOR)
    held = [(router.begin(CHAT, HELLO), engine.next_exchange()) for _ in range(5)]
    engine.script = answer

    router.limit_descriptors(spare=1)
    assert_error(router.post(CHAT, HELLO), 503, "too many open files")
    for client, exchange in held:
        answer(exchange)
        assert client.read_response().status == 200
    assert router.served_by(CHAT, HELLO) == engine.url
    assert router.wait_until_idle().value("vllm_router_worker_health") == 1


def begin_upload(router, declared, sent):
    return router.begin(CHAT, b" " * sent, {"Content-Length": declared})


def test_large_uploads_leave_room_for_small_requests(engine, start_router, naming):
    router = start_router(naming(engine), max_buffered_bytes="32M")
    uploads = [begin_upload(router, 4 * MIB, 3 * MIB) for _ in range(8)]
    wait_until(lambda: any(upload.has_input(0) for upload in uploads), "an upload to be refused")
    assert router.metrics().value(BUFFERED) <= 28 * MIB
    assert router.served_by(CHAT, HELLO) == engine.url


def test_the_parser_leaves_room_for_small_requests(engine, start_router):
    router = start_router(worker_urls(engine), max_buffered_bytes="16M")
    assert_error(router.post(CHAT, chat("x" * 3 * MIB)), 413, "max-buffered-bytes")

    large = chat("x" * 5 * (MIB // 2))
    assert router.served_by(CHAT, large) == engine.url
    upload = begin_upload(router, 2 * MIB, 2 * MIB - 1)
    router.wait_for_metric(BUFFERED, 2 * MIB)
    assert_error(router.post(CHAT, large), 503, "no room to parse")
    upload.close()


def test_a_large_upload_that_has_its_room_is_not_refused_at_its_end(engine, start_router):
    router = start_router(worker_urls(engine), max_buffered_bytes="4M")
    headers = {"Content-Length": 3 * MIB, "Content-Type": "application/octet-stream"}
    large = router.begin("/v1/files", b"x" * (3 * MIB - 1), headers)
    router.wait_for_metric(BUFFERED, 3 * MIB)
    small = begin_upload(router, MIB, MIB - 1)
    router.wait_for_metric(BUFFERED, 4 * MIB)

    large.send(b"x")
    assert large.read_response().status == 200
    small.close()


def test_stalled_uploads_give_way_though_they_drip(engine, start_router):
    router = start_router(worker_urls(engine), max_buffered_bytes="32M")
    uploads = [begin_upload(router, 4 * MIB, 3 * MIB) for _ in range(7)]

    def drip():
        for upload in [upload for upload in uploads if upload.has_input(0)]:
            assert_error(upload.read_response(), 408, "stalled.*max-buffered-bytes")
            uploads.remove(upload)
        for upload in uploads:
            upload.send(b" " * 40)  # Enough for the least pace, which is 1 KiB/s.
        return len(uploads) <= 4

    wait_until(drip, "half of the budget to be free")

    # With its parsing this takes more than half, so the rest must go as well.
    large = encode(chat("x" * 5 * MIB))
    wait_until(lambda: router.post(CHAT, large).status == 200, "room for a large request")


def test_small_stalled_uploads_give_way_and_one_that_is_in_nobodys_way_stays(engine, start_router):
    roomy = start_router(worker_urls(engine))
    patient = roomy.begin(CHAT, HELLO[:-1], {"Content-Length": len(HELLO)})

    router = start_router(worker_urls(engine), max_buffered_bytes="64K")
    for _ in range(8):
        begin_upload(router, 8192, 8000)
    router.wait_for_metric(BUFFERED, 65536)
    wait_until(lambda: router.post(CHAT, HELLO).status == 200, "room for a request")

    patient.send(HELLO[-1:])
    assert patient.read_response().status == 200


def test_a_body_that_could_never_fit_is_not_invited_to_try_again(engine, start_router):
    router = start_router(worker_urls(engine), max_buffered_bytes="8M")
    assert_error(begin_upload(router, 8 * MIB, 0).read_response(), 413, "max-buffered-bytes")


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory is over any cap")
def test_default_sizes_fit_the_memory_limit_and_given_ones_stand():
    flags = ["check", "--token-memory", "100M"]
    settings = run_limited(resource.RLIMIT_DATA, 500 * MIB, *flags).stdout.splitlines()
    assert f"max_buffered_bytes: {200 * MIB}" in settings
    assert f"feed_memory: {100 * MIB}" in settings
    assert f"index_memory: {32 * MIB}" in settings
    assert f"token_memory: {100 * MIB}" in settings


def test_lines_past_a_file_size_limit_are_dropped_whole(engine, start_router, tmp_path):
    path = tmp_path / "access.log"
    before = json.dumps({"padding": "x" * 100_000}) + "\n"
    path.write_text(before)
    router = start_router(worker_urls(engine), access_log=path, access_log_format="json")

    router.limit_file_size(len(before) + 10)
    router.served_by(CHAT, HELLO)
    router.wait_for_output("dropped 1 lines of the access log")
    assert path.read_text() == before

    router.limit_file_size(10 * len(before))
    router.served_by(CHAT, HELLO, {"X-Request-Id": "later"})
    wait_until(lambda: path.read_text().count("\n") == 2, "another line")
    assert json.loads(path.read_text().splitlines()[1])["request_id"] == "later"


def test_a_trace_that_meets_a_file_size_limit_can_be_replayed(engine, start_router, tmp_path):
    path = tmp_path / "trace.jsonl"
    router = start_router(worker_urls(engine), record_trace=path)
    router.limit_file_size(5000)

    def has_lost_lines():
        router.served_by(CHAT, chat("x" * 50_000))
        return router.metrics().total("kvroute_unrecorded_requests_total") > 0

    wait_until(has_lost_lines, "the trace to be full")
    router.stop()
    assert run_kvroute("simulate", "--trace", path, "--policy", "random").returncode == 0


def test_a_report_past_a_file_size_limit_is_an_error(tmp_path):
    flags = ["--workload", "no_reuse", "--requests", 20, "--policy", "random"]
    result = run_limited(resource.RLIMIT_FSIZE, 100, "simulate", *flags, "--report", tmp_path / "r")
    assert result.returncode == 1 and "File too large" in result.stderr
