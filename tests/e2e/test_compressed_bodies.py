"""Compressed request bodies are routed by what they hold, and reach engines decompressed."""

import gzip
import random
import zlib

import pytest
import zstandard

from harness import CHAT, assert_error, chat, encode, next_exchange, prose, worker_urls

MIB = 1 << 20
HELLO = encode(chat("hello"))


def zstd_of_unstated_size(data):
    return zstandard.ZstdCompressor(write_content_size=False).compress(data)


def in_two(compress):
    return lambda data: compress(data[:9]) + compress(data[9:])


FORMS = [
    ({"Content-Encoding": "gzip"}, gzip.compress),
    ({"Content-Encoding": "identity, X-GZIP"}, in_two(gzip.compress)),
    ({"Content-Encoding": "deflate"}, zlib.compress),
    ({"Content-Encoding": "deflate"}, lambda data: zlib.compress(data, wbits=-15)),
    ({"Content-Encoding": "zstd"}, zstandard.compress),
    ({"Content-Encoding": "zstd"}, in_two(zstd_of_unstated_size)),
    ({"X-Body-Compressed": "zstd"}, zstandard.compress),
]
GZIP = FORMS[0][0]


def test_each_form_goes_to_its_model_decompressed(start_engine, start_router, naming):
    engines = [start_engine(models=[name]) for name in ("a", "b")]
    router = start_router(naming(*engines))
    for headers, compress in FORMS:
        for engine in engines:
            body = encode(chat("hello", model=engine.models[0]))
            assert router.served_by(CHAT, compress(body), headers) == engine.url
            seen = engine.next_exchange()
            assert seen.body == body
            assert not any(seen.headers.values(name) for name in headers)
    router.wait_until_idle()


@pytest.mark.parametrize("size", [300_000, 3 * MIB])
def test_a_large_body_arrives_whole(engine, router, size):
    body = encode(chat(random.Random(0).randbytes(size // 8).hex() + " " * (size * 3 // 4)))
    for headers, compress in FORMS:
        router.served_by(CHAT, compress(body), headers)
        intact = engine.next_exchange().body == body  # pytest would be slow over a diff.
        assert intact, headers
    router.wait_until_idle()


def test_a_compressed_prompt_finds_the_cache_of_the_plain_one(start_engines, start_router):
    router = start_router(worker_urls(*start_engines(3)))
    for number in range(6):
        body = encode(chat(prose(number, 8000)))
        assert router.served_by(CHAT, body) == router.served_by(CHAT, gzip.compress(body), GZIP)


def test_an_alias_is_replaced_in_both_legs_of_a_split_request(start_engine, start_router):
    prefill, decode = start_engine(models=["real"]), start_engine(models=["real"])
    flags = ["--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", decode.url]
    router = start_router(flags, static_aliases="nick:real")
    router.served_by(CHAT, gzip.compress(encode(chat("hello", model="nick"))), GZIP)
    for engine in prefill, decode:
        seen = engine.next_exchange()
        assert (seen.json()["model"], seen.headers.get("content-encoding")) == ("real", None)


@pytest.mark.parametrize("limit", ["max_payload_size", "max_buffered_bytes"])
def test_a_body_that_expands_past_a_limit_gets_413(engine, start_router, limit):
    router = start_router(worker_urls(engine), **{limit: "4M"})
    for headers, compress in FORMS:
        refusal = router.post(CHAT, compress(b" " * 5 * MIB), headers)
        assert_error(refusal, 413, f"once decompressed: --{limit.replace('_', '-')}")
    assert not engine.exchanges
    router.wait_until_idle()


def test_the_default_limit_stops_a_body_of_64_gib(router):
    assert_error(router.post(CHAT, zstd_of_unstated_size(bytes(16 * MIB)) * 4096, FORMS[4][0]), 413)
    router.wait_until_idle()


def test_clients_may_leave_while_their_bodies_expand(router):
    body = gzip.compress(b" " * MIB) * 100
    for _ in range(4):
        router.begin(CHAT, body, GZIP).close()
    router.served_by(CHAT, HELLO)
    router.wait_until_idle()


def test_a_damaged_body_gets_400(engine, router):
    for headers, compress in FORMS:
        for body in compress(HELLO)[:-3], compress(HELLO) + b"junk", HELLO:
            assert_error(router.post(CHAT, body, headers), 400, "cannot be decompressed: .")
    assert not engine.exchanges
    router.wait_until_idle()


@pytest.mark.parametrize("coding", ["br", "gzip, zstd"])
def test_an_unknown_coding_passes_only_if_any_engine_would_do(start_engine, start_router, coding):
    alike, other = [start_engine(), start_engine()], start_engine(models=["other"])
    headers = {"Content-Encoding": coding}
    start_router(worker_urls(*alike)).served_by(CHAT, b"\xff\x00", headers)
    seen = next_exchange(alike)
    assert (seen.body, seen.headers.get("content-encoding")) == (b"\xff\x00", coding)

    refusal = start_router(worker_urls(*alike, other)).post(CHAT, b"\xff\x00", headers)
    assert_error(refusal, 415, "Content-Encoding")
    assert refusal.headers.get("accept-encoding") == "gzip, deflate, zstd"
