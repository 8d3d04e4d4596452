"""The official client works through the router as it does against an engine."""

import openai
import pytest

from harness import DONE, MODEL, event, hold, message, reply_with, static_backends, token
from harness.official import openai_client
from harness.responses import Store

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
    assert client.models.retrieve(MODEL).id == MODEL


def test_a_model_whose_name_is_a_path(start_engine, start_router):
    name = "/models/acme/tiny model"
    with openai_client(start_router(static_backends(start_engine(models=[name])))) as client:
        assert client.models.retrieve(name).id == name


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions(engine, client):
    completion = {"choices": [{"index": 0, "text": "there"}]}
    engine.script = reply_with(completion)
    assert client.completions.create(model=MODEL, prompt="hello").choices[0].text == "there"

    engine.script = reply_with(event(completion) + DONE, content_type="text/event-stream")
    stream = client.completions.create(model=MODEL, prompt=[1, 2], stream=True)
    assert [chunk.choices[0].text for chunk in stream] == ["there"]


def test_stored_responses_across_engines(start_engine, start_router):
    engines = [start_engine(script=Store()) for _ in range(3)]
    router = start_router(static_backends(*engines), policy="roundrobin")
    with openai_client(router) as client:
        first = client.responses.create(model=MODEL, input="hello")
        *_, last = client.responses.create(
            model=MODEL, input="more", previous_response_id=first.id, stream=True
        )
        name = last.response.id
        assert client.responses.retrieve(name).previous_response_id == first.id
        assert [e.response.id for e in client.responses.retrieve(name, stream=True)] == [name] * 3
        assert list(client.responses.input_items.list(name)) == []
        assert client.responses.cancel(name).status == "cancelled"
        client.responses.delete(name)
        with pytest.raises(openai.NotFoundError, match=name):
            client.responses.retrieve(name)
    assert first.output_text == "Hello"
    assert sum(bool(engine.exchanges) for engine in engines) == 1


@pytest.mark.filterwarnings("ignore:deprecated")
def test_speech_translation_and_images_under_an_alias(engine, start_router):
    data = bytes(range(256))
    router = start_router(static_backends(engine), static_aliases=f"alias:{MODEL}")
    with openai_client(router) as client:
        engine.script = reply_with(data, content_type="audio/mpeg")
        assert client.audio.speech.create(model="alias", input="hi", voice="a").content == data

        engine.script = reply_with({"text": "hi", "data": [{"b64_json": "AA=="}]})
        assert client.audio.translations.create(model="alias", file=("a.wav", data)).text == "hi"
        made = client.images.generate(model="alias", prompt="a cat")
        edited = client.images.edit(model="alias", prompt="a hat", image=("a.png", data))
        assert made.data[0].b64_json == edited.data[0].b64_json == "AA=="

    seen = [(e.path, MODEL.encode() in e.body, data in e.body) for e in engine.exchanges]
    assert seen == [
        ("/v1/audio/speech", True, False),
        ("/v1/audio/translations", True, True),
        ("/v1/images/generations", True, False),
        ("/v1/images/edits", True, True),
    ]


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
