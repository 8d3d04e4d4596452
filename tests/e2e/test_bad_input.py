"""Bad input gets a JSON error that names the cause, reaches no engine and harms nothing."""

import pytest

from harness import (
    CHAT,
    MODEL,
    Part,
    assert_error,
    chat,
    encode,
    hold,
    multipart,
    request_bytes,
    wait_until,
    worker_urls,
)
from harness.wire import LAST_CHUNK, chunk

VALID = encode(chat("hello"))


def nested(depth):
    """A chat whose deepest value, in a tool, lies inside `depth` containers."""
    return VALID[:-1] + b', "tools": ' + b"[" * (depth - 1) + b"1" + b"]" * (depth - 1) + b"}"


def of_size(size):
    return encode(chat("x" * (size - len(encode(chat(""))))))


def assert_unharmed(router, engine):
    assert engine.exchanges == []
    assert router.wait_until_idle().decisions() == {}
    assert router.served_by(CHAT, VALID) == engine.url


BAD_BODIES = {
    "cut short": (b'{"model":', "JSON"),
    "unclosed string": (b'{"model": "tiny', "JSON"),
    "unclosed array": (VALID[:-1] + b', "stop": [[]}', "JSON"),
    "unclosed object": (VALID[:-1], "JSON"),
    "only white space": (b" \n", "JSON"),
    "array": (b"[]", "object"),
    "string": (b'"hello"', "object"),
    "invalid UTF-8": (VALID.replace(b"hello", b"\xff\xfe"), "UTF-8"),
    "overlong UTF-8 in a field that is not read": (VALID[:-1] + b', "x": "\xc0\xaf"}', "UTF-8"),
    "trailing text": (VALID + b" x", "JSON"),
    "two objects": (VALID + VALID, "JSON"),
    "endless brackets": (b"[" * 100_000, "JSON|object"),
    "one level too deep": (nested(129), "deep|depth|nest"),
    "far too deep": (nested(100_000), "deep|depth|nest"),
    "large and cut short": (of_size(2 << 20)[:-1], "JSON"),
}


@pytest.mark.parametrize("name", BAD_BODIES)
@pytest.mark.parametrize("policy", ["least_delay", "roundrobin", "priority"])
def test_a_malformed_body_gets_400(engine, start_router, policy, name):
    body, cause = BAD_BODIES[name]
    router = start_router(worker_urls(engine), policy=policy)
    client = router.connect()
    assert_error(client.post(CHAT, body), 400, cause)
    assert_unharmed(router, engine)
    assert client.post(CHAT, VALID).status == 200


def test_nesting_at_the_limit_passes(engine, router):
    assert router.served_by(CHAT, nested(128)) == engine.url


@pytest.mark.parametrize("request_id", ["mine-1", 'quote " and \\ slash'])
def test_an_error_carries_the_clients_request_id(router, request_id):
    response = router.post(CHAT, b"[]", {"X-Request-Id": request_id})
    assert_error(response, 400)
    assert response.json()["error"]["request_id"] == request_id


def test_an_error_is_valid_json_whatever_bytes_it_quotes(router):
    response = router.get('/"\\%ff', {"X-Request-Id": "caf\xe9"})
    assert response.json()["error"]["code"] == response.status


@pytest.mark.parametrize(
    "raw_request",
    [
        b"NONSENSE\r\n\r\n",
        b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nNo colon\r\n\r\n",
        b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nX-A: 1\r\n folded\r\n\r\n",
        b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nX-A: 1\rX-B: 2\r\n\r\n",
        b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: two\r\n\r\n{}",
        request_bytes("POST", CHAT, b"{}", [("Content-Length", 2), ("Content-Length", 3)]),
        request_bytes("POST", CHAT, b"", {"Content-Length": 2, "Transfer-Encoding": "chunked"}),
        request_bytes("POST", CHAT, b"zz\r\n", {"Transfer-Encoding": "chunked"}),
    ],
    ids=[
        "request line",
        "no colon",
        "folded header",
        "bare carriage return",
        "length in words",
        "two lengths",
        "length and chunks",
        "chunk size",
    ],
)
def test_malformed_http_gets_400_and_a_close(engine, router, raw_request):
    client = router.connect()
    client.send(raw_request)
    assert_error(client.read_response(), 400)
    assert client.closed_by_peer()
    client.close()
    assert_unharmed(router, engine)


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        (CHAT, {"X-Big": "x" * (64 << 10)}),
        (CHAT, {f"X-{n}": "x" * 1000 for n in range(70)}),
        (CHAT + "?" + "x" * (64 << 10), {}),
    ],
    ids=["one header", "many headers", "target"],
)
def test_a_head_over_64_kibibytes_gets_431(engine, router, target, headers):
    assert_error(router.post(target, VALID, headers), 431, "head")
    assert_unharmed(router, engine)


def test_a_head_just_under_the_limit_passes(engine, router):
    router.served_by(CHAT, VALID, {"X-Big": "x" * (63 << 10)})
    assert len(engine.next_exchange().headers.get("x-big")) == 63 << 10


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_one_byte_over_the_limit_gets_413(engine, start_router, chunked):
    def post(body):
        if chunked:
            body = chunk(body[:1000]) + chunk(body[1000:]) + LAST_CHUNK
        return router.post(CHAT, body, {"Transfer-Encoding": "chunked"} if chunked else {})

    router = start_router(worker_urls(engine), max_payload_size="64K")
    assert_error(post(of_size((64 << 10) + 1)), 413, "max-payload-size|65536")
    assert_unharmed(router, engine)
    assert post(of_size(64 << 10)).status == 200


def test_a_client_that_sends_all_before_reading_still_gets_its_413(engine, start_router):
    router = start_router(worker_urls(engine), max_payload_size="64K")
    assert_error(router.post(CHAT, of_size(8 << 20)), 413)
    assert_unharmed(router, engine)


def test_a_declared_excess_is_refused_before_the_body_is_asked_for(engine, router):
    headers = {"Content-Length": (512 << 20) + 1, "Expect": "100-continue"}
    assert_error(router.post(CHAT, b"", headers), 413)
    assert_unharmed(router, engine)


def test_buffered_bytes_are_bounded_in_total(engine, start_router):
    budget, size = 4 << 20, 256 << 10
    router = start_router(worker_urls(engine), max_buffered_bytes=budget, max_payload_size=size)
    request = request_bytes("POST", CHAT, of_size(size))
    uploads = [router.connect() for _ in range(2 * budget // size)]
    for client in uploads:
        client.send(request[:-1])
    wait_until(lambda: router.metrics().value("kvroute_buffered_bytes") > budget / 2, "uploads")

    refused = 0
    for client in reversed(uploads):
        assert router.metrics().value("kvroute_buffered_bytes") <= budget
        client.send(request[-1:])
        response = client.read_response()
        client.close()
        if response.status != 200:
            assert_error(response, 503, "buffer")
            refused += 1
    assert len(uploads) - refused == len(engine.exchanges)
    assert refused > 0
    router.wait_until_idle()
    assert router.served_by(CHAT, of_size(size)) == engine.url


def test_an_abandoned_upload_reaches_no_engine_and_is_freed(engine, router):
    client = router.connect()
    client.send(request_bytes("POST", CHAT, of_size(1 << 20))[:-1])
    wait_until(lambda: router.metrics().value("kvroute_buffered_bytes") >= 1 << 19, "the upload")
    client.close()
    assert_unharmed(router, engine)


def test_clients_that_leave_as_their_large_bodies_are_read_leave_nothing_behind(engine, router):
    engine.script = hold
    for _ in range(10):
        router.begin(CHAT, of_size(2 << 20)).close()
    router.wait_until_idle()


@pytest.mark.parametrize("damage", ["no boundary", "wrong boundary", "cut short"])
def test_a_malformed_form_gets_400(engine, router, damage):
    body, headers = multipart(Part("file", b"sound", "a.wav"), Part("model", MODEL))
    if damage == "no boundary":
        headers["Content-Type"] = "multipart/form-data"
    elif damage == "wrong boundary":
        headers["Content-Type"] = "multipart/form-data; boundary=another"
    else:
        body = body[: body.index(b"sound") + 2]
    assert_error(router.post("/v1/audio/transcriptions", body, headers), 400, "multipart|form")
    assert_unharmed(router, engine)
