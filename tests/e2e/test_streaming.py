"""Streams are relayed live, at the client's pace, and end honestly."""

import json
import time

import pytest

from harness import (
    CHAT,
    DONE,
    answer,
    chat,
    event,
    hold,
    open_stream,
    token,
    wait_until,
    worker_urls,
)

STREAMED = chat("hello", stream=True)


@pytest.fixture
def engine(start_engine):
    return start_engine(script=hold)


def test_each_event_is_seen_before_the_next_is_sent(engine, start_router, policy):
    router = start_router(worker_urls(engine), policy=policy)
    content_type = "text/event-stream; charset=utf-8"
    exchange, response, _ = open_stream(router, engine, content_type=content_type)
    assert response.headers.get("content-type") == content_type
    for sent in [
        token("one"),
        b": a comment\n\n",
        event({"type": "ping"}, name="ping"),
        b"data: first line\r\ndata: second line\r\n\r\n",
        DONE,
    ]:
        exchange.send(sent)
        assert response.next_event() == sent
    exchange.finish()
    assert response.body == b""


@pytest.mark.parametrize("ending", [b"\n\n", b"\r\n\r\n"])
def test_an_event_may_be_split_anywhere(engine, router, ending):
    exchange, response, _ = open_stream(router, engine)
    whole = 'data: {"text": "é"}'.encode() + ending
    for split in range(1, len(whole)):
        exchange.send(whole + whole[:split])
        assert response.next_event() == whole
        exchange.send(whole[split:])
        assert response.next_event() == whole


def test_a_last_event_with_no_blank_line_is_delivered(engine, router):
    exchange, response, _ = open_stream(router, engine)
    exchange.finish(token("one"), b"data: [DONE]\n")
    assert response.body == token("one") + b"data: [DONE]\n"


def test_other_chunked_replies_are_relayed_as_they_come(engine, router):
    client = router.begin("/v1/audio/speech", {"input": "hello"})
    exchange = engine.next_exchange()
    exchange.start_stream(content_type="audio/pcm")
    exchange.send(b"sound")
    assert next(client.read_head().pieces) == b"sound"


@pytest.mark.parametrize("unfinished", [b"", b'data: {"choices": [{"del'])
def test_a_broken_stream_ends_with_an_error_event(engine, router, unfinished):
    exchange, response, _ = open_stream(router, engine)
    sent = [token(word) for word in ("one", "two", "three")]
    exchange.send(b"".join(sent) + unfinished)
    exchange.drop()
    assert [response.next_event() for _ in sent] == sent
    error = json.loads(response.next_event().removeprefix(b"data: "))["error"]
    assert (error["code"], error["request_id"]) == (502, response.headers.get("x-request-id"))
    assert response.body == b""
    assert len(engine.exchanges) == 1
    router.wait_for_metric("vllm:request_errors_total", 1, server=engine.url)
    router.wait_until_idle()


@pytest.mark.parametrize("framing", ["Content-Length: 9", "Transfer-Encoding: chunked"])
def test_a_broken_plain_reply_never_looks_whole(engine, router, framing):
    client = router.begin(CHAT, chat("hello"))
    exchange = engine.next_exchange()
    exchange.write(f"HTTP/1.1 200 OK\r\n{framing}\r\n\r\n1\r\n{{\r\n".encode())
    response = client.read_head()
    exchange.drop()
    with pytest.raises(ConnectionError):
        _ = response.body


@pytest.mark.parametrize("moment", ["before the head", "before the first event", "mid-stream"])
@pytest.mark.parametrize("policy", ["least_delay", "roundrobin", "priority"])
def test_a_client_that_leaves_closes_the_engines_connection(engine, start_router, policy, moment):
    router = start_router(worker_urls(engine), policy=policy)
    for _ in range(10):
        client = router.begin(CHAT, STREAMED)
        exchange = engine.next_exchange()
        if moment != "before the head":
            exchange.start_stream()
        if moment == "mid-stream":
            exchange.send(token("one"))
            client.read_head().next_event()
        client.close()
        exchange.wait_until_abandoned()

    metrics = router.wait_until_idle()
    assert metrics.total("vllm:request_errors_total") == 0
    assert metrics.value("vllm_router_worker_health", worker=engine.url) == 1
    engine.script = answer
    assert router.served_by(CHAT, STREAMED) == engine.url


class Flood:
    """A script that streams `piece` until it has sent far more than the sockets between hold."""

    TOTAL_BYTES = 96 << 20

    def __init__(self, piece):
        self.piece = piece
        self.sent = 0

    def __call__(self, exchange):
        exchange.start_stream()
        while self.sent < self.TOTAL_BYTES:
            exchange.send(self.piece)
            self.sent += len(self.piece)
        exchange.finish()

    def wait_until_paused(self):
        def standing_still():
            before = self.sent
            time.sleep(0.1)  # Standing still can only be seen over some time.
            return 0 < before == self.sent

        wait_until(standing_still, "the engine to stop sending")
        assert self.sent < self.TOTAL_BYTES / 2


@pytest.mark.parametrize(
    "piece", [token("x" * 900) * 64, b"x" * 65536], ids=["many events", "one endless event"]
)
def test_a_slow_client_pauses_its_engine_and_loses_nothing(engine, router, piece):
    engine.script = flood = Flood(piece)
    response = router.begin(CHAT, STREAMED).read_head()
    flood.wait_until_paused()
    assert router.get("/health").status == 200
    intact = response.body == piece * (flood.sent // len(piece))  # Too long for pytest to diff.
    assert intact


def test_a_slow_client_that_leaves_frees_its_paused_engine(engine, router):
    engine.script = flood = Flood(token("x" * 900) * 64)
    client = router.begin(CHAT, STREAMED)
    flood.wait_until_paused()
    client.close()
    engine.next_exchange().wait_until_abandoned()
    router.wait_until_idle()
