"""Each stated limit, at its bound and just past it, in a router whose memory is capped."""

from itertools import count

import pytest

from harness import (
    CHAT,
    DONE,
    SANITIZED,
    assert_error,
    chat,
    encode,
    hold,
    open_stream,
    reply_with,
    request_bytes,
    wire,
    worker_urls,
)

from . import KIB, MIB
from .processes import cap_memory, wait_until_drained

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory is over any cap")

CAP = 40 * MIB  # Room to grow.
HEAD_BYTES_MAX = 64 * KIB
HEADERS_MAX = 256
DEPTH_MAX = 128
HELD_EVENT_BYTES_MAX = MIB


@pytest.fixture
def start_capped(start_router, engine):
    """Starts a router, which must be idle and able to serve when the test ends."""
    routers = []
    script = engine.script

    def start(**options):
        routers.append(start_router(worker_urls(engine), threads=1, **options))
        cap_memory(routers[-1], CAP)
        return routers[-1]

    yield start
    engine.script = script
    for router in routers:
        wait_until_drained(router)
        router.served_by(CHAT, chat("Still there?"))


def body_of(size):
    return encode(chat("x" * (size - len(encode(chat(""))))))


def send(router, request):
    with router.connect() as client:
        client.send(request)
        return client.read_response()


def test_a_body_that_the_flags_allow_but_the_cap_does_not(start_capped):
    assert_error(start_capped().post(CHAT, body_of(CAP)), 503, "out of memory")


def test_body_size(start_capped):
    router = start_capped(max_payload_size="4M")
    router.served_by(CHAT, body_of(4 * MIB))
    assert_error(router.post(CHAT, body_of(4 * MIB + 1)), 413, "max-payload-size")


def test_body_size_when_it_is_not_declared(start_capped):
    router = start_capped(max_payload_size="4M")

    def post(size):
        body = wire.chunk(body_of(size)) + wire.LAST_CHUNK
        return router.post(CHAT, body, {"Transfer-Encoding": "chunked"})

    assert post(4 * MIB).status == 200
    assert_error(post(4 * MIB + 1), 413, "max-payload-size")


def test_buffered_bytes(start_capped, engine):
    engine.script = hold
    router = start_capped(max_buffered_bytes="8M")
    body = body_of(MIB)
    held = [(router.begin(CHAT, body), engine.next_exchange()) for _ in range(8)]
    assert router.metrics().value("kvroute_buffered_bytes") == 8 * MIB

    assert_error(router.post(CHAT, b"{"), 503, "max-buffered-bytes")
    for client in [router.begin(CHAT, body) for _ in range(CAP // MIB)]:
        assert_error(client.read_response(), 503, "max-buffered-bytes")
    for client, exchange in held:
        exchange.reply({})
        assert client.read_response().status == 200


def test_head_size(start_capped):
    router = start_capped()

    def with_head_of(size):
        bare = request_bytes("POST", CHAT, chat("Hi"), {"x-padding": ""})
        padding = "x" * (size - bare.index(b"\r\n\r\n") - 4)
        return send(router, request_bytes("POST", CHAT, chat("Hi"), {"x-padding": padding}))

    assert with_head_of(HEAD_BYTES_MAX).status == 200
    assert_error(with_head_of(HEAD_BYTES_MAX + 1), 431, "headers are too large")


def test_header_count(start_capped):
    router = start_capped()

    def with_headers(number):
        # The client adds Host, Content-Type and Content-Length.
        return router.post(CHAT, chat("Hi"), {f"x-{n}": "1" for n in range(number - 3)})

    assert with_headers(HEADERS_MAX).status == 200
    assert_error(with_headers(HEADERS_MAX + 1), 431, "headers are too large")


def test_json_depth(start_capped):
    router = start_capped()

    def with_depth(depth):
        return router.post(CHAT, b'{"tools":%s%s}' % (b"[" * (depth - 1), b"]" * (depth - 1)))

    assert with_depth(DEPTH_MAX).status == 200
    assert_error(with_depth(DEPTH_MAX + 1), 400, "deep|depth")
    assert_error(with_depth(MIB), 400, "deep|depth")


@pytest.mark.parametrize("excess", [0, 1])
def test_held_event(start_capped, engine, excess):
    """The client sees the start of an event that never ends only if it was too long to hold."""
    exchange, response, _ = open_stream(start_capped(), engine)
    unfinished = b"data: ".ljust(HELD_EVENT_BYTES_MAX + excess, b"x")
    exchange.send(unfinished)
    exchange.drop()

    before, found, _ = response.body.rpartition(b'data: {"error"')
    assert found
    assert len(before) == (len(unfinished) + 2 if excess else 0)


def test_an_event_larger_than_the_cap(start_capped, engine):
    def script(exchange):
        exchange.start_stream()
        exchange.send(b"data: ")
        for _ in range(CAP // MIB):
            exchange.send(b"x" * MIB)
        exchange.finish(b"\n\n", DONE)

    engine.script = script
    response = start_capped().begin(CHAT, chat("Hi", stream=True)).read_head()
    assert sum(map(len, response.pieces)) == len(b"data: \n\n" + DONE) + CAP


def test_queue_size(start_capped, engine):
    engine.script = hold
    router = start_capped(max_engine_requests=1, queue_size=100)
    clients = [router.begin(CHAT, chat("Hi")) for _ in range(1 + 100)]
    router.wait_for_metric("kvroute_requests_queued", 100)

    refusal = router.post(CHAT, chat("Hi"))
    assert_error(refusal, 503, "queue-size")
    assert refusal.headers.get("retry-after")
    for _ in clients:
        engine.next_exchange().reply({})
    assert {client.read_response().status for client in clients} == {200}


def test_index_memory(start_capped, engine):
    """Prompts are forgotten to make room, however much the engine is thought to hold."""
    usage = {"prompt_tokens": 4000, "prompt_tokens_details": {"cached_tokens": 0}}
    engine.script = reply_with({"usage": usage})
    router = start_capped(index_memory="1M", engine_cache_tokens=10**9)
    turns = ["Go on"] * 1000  # Each is a block, and each block takes 8 bytes of the index.
    numbers = count(1)

    def predicted():
        return router.metrics().total("kvroute_predicted_cached_tokens_total")

    def remembers(number):
        before = predicted()
        router.served_by(CHAT, chat(str(number), *turns))
        return predicted() > before

    def fill_index(times):
        for _ in range(times * MIB // (8 * len(turns))):
            router.served_by(CHAT, chat(str(next(numbers)), *turns))

    assert [remembers(0), remembers(0)] == [False, True]
    fill_index(times=2)
    full = router.resident_bytes()
    fill_index(times=3)

    assert router.resident_bytes() - full < MIB
    assert 0 < router.metrics().value("kvroute_index_bytes") <= MIB
    assert [remembers(0), remembers(0)] == [False, True]
