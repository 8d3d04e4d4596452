"""A failed attempt is followed by another elsewhere, within limits, or by an honest error."""

import re
import time

import anthropic
import openai
import pytest

from harness import (
    CHAT,
    MODEL,
    NO_MORE_PROBES,
    answer,
    assert_error,
    chat,
    event,
    hold,
    message,
    next_exchange,
    prose,
    reply_with,
    static_backends,
    token,
    worker_urls,
)
from harness.official import openai_client

NO_BACKOFF = {"retry_initial_backoff_ms": 0}
ENDLESS_BACKOFF = {"retry_initial_backoff_ms": 600_000, "retry_max_backoff_ms": 600_000}
HELLO = chat("hello")
COMPLAINT = {"error": {"message": "the engine's own words"}}


def attempts(engines):
    return sum(len(engine.exchanges) for engine in engines)


def retry_decisions(metrics):
    return metrics.total("vllm:routing_decisions_total", decision="retry")


def without_transfer_id(exchange):
    """Each attempt at a prefill has an id of its own."""
    return re.sub(rb"xfer-[0-9a-f-]+", b"", exchange.body)


def test_each_passing_failure_is_retried_on_another_engine(start_engines, start_router, fleet):
    engines = start_engines(2, script=hold)
    # Without a pool, a dropped connection cannot be taken for one that had gone stale.
    router = start_router(fleet(*engines), pool_idle_timeout_secs=0, **NO_BACKOFF)
    failures = [reply_with(COMPLAINT, status) for status in (408, 429, 500, 502, 503, 504)]
    failures += [lambda exchange: exchange.drop(), lambda exchange: exchange.write(b"?\r\n\r\n")]
    for fail in failures:
        client = router.begin(CHAT, HELLO)
        fail(first := next_exchange(engines))
        answer(second := next_exchange(engines))
        assert second.engine is not first.engine
        assert without_transfer_id(second) == without_transfer_id(first)
        assert client.read_response().status == 200

    metrics = router.wait_until_idle()
    assert retry_decisions(metrics) == metrics.total("vllm_router_retries_total") == len(failures)
    assert metrics.total("vllm_router_request_errors_total") == 0


def test_any_other_status_is_final(start_engines, start_router, fleet):
    engines = start_engines(2)
    router = start_router(fleet(*engines))
    for count, status in enumerate([400, 401, 404, 413, 422, 501], 1):
        for engine in engines:
            engine.script = reply_with(COMPLAINT, status)
        response = router.post(CHAT, HELLO)
        assert (response.status, response.json()) == (status, COMPLAINT)
        assert attempts(engines) == count


def test_no_engine_is_tried_twice_and_the_last_refusal_passes_unchanged(
    start_engines, start_router, fleet
):
    engines = start_engines(3, script=hold)
    client = start_router(fleet(*engines), **NO_BACKOFF).begin(CHAT, HELLO)
    for status in (500, 503, 429):
        next_exchange(engines).reply({"status": status}, status, {"Retry-After": "17"})
    response = client.read_response()
    assert (response.status, response.json()) == (429, {"status": 429})
    assert response.headers.get("retry-after") == "17"
    assert [len(engine.exchanges) for engine in engines] == [1, 1, 1]


def test_a_refusal_outweighs_a_later_failure_to_connect(start_engines, start_router):
    engines = start_engines(2, script=hold)
    router = start_router(worker_urls(*engines), **NO_BACKOFF, **NO_MORE_PROBES)
    client = router.begin(CHAT, HELLO)
    exchange = next_exchange(engines)
    engines[engines[0] is exchange.engine].stop()
    exchange.reply(COMPLAINT, 503)
    assert client.read_response().json() == COMPLAINT
    assert router.wait_until_idle().total("vllm:request_errors_total") == 1


@pytest.mark.parametrize(
    ("names", "options", "after_status", "after_drop"),
    [
        (worker_urls, {}, 5, 5),
        (worker_urls, {"retry_max_retries": 2}, 2, 2),
        (worker_urls, {"disable_retries": True}, 1, 1),
        (static_backends, {}, 1, 5),
        (static_backends, {"max_instance_failover_reroute_attempts": 0}, 1, 1),
        (static_backends, {"max_instance_failover_reroute_attempts": 2}, 1, 3),
        (static_backends, {"retry_max_retries": 3}, 3, 3),
    ],
)
def test_the_number_of_attempts_follows_the_flags(
    start_engines, start_router, names, options, after_status, after_drop
):
    engines = start_engines(6, script=reply_with(COMPLAINT, 500))
    router = start_router(names(*engines), pool_idle_timeout_secs=0, **NO_BACKOFF, **options)
    assert router.post(CHAT, HELLO).json() == COMPLAINT
    assert attempts(engines) == after_status

    for engine in engines:
        engine.script = lambda exchange: exchange.drop()
    assert_error(router.post(CHAT, HELLO), 502, "engine")
    assert attempts(engines) == after_status + after_drop
    exhausted = router.metrics().total("vllm_router_retries_exhausted_total")
    assert exhausted == (after_status > 1) + (after_drop > 1)


def test_a_stopped_warm_engine_costs_no_attempt_and_no_backoff(start_engines, start_router, fleet):
    engines = start_engines(2)
    router = start_router(fleet(*engines), retry_max_retries=1, **ENDLESS_BACKOFF, **NO_MORE_PROBES)
    body = chat(prose("warm", 4000))
    router.served_by(CHAT, body)
    warm = next_exchange(engines).engine
    warm.stop()
    for _ in range(4):
        router.served_by(CHAT, body)

    # The first refusal ejects it, long before a probe would.
    metrics = router.metrics()
    assert metrics.total("vllm:request_errors_total", server=warm.url) == 1
    assert retry_decisions(metrics) == 1


def test_the_backoff_grows(start_engines, start_router):
    engines = start_engines(3, script=hold)
    router = start_router(
        worker_urls(*engines),
        retry_initial_backoff_ms=40,
        retry_backoff_multiplier=4,
        retry_jitter_factor=0,
    )
    router.begin(CHAT, HELLO)
    exchange = next_exchange(engines)
    for least_secs in (0.03, 0.15):
        failed_at = time.monotonic()
        exchange.reply(COMPLAINT, 503)
        exchange = next_exchange(engines)
        assert time.monotonic() - failed_at > least_secs


def test_the_backoff_has_a_ceiling(start_engines, start_router):
    engines = start_engines(2, script=reply_with(COMPLAINT, 503))
    router = start_router(
        worker_urls(*engines), retry_initial_backoff_ms=600_000, retry_max_backoff_ms=1
    )
    assert router.post(CHAT, HELLO).status == 503
    assert attempts(engines) == 2


def test_a_client_that_leaves_during_the_backoff_ends_the_request(
    start_engines, start_router, fleet
):
    engines = start_engines(2, script=reply_with(COMPLAINT, 503))
    router = start_router(fleet(*engines), **ENDLESS_BACKOFF)
    client = router.begin(CHAT, HELLO)
    router.wait_for_metric("vllm_router_retries_total", 1)
    assert router.metrics().total("vllm:num_requests_running") == 0
    client.close()
    router.wait_until_idle()
    assert attempts(engines) == 1


def test_a_backoff_that_would_outlast_the_request_is_not_begun(start_engines, start_router):
    engines = start_engines(2, script=reply_with(COMPLAINT, 503))
    router = start_router(worker_urls(*engines), request_timeout_secs=60, **ENDLESS_BACKOFF)
    assert router.post(CHAT, HELLO).json() == COMPLAINT
    assert router.metrics().total("vllm_router_retries_total") == 0


@pytest.mark.parametrize("share", [0, 1])
def test_retries_stay_within_the_fleets_budget(start_engines, start_router, share):
    requests, reserve, income_per_sec = 400, 256, 5
    engines = start_engines(2, script=reply_with(COMPLAINT, 503))
    router = start_router(
        worker_urls(*engines),
        threads=3,
        retry_budget=share,
        disable_circuit_breaker=True,
        **NO_BACKOFF,
    )
    began = time.monotonic()
    clients = [router.connect() for _ in range(4)]
    for number in range(requests):
        assert clients[number % 4].post(CHAT, HELLO).status == 503
    allowed = reserve + share * requests + income_per_sec * (time.monotonic() - began)

    retries = attempts(engines) - requests
    assert max(reserve, share * requests) <= retries <= allowed
    assert router.metrics().total("vllm_router_retries_exhausted_total") == requests - retries


def test_nothing_is_retried_once_the_client_has_output(start_engines, start_router):
    engines = start_engines(2, script=hold)
    router = start_router(worker_urls(*engines), disable_stream_continuation=True)
    client = router.begin(CHAT, chat("hello", stream=True))
    exchange = next_exchange(engines)
    exchange.start_stream()
    exchange.send(token("one"))
    response = client.read_head()
    assert response.next_event() == token("one")
    exchange.drop()
    assert response.next_event().startswith(b'data: {"error":')
    assert response.body == b""
    assert attempts(engines) == 1


def test_a_finished_prefill_serves_the_next_decode_engine(start_engine, start_router):
    blocks = {"remote_block_ids": [4, 5]}
    prefill = start_engine(script=reply_with({"kv_transfer_params": blocks}))
    decodes = [start_engine(script=hold), start_engine(script=hold)]
    router = start_router(
        ["--vllm-pd-disaggregation", "--prefill", prefill.url]
        + ["--decode", decodes[0].url, "--decode", decodes[1].url]
    )
    client = router.begin(CHAT, HELLO)
    next_exchange(decodes).reply(COMPLAINT, 503)
    answer(second := next_exchange(decodes))
    assert client.read_response().status == 200
    assert second.json()["kv_transfer_params"] == blocks
    assert len(prefill.exchanges) == 1


@pytest.mark.parametrize("failing", ["prefill", "decode"])
def test_legs_that_run_together_start_again_together(start_engines, start_router, failing):
    sides = {side: start_engines(2, script=hold) for side in ("prefill", "decode")}
    flags = [word for side in sides for engine in sides[side] for word in (f"--{side}", engine.url)]
    router = start_router(["--pd-disaggregation", *flags], **NO_BACKOFF)
    client = router.begin(CHAT, HELLO)
    first = {side: next_exchange(engines) for side, engines in sides.items()}
    failed = first.pop(failing)
    failed.reply(COMPLAINT, 500)
    first.popitem()[1].wait_until_abandoned()

    second = {side: next_exchange(engines) for side, engines in sides.items()}
    assert second[failing].engine is not failed.engine
    (room,) = {exchange.json()["bootstrap_room"] for exchange in second.values()}
    assert room != failed.json()["bootstrap_room"]
    for exchange in second.values():
        answer(exchange)
    assert client.read_response().status == 200
    router.wait_until_idle()


def chat_stream(router):
    completions = openai_client(router).chat.completions
    for chunk in completions.create(**HELLO, stream=True):
        yield chunk.choices[0].delta.content


def response_stream(router):
    for item in openai_client(router).responses.create(model=MODEL, input="hello", stream=True):
        yield item.delta


def message_stream(router):
    client = anthropic.Anthropic(
        base_url=router.url,
        api_key="client-key",
        max_retries=0,
        timeout=15,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    )
    messages = [message("user", "hello")]
    for item in client.messages.create(model=MODEL, max_tokens=9, messages=messages, stream=True):
        yield item.delta.text


def named_event(name, **fields):
    return event({"type": name, **fields}, name)


OFFICIAL_STREAMS = {
    "chat": (chat_stream, openai.APIError, token("one")),
    "responses": (
        response_stream,
        openai.APIError,
        named_event("response.output_text.delta", delta="one"),
    ),
    "messages": (
        message_stream,
        anthropic.APIStatusError,
        named_event("content_block_delta", index=0, delta={"type": "text_delta", "text": "one"}),
    ),
}


@pytest.mark.parametrize("split", [False, True], ids=["plain", "split"])
@pytest.mark.parametrize("api", OFFICIAL_STREAMS)
def test_the_official_clients_raise_on_a_broken_stream(start_engines, start_router, api, split):
    def script(exchange):
        exchange.start_stream()
        exchange.send(whole * 2 + whole[: cuts.pop()])
        exchange.drop()

    read, error, whole = OFFICIAL_STREAMS[api]
    cuts = [0, 3, len(whole) - 12, len(whole) - 1]
    prefill, engine = start_engines(2)
    engine.script = script
    flags = ["--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", engine.url]
    router = start_router(flags if split else worker_urls(engine))
    for _ in range(len(cuts)):
        stream = read(router)
        assert [next(stream), next(stream)] == ["one", "one"]
        with pytest.raises(error, match="did not finish its reply"):
            next(stream)
    assert router.wait_until_idle().total("vllm_router_requests_total") == 0


def test_a_break_in_an_event_too_large_to_hold_still_ends_with_an_error(start_engine, start_router):
    engine = start_engine(script=hold)
    client = start_router(worker_urls(engine)).begin(CHAT, chat("hello", stream=True))
    exchange = engine.next_exchange()
    exchange.start_stream()
    exchange.send(start := b'data: {"text":"' + b"x" * (1 << 20))
    exchange.drop()
    cut, error, rest = client.read_response().body.split(b"\n\n")
    assert (cut, rest) == (start, b"")
    assert error.startswith(b'data: {"error":')
