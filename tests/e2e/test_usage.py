"""Token counts are read from replies as they pass."""

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    SANITIZED,
    chat,
    encode,
    event,
    hold,
    reply_with,
    token,
    worker_urls,
)

COUNTERS = ["vllm:input_tokens_total", "vllm:output_tokens_total", "kvroute_cached_tokens_total"]

# Every shape says the same: 100 tokens in, 7 out, and 64 of the 100 cached.
COUNTS = [100, 7, 64]
CHAT_USAGE = {
    "prompt_tokens": 100,
    "total_tokens": 107,
    "completion_tokens": 7,
    "prompt_tokens_details": {"cached_tokens": 64},
}
RESPONSES_USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 64},
    "output_tokens": 7,
}
MESSAGES_USAGE = {"input_tokens": 36, "cache_read_input_tokens": 64, "output_tokens": 7}
DECOY = '"usage": {"prompt_tokens": 5, "completion_tokens": 5}'

PLAIN = {
    "chat": (CHAT, {"choices": [{"text": DECOY}], "usage": CHAT_USAGE, "extra": DECOY}),
    "usage first": (CHAT, {"usage": CHAT_USAGE, "choices": [{"text": "x" * 200_000}]}),
    "responses": ("/v1/responses", {"output": [], "usage": RESPONSES_USAGE}),
    "messages": ("/v1/messages", {"content": [], "usage": MESSAGES_USAGE}),
}

STREAMED = {
    "chat": (CHAT, [token(DECOY), event({"usage": None}), event({"usage": CHAT_USAGE}), DONE]),
    "running totals": (
        CHAT,
        [*(event({"usage": CHAT_USAGE | {"completion_tokens": n}}) for n in (1, 4, 7)), DONE],
    ),
    "responses": (
        "/v1/responses",
        [
            event({"response": {"usage": None}}, name="response.created"),
            event({"response": {"usage": RESPONSES_USAGE}}, name="response.completed"),
        ],
    ),
    "messages": (
        "/v1/messages",
        [
            event({"message": {"usage": MESSAGES_USAGE | {"output_tokens": 1}}}, "message_start"),
            event({"usage": {"output_tokens": 7}}, name="message_delta"),
            event({}, name="message_stop"),
        ],
    ),
}


def counted(router, engine):
    metrics = router.wait_until_idle()
    return [metrics.total(name, server=engine.url, model=MODEL) for name in COUNTERS]


@pytest.mark.parametrize("shape", PLAIN)
def test_usage_is_read_from_a_plain_reply(engine, router, shape):
    path, reply = PLAIN[shape]
    engine.script = reply_with(reply)
    assert router.post(path, chat("hello")).json() == reply
    assert counted(router, engine) == COUNTS


@pytest.mark.parametrize("shape", STREAMED)
def test_usage_is_read_from_a_stream(engine, router, shape):
    def script(exchange):
        exchange.start_stream()
        exchange.finish(*events)

    path, events = STREAMED[shape]
    engine.script = script
    assert router.post(path, chat("hello", stream=True)).body == b"".join(events)
    assert counted(router, engine) == COUNTS


def test_usage_is_read_wherever_the_reply_is_split(engine, router):
    engine.script = hold
    reply = encode({"choices": [], "usage": CHAT_USAGE})
    splits = range(1, len(reply))
    for split in splits:
        with router.begin(CHAT, chat("hello")) as client:
            exchange = engine.next_exchange()
            exchange.start_stream(content_type="application/json")
            exchange.send(reply[:split])
            response = client.read_head()
            assert next(response.pieces) == reply[:split]
            exchange.finish(reply[split:])
            assert response.body == reply[split:]
    assert counted(router, engine) == [count * len(splits) for count in COUNTS]


@pytest.mark.parametrize(
    "usage", ["null", "7", '{"prompt_tokens": -3}', '{"prompt_tokens": "many"}', '{"prompt_tok']
)
def test_nonsense_in_usage_is_relayed_and_not_counted(engine, router, usage):
    reply = f'{{"usage": {usage}}}'.encode()
    engine.script = reply_with(reply)
    assert router.post(CHAT, chat("hello")).body == reply
    assert counted(router, engine) == [0, 0, 0]


def test_a_huge_reply_is_read_without_being_kept(engine, router):
    reply = encode({"data": "x" * (48 << 20), "usage": CHAT_USAGE})
    engine.script = reply_with(reply)
    before = router.resident_bytes(peak=True)
    assert len(router.post(CHAT, chat("hello")).body) == len(reply)
    assert counted(router, engine) == COUNTS
    assert SANITIZED or router.resident_bytes(peak=True) - before < 8 << 20


def test_an_omitted_zero_counts_though_the_client_hangs_up_at_the_closing_event(
    start_engine, start_router
):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), policy="roundrobin")
    for details in ({"prompt_tokens_details": {"cached_tokens": 10}}, {}):
        client = router.begin(CHAT, chat("hello", stream=True))
        exchange = engine.next_exchange()
        exchange.start_stream()
        exchange.send(event({"usage": {"prompt_tokens": 10, **details}}) + DONE)
        reply = client.read_head()
        reply.next_event()
        assert reply.next_event() == DONE
        client.close()
        metrics = router.wait_until_idle()

    assert metrics.value("kvroute_prompt_tokens_total", cause="cached") == 10
    assert metrics.value("kvroute_prompt_tokens_total", cause="unexplained") == 10


@pytest.mark.parametrize(("ending", "successes"), [(DONE, 1), (token("more"), 0)])
def test_a_client_that_hangs_up_at_the_closing_event_was_served(
    start_engine, start_router, ending, successes
):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine))
    client = router.begin(CHAT, chat("hello", stream=True))
    exchange = engine.next_exchange()
    exchange.start_stream()
    exchange.send(event({"usage": {"prompt_tokens": 7, "completion_tokens": 2}}) + ending)
    reply = client.read_head()
    reply.next_event()
    assert reply.next_event() == ending
    client.close()

    metrics = router.wait_until_idle()
    assert metrics.total("vllm:input_tokens_total") == 7
    assert metrics.total("vllm_router_requests_total") == successes
