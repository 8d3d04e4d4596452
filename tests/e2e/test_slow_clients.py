"""Clients that hold on to the router: slow senders and stopped readers."""

import time
from itertools import islice

import pytest

from harness import (
    CHAT,
    assert_error,
    chat,
    encode,
    prose,
    request_bytes,
    token,
    worker_urls,
)
from harness.wire import chunk

BODY = encode(chat(prose("slow", 20_000)))
TIMEOUT_SECS = 0.4


@pytest.fixture
def router(start_router, engine):
    return start_router(worker_urls(engine), client_timeout=TIMEOUT_SECS)


def drip(client, data, frame=bytes):
    """Sends a byte at a time, each well within the timeout, until the router answers."""
    for byte in islice(data, 150):
        client.send(frame(bytes([byte])))
        if client.has_input(within_secs=TIMEOUT_SECS / 10):
            return client.read_response()
    raise AssertionError("the router put up with it")


def test_a_silent_connection_is_closed(router):
    assert router.connect().closed_by_peer()


def test_a_dripped_head_is_refused(router):
    head = request_bytes("GET", "/health", headers={"X-Padding": "x" * 200})
    assert_error(drip(router.connect(), head), 408, "client-timeout")


def test_a_dripped_body_is_refused_however_fast_it_began(engine, router):
    client = router.begin(CHAT, BODY[:19_000], {"Content-Length": len(BODY)})
    assert_error(drip(client, BODY[19_000:]), 408, "client-timeout")
    assert not engine.exchanges
    router.wait_until_idle()


def test_chunk_framing_does_not_count_as_pace(router):
    def padded(data):
        return chunk(data).replace(b"\r\n", b";padding=" + b"x" * 500 + b"\r\n", 1)

    client = router.begin(CHAT, b"", {"Transfer-Encoding": "chunked"})
    assert_error(drip(client, BODY, padded), 408, "client-timeout")


def test_a_steady_body_may_outlast_the_timeout(engine, router):
    client = router.begin(CHAT, b"", {"Content-Length": len(BODY)})
    for start in range(0, len(BODY), 1000):
        time.sleep(TIMEOUT_SECS / 10)  # The spacing is the scenario.
        client.send(BODY[start : start + 1000])
    assert client.read_response().status == 200
    assert engine.next_exchange().body == BODY


def test_a_client_that_stops_reading_frees_its_engine(engine, router):
    def flood(exchange):
        exchange.start_stream()
        for _ in range(2000):
            exchange.send(token("x" * 50_000))

    engine.script = flood
    router.begin(CHAT, chat("hello", stream=True))
    engine.next_exchange().wait_until_abandoned()
    router.wait_until_idle()
