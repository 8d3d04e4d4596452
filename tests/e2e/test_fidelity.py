"""Requests and replies cross the router byte for byte."""

import base64
import gzip
import random

import pytest

from harness import (
    CHAT,
    MODEL,
    POLICIES,
    Part,
    chat,
    encode,
    message,
    multipart,
    reply_with,
    static_backends,
    worker_urls,
)

# The priority policy adds one member to a JSON body; test_policies.py checks the rest of it.
UNEDITING_POLICIES = [name for name in POLICIES if name != "priority"]

ENDPOINTS = {
    "/v1/chat/completions": '"messages" : [ {"content":"caf\\u00e9 é", "role":"user"} ]',
    "/v1/completions": '"prompt":["a\\/b","c"]',
    "/v1/responses": '"instructions":"be brief","input":[{"role":"user","content":"hi"}]',
    "/v1/messages": '"system":[{"type":"text","text":"x"}],"messages":[],"max_tokens":1',
    "/v1/embeddings": '"input":[[1, 2],[3]]',
    "/v1/rerank": '"query":"q","documents":["a",{"text":"b"}]',
    "/rerank": '"query":"q","documents":["a","b"]',
    "/v1/score": '"text_1":"a","text_2":["b"]',
    "/score": '"text_1":"a","text_2":"b"',
    "/tokenize": '"prompt":"hi"',
    "/detokenize": '"tokens":[1,2]',
    "/generate": '"text":"hi","sampling_params":{"max_new_tokens":1}',
    "/inference/v1/generate": '"token_ids":[1,2,3]',
    "/v1/audio/speech": '"input":"hi","voice":"alto"',
    "/v1/images/generations": '"prompt":"a cat"',
    "/v1/not/invented/yet": '"novel":{}',
}

# Each is either valid JSON that a stricter router would refuse or reshape, or something more that
# Python's parser takes. The engine is the one to judge them.
UNUSUAL_BODIES = {
    "engine extensions": chat(
        "hi",
        return_token_ids=True,
        chat_template_kwargs={"enable_thinking": False},
        invented={"nested": [1, {"deeper": None}]},
    ),
    "unknown enum value": chat("hi", reasoning_effort="none"),
    "tool with only a name": chat("hi", tools=[{"type": "function", "function": {"name": "f"}}]),
    "no messages": {"model": MODEL},
    "messages of the wrong type": {"model": MODEL, "messages": 7, "tools": "x", "stream": []},
    "message of the wrong type": {"model": MODEL, "messages": [7, None, [], {}, "x"]},
    "content of the wrong type": chat(message(7, None), message("user", [7, {"type": 7}, {}])),
    "byte order mark": b"\xef\xbb\xbf" + encode(chat("hi")),
    "surrounding white space": b" \r\n\t" + encode(chat("hi")) + b"\r\n ",
    "infinities": chat("hi", logit_bias={"1": -float("inf")}, a=float("inf"), b=float("nan")),
    "infinity in a tool": chat("hi", tools=[{"parameters": {"minimum": -float("inf")}}]),
    "huge integer": chat("hi", seed=10**40, prompt=[10**40]),
    "lone surrogate": encode(chat("hi X")).replace(b"X", b"\\ud800"),
    "lone surrogate in a key": encode(chat("hi", X=1)).replace(b"X", b"\\udc00"),
    "escaped zero": chat("a\0b"),
}


@pytest.mark.parametrize("policy", UNEDITING_POLICIES)
def test_every_endpoint_gets_its_request_untouched(engine, start_router, naming, policy):
    router = start_router(naming(engine), policy=policy)
    for path, fields in ENDPOINTS.items():
        body = f'{{\n\t"top_p":1.0E0 ,{fields},"model": "{MODEL}" }}\n'.encode()
        target = f"{path}?b=%2f+x&a&b=2"
        assert router.served_by(target, body) == engine.url
        seen = engine.next_exchange()
        assert (seen.method, seen.target, seen.body) == ("POST", target, body)


@pytest.mark.parametrize("name", UNUSUAL_BODIES)
@pytest.mark.parametrize("policy", ["least_delay", "roundrobin", "kvaware", "consistent_hash"])
def test_the_engine_judges_an_unusual_body(engine, start_router, policy, name):
    router = start_router(static_backends(engine), policy=policy)
    router.served_by(CHAT, UNUSUAL_BODIES[name])
    assert engine.next_exchange().body == encode(UNUSUAL_BODIES[name])


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT", "POST"])
def test_a_request_with_no_body_keeps_its_method(engine, router, method):
    assert router.request(method, "/v1/responses/resp_1?include=x").status == 200
    seen = engine.next_exchange()
    assert (seen.method, seen.target, seen.body) == (method, "/v1/responses/resp_1?include=x", b"")


@pytest.mark.parametrize("policy", UNEDITING_POLICIES)
def test_a_prompt_that_looks_too_long_for_the_model_is_forwarded(engine, start_router, policy):
    router = start_router(worker_urls(engine), policy=policy)
    body = {"model": MODEL, "input": "長い文章。" * 4000, "truncate_prompt_tokens": -1}
    router.served_by("/v1/embeddings", body)
    assert engine.next_exchange().body == encode(body)


@pytest.mark.parametrize("policy", ["least_delay", "roundrobin"])
def test_nine_mebibytes_of_images_arrive_whole(engine, start_router, policy):
    router = start_router(worker_urls(engine), policy=policy)
    pictures = [base64.b64encode(random.Random(n).randbytes(9 << 18)).decode() for n in range(3)]
    parts = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}}
        for picture in pictures
    ]
    body = encode(chat(message("user", parts)))
    router.served_by(CHAT, body)
    intact = engine.next_exchange().body == body  # pytest would take minutes over a diff.
    assert intact


@pytest.mark.parametrize(
    "path", ["/v1/audio/transcriptions", "/v1/audio/translations", "/v1/images/edits"]
)
def test_a_form_is_routed_by_its_model_part_and_arrives_as_sent(
    start_engine, start_router, policy, path
):
    other, wanted = start_engine(models=["other"]), start_engine(models=["whisper"])
    router = start_router(static_backends(other, wanted), policy=policy)
    decoy = b'\r\n--form-boundary\r\nContent-Disposition: form-data; name="model"\r\n\r\nother\r\n'
    body, headers = multipart(
        Part("file", bytes(range(256)) * 40 + decoy, filename="model"),
        Part("timestamp_granularities[]", "word"),
        Part("timestamp_granularities[]", "segment"),
        Part("model", "whisper"),
    )
    headers["Authorization"] = "Bearer client-key"
    for _ in range(2):
        assert router.served_by(path, body, headers) == wanted.url
        seen = wanted.next_exchange()
        assert seen.body == body
        assert {name: seen.headers.get(name) for name in headers} == headers


def test_a_form_may_quote_its_boundary(engine, start_router):
    router = start_router(static_backends(engine))
    body, _ = multipart(Part("model", MODEL), boundary="a:b c")
    headers = {"Content-Type": 'Multipart/Form-Data; charset=utf-8; boundary="a:b c"'}
    assert router.served_by("/v1/audio/transcriptions", body, headers) == engine.url


def test_request_headers_keep_their_order_and_case_and_none_is_added(engine, router):
    headers = [
        ("content-TYPE", "application/json; charset=utf-8"),
        ("X-Repeated", "one"),
        ("Accept-Encoding", "gzip"),
        ("X-Repeated", "two,  three"),
        ("X-Empty", ""),
        ("X-Latin", "caf\xe9"),
        ("X-Request-Id", "mine-1"),
    ]
    router.served_by(CHAT, chat("hello"), headers)
    seen = engine.next_exchange().headers
    assert seen.get("host") == f"127.0.0.1:{engine.port}"
    assert [pair for pair in seen if pair[0].lower() not in ("host", "content-length")] == headers


def test_hop_by_hop_request_headers_stop_at_the_router(engine, router):
    headers = {
        "Connection": "close, X-This-Hop",
        "X-This-Hop": "1",
        "Keep-Alive": "timeout=9",
        "Proxy-Authorization": "Basic eDp5",
        "Proxy-Connection": "keep-alive",
        "TE": "trailers",
        "Upgrade": "h2c",
    }
    router.served_by(CHAT, chat("hello"), headers)
    seen = engine.next_exchange().headers
    assert [name for name in headers if seen.values(name)] == []


def test_connection_cannot_name_away_the_bodys_length(engine, router):
    router.served_by(CHAT, chat("hello"), {"Connection": "Content-Length"})
    assert engine.next_exchange().json() == chat("hello")


def test_reply_headers_pass_less_the_hop_by_hop_ones(engine, router):
    kept = [("Set-Cookie", "a=1"), ("x-MiXed", "y"), ("Set-Cookie", "b=2")]
    dropped = [("Connection", "X-This-Hop"), ("X-This-Hop", "1"), ("Keep-Alive", "timeout=5")]
    engine.script = reply_with(b"{}", headers=kept + dropped)
    headers = router.post(CHAT, chat("hello")).headers
    assert [pair for pair in headers if pair in kept + dropped] == kept


@pytest.mark.parametrize(
    ("status", "content_type", "body"),
    [
        (200, "audio/wav", bytes(range(256)) * 1000),
        (201, "application/json", b'{ "n" : 1.0E0 }\n'),
        (400, "application/json", b'{"error":{"message":"too long","code":400}}'),
        (401, "application/json", b'{"error":"Unauthorized"}'),
        (404, "text/html", b"<h1>Not here</h1>"),
        (500, "text/plain", b"Internal Server Error"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
@pytest.mark.parametrize("stream", [False, True])
def test_an_engines_reply_passes_unchanged(engine, router, status, content_type, body, stream):
    engine.script = reply_with(body, status, content_type=content_type)
    response = router.post(CHAT, chat("hello", stream=stream))
    assert (response.status, response.headers.get("content-type")) == (status, content_type)
    assert response.body == body


def test_a_compressed_stream_passes_unchanged(engine, router):
    def compressed(exchange):
        exchange.start_stream(headers={"Content-Encoding": "gzip"})
        exchange.finish(body[:10], body[10:])

    body = gzip.compress(b"data: {}\n\n" * 100)
    engine.script = compressed
    response = router.post(CHAT, chat("hello", stream=True), {"Accept-Encoding": "gzip"})
    assert (response.headers.get("content-encoding"), response.body) == ("gzip", body)


@pytest.mark.parametrize(
    ("options", "sent", "received"),
    [
        ({}, None, None),
        ({}, "Bearer client-key", "Bearer client-key"),
        ({"api_key": "engine-key"}, None, "Bearer engine-key"),
        ({"api_key": "engine-key"}, "Bearer client-key", "Bearer client-key"),
    ],
)
def test_the_engines_key_stands_in_only_for_a_missing_one(
    engine, start_router, options, sent, received
):
    router = start_router(worker_urls(engine), **options)
    router.served_by(CHAT, chat("hello"), {"Authorization": sent} if sent else {})
    assert engine.next_exchange().headers.get("authorization") == received


def test_a_clients_request_id_reaches_the_engine_and_comes_back_once(engine, start_router, naming):
    engine.script = reply_with(b"{}", headers={"X-Request-Id": "mine-1"})
    router = start_router(naming(engine))
    response = router.post(CHAT, chat("hello"), {"X-Request-Id": "mine-1"})
    assert engine.next_exchange().headers.get("x-request-id") == "mine-1"
    assert response.headers.get("x-request-id") == "mine-1"


def test_every_reply_has_a_request_id_of_its_own(engine, start_router):
    router = start_router(worker_urls(engine), threads=4)
    replies = [router.post(CHAT, chat("hello", stream=bool(n % 2))) for n in range(20)]
    replies += [router.get(path) for path in ("/health", "/metrics", "/v1/models", "/nowhere")]
    ids = [reply.headers.get("x-request-id") for reply in replies]
    assert all(ids)
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize(("name", "is_sent"), [(static_backends, True), (worker_urls, False)])
def test_a_generated_id_goes_only_to_static_backends(engine, start_router, name, is_sent):
    generated = start_router(name(engine)).post(CHAT, chat("hello")).headers.get("x-request-id")
    assert engine.next_exchange().headers.get("x-request-id") == (generated if is_sent else None)
