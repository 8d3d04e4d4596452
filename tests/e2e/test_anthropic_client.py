"""Anthropic's official client works through the router as it does against an engine."""

import anthropic
import pytest

from harness import MODEL, event, message, reply_with, static_backends

HELLO = {"model": MODEL, "messages": [message("user", "hello")]}
REPLY = {
    **{"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL},
    **{"content": [], "usage": {"input_tokens": 5, "output_tokens": 1}},
}


def events(*payloads):
    return b"".join(event(payload, payload["type"]) for payload in payloads)


OPENING = events(
    {"type": "message_start", "message": REPLY},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
)
CLOSING = events(
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
    {"type": "message_stop"},
)


@pytest.fixture
def client(engine, start_router):
    router = start_router(static_backends(engine), client_api_keys="client-key", api_key="engines")
    with anthropic.Anthropic(
        base_url=router.url,
        api_key="client-key",
        max_retries=0,
        timeout=15,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    ) as client:
        yield client


def test_a_message(engine, client):
    engine.script = reply_with(REPLY | {"content": [{"type": "text", "text": "Hi"}]})
    assert client.messages.create(**HELLO, max_tokens=9).content[0].text == "Hi"
    seen = engine.next_exchange()
    assert seen.json() == HELLO | {"max_tokens": 9}
    assert seen.headers.get("anthropic-version")
    assert (seen.headers.get("authorization"), seen.headers.values("x-api-key")) == (
        "Bearer engines",
        [],
    )


def test_a_streamed_message(engine, client):
    engine.script = reply_with(OPENING + CLOSING, content_type="text/event-stream")
    with client.messages.stream(**HELLO, max_tokens=9) as stream:
        final = stream.get_final_message()
    assert (final.content[0].text, final.stop_reason) == ("Hi", "end_turn")


def test_a_broken_stream_raises(engine, client):
    def script(exchange):
        exchange.start_stream()
        exchange.send(OPENING)
        exchange.drop()

    engine.script = script
    with client.messages.stream(**HELLO, max_tokens=9) as stream:
        assert next(stream.text_stream) == "Hi"
        with pytest.raises(anthropic.APIStatusError, match="did not finish"):
            next(stream.text_stream)


def test_counting_tokens(engine, client):
    engine.script = reply_with({"input_tokens": 5})
    assert client.messages.count_tokens(**HELLO).input_tokens == 5
    assert engine.next_exchange().path == "/v1/messages/count_tokens"


def test_models(client):
    assert [model.id for model in client.models.list()] == [MODEL]
    assert client.models.retrieve(MODEL).id == MODEL


def test_the_routers_errors_become_the_clients_exceptions(client):
    with pytest.raises(anthropic.NotFoundError, match="mystery"):
        client.messages.create(**HELLO | {"model": "mystery"}, max_tokens=9)
    with pytest.raises(anthropic.AuthenticationError):
        client.with_options(api_key="wrong").messages.create(**HELLO, max_tokens=9)
