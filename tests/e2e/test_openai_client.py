"""The official client works through the router as it does against an engine."""

import openai
import pytest

from harness import MODEL, hold, message, reply_with, static_backends, token
from harness.official import openai_client

HELLO = {"model": MODEL, "messages": [message("user", "hello")]}


@pytest.fixture
def router(engine, start_router):
    return start_router(static_backends(engine))


@pytest.fixture
def client(router):
    with openai_client(router) as client:
        yield client


def first_token_then(ending):
    def script(exchange):
        exchange.start_stream()
        exchange.send(token("Hello"))
        ending(exchange)

    return script


def test_chat(engine, client):
    completion = client.chat.completions.create(**HELLO)
    assert completion.choices[0].message.content == "Hello there"
    seen = engine.next_exchange()
    assert seen.json() == HELLO
    assert seen.headers.get("authorization") == "Bearer client-key"
    assert completion._request_id == seen.headers.get("x-request-id")


def test_streamed_chat(client):
    stream = client.chat.completions.create(**HELLO, stream=True)
    assert [chunk.choices[0].delta.content for chunk in stream] == ["Hello", " there"]


def test_models(client):
    assert [model.id for model in client.models.list()] == [MODEL]


def test_embeddings(engine, client):
    engine.script = reply_with({"data": [{"index": 0, "embedding": [0.5, -1.0]}]})
    assert client.embeddings.create(model=MODEL, input="hello").data[0].embedding == [0.5, -1.0]


def test_transcription(engine, client):
    engine.script = reply_with({"text": "hello"})
    sound = bytes(range(256))
    assert client.audio.transcriptions.create(model=MODEL, file=("a.wav", sound)).text == "hello"
    assert sound in engine.next_exchange().body


def test_the_routers_errors_become_the_clients_exceptions(engine, client):
    with pytest.raises(openai.NotFoundError, match="mystery") as caught:
        client.chat.completions.create(**HELLO | {"model": "mystery"})
    assert caught.value.body["request_id"] == caught.value.request_id
    engine.stop()
    with pytest.raises(openai.InternalServerError) as caught:
        client.chat.completions.create(**HELLO)
    assert caught.value.status_code == 502


def test_a_broken_stream_raises(engine, client):
    engine.script = first_token_then(lambda exchange: exchange.drop())
    stream = client.chat.completions.create(**HELLO, stream=True)
    assert next(stream).choices[0].delta.content == "Hello"
    with pytest.raises(openai.APIError) as caught:
        next(stream)
    assert caught.value.body["code"] == 502


def test_closing_a_stream_stops_the_engine(engine, client):
    engine.script = first_token_then(hold)
    with client.chat.completions.create(**HELLO, stream=True) as stream:
        next(stream)
    engine.next_exchange().wait_until_abandoned()
