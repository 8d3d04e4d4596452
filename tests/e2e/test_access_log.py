"""One line for each request."""

import json
import shlex
import signal

import pytest

from harness import CHAT, MODEL, chat, hold, run_kvroute, wait_until, worker_urls

HOSTILE = 'a" status=200\n\x1b[2J'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "access.log"


def lines(path, count):
    wait_until(lambda: path.exists() and path.read_text().count("\n") >= count, f"{count} lines")
    return path.read_text().splitlines()


def parse(line, shape):
    if shape == "json":
        return {name: str(value) for name, value in json.loads(line).items() if value is not None}
    return dict(pair.split("=", 1) for pair in shlex.split(line))


@pytest.mark.parametrize("shape", ["text", "json"])
def test_every_kind_of_request_gets_one_line(engine, start_router, path, shape):
    router = start_router(worker_urls(engine), access_log=path, access_log_format=shape)
    headers = {"X-Request-Id": "first", "Authorization": "Bearer hunter2"}
    router.post(f"{CHAT}?key=hunter2", chat("my private words", stream=True), headers)
    router.post(CHAT, chat("Hello", model=HOSTILE))
    router.post(CHAT, b"{")
    router.get("/health")
    router.get("/nowhere")
    router.post("/kvroute/explain", chat("Hello"))
    engine.script = hold
    with router.begin(CHAT, chat("Hello")):
        wait_until(lambda: len(engine.exchanges) == 3, "the last request")

    found = [parse(line, shape) for line in lines(path, 7)]
    statuses = [line.get("status") for line in found]
    assert statuses == ["200", "200", "400", "200", "404", "200", None]
    assert found[6]["outcome"] == "client_closed"
    expected = {
        "client": "127.0.0.1",
        "method": "POST",
        "path": CHAT,
        "request_id": "first",
        "model": MODEL,
        "engine": engine.url,
        "algorithm": "least_delay",
        "outcome": "success",
    }
    assert {name: found[0][name] for name in expected} == expected
    assert 0 < float(found[0]["first_token_s"]) <= float(found[0]["duration_s"])
    assert not any(text in path.read_text() for text in ("hunter2", "private", "\x1b"))


def test_so_does_a_route_that_asks_engines_whether_or_not_its_client_stays(
    engine, start_router, path
):
    router = start_router(worker_urls(engine), access_log=path)
    asked = ["/get_model_info", "/flush_cache", "/get_loads"]
    replies = [router.get(asked[0]), router.post(asked[1], b""), router.get(asked[2])]
    expected = [
        (route, str(reply.status), reply.headers.get("x-request-id"))
        for route, reply in zip(asked, replies, strict=True)
    ]

    engine.script = hold
    before = len(engine.exchanges)
    with router.begin("/flush_cache", b"", {"X-Request-Id": "left"}):
        wait_until(lambda: len(engine.exchanges) > before, "the question")

    found = [parse(line, "text") for line in lines(path, 4)]
    assert [(line["path"], line.get("status"), line["request_id"]) for line in found] == [
        *expected,
        ("/flush_cache", None, "left"),
    ]


def test_it_can_go_to_standard_output_in_the_logs_shape(engine, start_router):
    router = start_router(worker_urls(engine), access_log="-", log_format="json")
    router.get("/liveness")
    line = router.wait_for_output(r'(\{.*"/liveness".*\})\n')[1]
    assert json.loads(line)["status"] == 200


def test_a_hangup_starts_a_new_file_once_the_old_is_moved(engine, start_router, path):
    router = start_router(worker_urls(engine), access_log=path)
    router.get("/health")
    lines(path, 1)
    moved = path.rename(path.with_suffix(".1"))
    router.send_signal(signal.SIGHUP)
    wait_until(path.exists, "a new file")
    wait_until(lambda: router.get("/liveness") and "/liveness" in path.read_text(), "a line in it")
    assert "/health" in moved.read_text()


def test_a_file_that_fails_costs_no_request(engine, start_router):
    router = start_router(worker_urls(engine), access_log="/dev/full")
    assert router.post(CHAT, chat("Hello")).status == 200
    router.wait_for_output("dropped 1 lines of the access log")


def test_a_path_that_cannot_be_written_stops_the_start(engine, tmp_path):
    missing = tmp_path / "no" / "log"
    result = run_kvroute(*worker_urls(engine), "--port", 0, "--access-log", missing)
    assert result.returncode == 1
    assert f"--access-log: cannot write {missing}: No such file" in result.stderr
