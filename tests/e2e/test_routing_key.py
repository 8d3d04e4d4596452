"""The routing key is what a request means to the engine's cache, not how it is written.

Each case is two requests. Any shared prefix would count as a hit, so a pair differs in its very
first block, or not at all.
"""

import json

import pytest

from harness import CHAT, MODEL, Part, chat, message, multipart, prose, worker_urls

TEXT, OTHER = prose("text", 1000), prose("other", 1000)
MARK = {"cache_control": {"type": "ephemeral"}}


def request(path, **fields):
    return path, {"model": MODEL, **fields}


def completion(prompt, **fields):
    return request("/v1/completions", prompt=prompt, **fields)


def turns(*messages, **fields):
    return CHAT, chat(*messages, **fields)


def relaid(path, body):
    """The same request, indented, with its top-level fields in reverse order."""
    return path, json.dumps(dict(reversed(body.items())), indent=3, separators=(" ,", " : "))


def tools(name):
    return [{"function": {"name": name, "parameters": {"required": []}}, "type": "function"}]


def call(arguments):
    function = {"name": "look_up", "arguments": arguments}
    return message("assistant", None, tool_calls=[{"type": "function", "function": function}])


def text_part(text, **fields):
    return message("user", [{"type": "text", "text": text, **fields}])


def picture(data):
    url = f"data:image/png;base64,{'A' * 2000}{data}"
    return message("user", [{"type": "image_url", "image_url": {"url": url}}])


def anthropic(system, **fields):
    blocks = [{"type": "text", "text": system, **fields}]
    return request("/v1/messages", messages=[message("user", TEXT)], system=blocks)


def upload(sound, boundary):
    parts = Part("model", MODEL), Part("file", sound, "a.wav")
    return "/v1/audio/transcriptions", *multipart(*parts, boundary=boundary)


PROMPTED = {
    "chat": lambda text: turns(text),
    "completion": completion,
    "batched completion": lambda text: completion([text]),
    "token ids": lambda text: completion(list(text.encode())),
    "responses": lambda text: request("/v1/responses", input=text),
    "responses items": lambda text: request("/v1/responses", input=[message("user", text)]),
    "messages": lambda text: request("/v1/messages", messages=[message("user", text)]),
    "embeddings": lambda text: request("/v1/embeddings", input=text),
    "rerank": lambda text: request("/v1/rerank", query=text, documents=["a", "b"]),
    "score": lambda text: request("/v1/score", text_1=text, text_2="b"),
    "generate": lambda text: request("/generate", text=text),
    "token generate": lambda text: request("/inference/v1/generate", token_ids=list(text.encode())),
    "unknown path, known field": lambda text: request("/v1/novel", prompt=text),
}

SAME_PREFIX = {
    "sampling": (turns("hi", seed=1), turns("hi", seed=2, temperature=0.5, stream=True)),
    "session id": (turns("hi", user="ann", session_id="a"), turns("hi", user="bo", session_id="b")),
    "field order in a message": (turns("hi"), turns({"content": "hi", "role": "user"})),
    "layout of tools": (turns("hi", tools=tools("f")), relaid(*turns("hi", tools=tools("f")))),
    "cache mark on a part": (turns(text_part("hi")), turns(text_part("hi", **MARK))),
    "cache mark on a system block": (anthropic("Be brief."), anthropic("Be brief.", **MARK)),
    "cache mark on a tool": (
        turns("hi", tools=[{"name": "f"}]),
        turns("hi", tools=[{"name": "f", **MARK}]),
    ),
    "escaped field name": (
        completion(TEXT),
        ("/v1/completions", f'{{"model": "{MODEL}", "pr\\u006fmpt": "{TEXT}"}}'),
    ),
    "last duplicate field": (
        completion(TEXT),
        ("/v1/completions", f'{{"model": "{MODEL}", "prompt": "{OTHER}", "prompt": "{TEXT}"}}'),
    ),
    "next turn of a short chat": (turns("hi"), turns("hi", message("assistant", "Yes?"), "bye")),
    "longer prompt": (completion(TEXT), completion(TEXT + OTHER)),
    "body over a mebibyte": (completion(TEXT), completion(TEXT + OTHER * 1100)),
    "salt": (turns(TEXT, cache_salt="a"), turns(TEXT, cache_salt="a")),
    "picture": (turns(picture("one")), turns(picture("one"))),
    "upload": (upload(TEXT, "first"), upload(TEXT, "second")),
    "unknown body": (request("/v1/novel", novel=TEXT), request("/v1/novel", novel=TEXT)),
}

DIFFERENT_PREFIX = {
    "model": (turns(TEXT), turns(TEXT, model="adapter")),
    "salt": (turns(TEXT, cache_salt="a"), turns(TEXT, cache_salt="b")),
    "salt or none": (turns(TEXT, cache_salt="a"), turns(TEXT)),
    "role": (turns(message("user", TEXT)), turns(message("system", TEXT))),
    "earlier message": (turns("one", TEXT), turns("two", TEXT)),
    "tools, written last": (turns(TEXT, tools=tools("f")), turns(TEXT, tools=tools("g"))),
    "system text, written last": (anthropic("Be brief."), anthropic("Be kind.")),
    "instructions, written last": (
        request("/v1/responses", input=TEXT, instructions="Be brief."),
        request("/v1/responses", input=TEXT, instructions="Be kind."),
    ),
    "tool call": (turns(call('{"n": 1}'), TEXT), turns(call('{"n": 2}'), TEXT)),
    "token boundaries": (completion([1, 23] * 200), completion([12, 3] * 200)),
    "end of a picture": (turns(picture("one")), turns(picture("two"))),
    "end of an upload": (upload(TEXT + "one", "same"), upload(TEXT + "two", "same")),
    "unknown body": (request("/v1/novel", novel=TEXT), request("/v1/novel", novel=OTHER)),
}


@pytest.fixture
def follows(start_engines, start_router):
    """Sends two requests to a cold fleet, and says whether the second followed the first."""
    router = start_router(worker_urls(*start_engines(2, models=[MODEL, "adapter"])))

    def send(first, second):
        same_engine = router.served_by(*first) == router.served_by(*second)
        assert router.metrics().decisions()["least_delay/primary/cache_hit"] == same_engine
        return same_engine

    return send


@pytest.mark.parametrize("endpoint", PROMPTED)
def test_a_prompt_is_recognised_under_other_settings_and_layout(follows, endpoint):
    path, body = PROMPTED[endpoint](TEXT)
    assert follows((path, body), relaid(path, {**body, "temperature": 0.5}))


@pytest.mark.parametrize("endpoint", PROMPTED)
def test_another_prompt_is_told_apart(follows, endpoint):
    assert not follows(PROMPTED[endpoint](TEXT), PROMPTED[endpoint](OTHER))


@pytest.mark.parametrize("case", SAME_PREFIX)
def test_requests_with_the_same_prefix_meet(follows, case):
    assert follows(*SAME_PREFIX[case])


@pytest.mark.parametrize("case", DIFFERENT_PREFIX)
def test_requests_with_different_prefixes_part(follows, case):
    assert not follows(*DIFFERENT_PREFIX[case])


def test_an_empty_prompt_is_routed_like_any_other(engine, start_router, policy):
    router = start_router(worker_urls(engine), policy=policy)
    requests = [turns(), completion(""), completion([]), request("/v1/embeddings")]
    assert {router.served_by(*empty) for empty in requests} == {engine.url}
    metrics = router.metrics()
    assert metrics.total("vllm:routing_decisions_total", algorithm=policy) == len(requests)
