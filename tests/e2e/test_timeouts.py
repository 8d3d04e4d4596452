"""The limits on connecting, on the first byte, on silence and on the whole are separate."""

import json

import pytest

from harness import (
    CHAT,
    DONE,
    NO_MORE_PROBES,
    answer,
    assert_error,
    chat,
    hold,
    next_exchange,
    open_stream,
    token,
    wait_until,
    worker_urls,
)

SHORT = 0.25
HELLO = chat("hello")
STREAMED = chat("hello", stream=True)


def assert_timed_out(response, mentioning):
    error = json.loads(response.body.removeprefix(b"data: "))["error"]
    assert error["code"] == 504
    assert mentioning in error["message"]


def test_a_connection_that_hangs_meets_the_connect_limit(engine, start_router, fleet):
    router = start_router(fleet(engine), connect_timeout=SHORT, **NO_MORE_PROBES)
    engine.stall()
    assert_error(router.post(CHAT, HELLO), 502, "connect")
    router.wait_until_idle()


def test_a_late_first_byte_is_tried_elsewhere_and_then_causes_a_504(
    start_engines, start_router, fleet
):
    engines = start_engines(2, script=hold)
    router = start_router(fleet(*engines), first_byte_timeout=SHORT, retry_initial_backoff_ms=0)
    assert_error(router.post(CHAT, HELLO), 504, "first byte")
    for engine in engines:
        engine.next_exchange().wait_until_abandoned()
    assert router.wait_until_idle().total("vllm:request_errors_total", error_type="timeout") == 2


def test_a_head_is_no_first_byte(start_engine, start_router):
    engine = start_engine(script=lambda exchange: exchange.start_stream())
    response = start_router(worker_urls(engine), first_byte_timeout=SHORT).post(CHAT, STREAMED)
    assert_error(response, 504, "first byte")


def test_the_first_byte_limit_ends_with_the_first_byte(start_engine, start_router):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), first_byte_timeout=2 * SHORT)
    exchange, response, _ = open_stream(router, engine)
    assert_error(router.post(CHAT, STREAMED), 504, "first byte")
    exchange.finish(DONE)
    assert response.body == DONE


def test_a_long_generation_that_is_not_streamed_outlives_the_other_limits(
    start_engine, start_router
):
    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), connect_timeout=SHORT, idle_timeout=SHORT)
    client = router.begin(CHAT, HELLO)
    generation = engine.next_exchange()
    assert_timed_out(open_stream(router, engine).response, "idle")
    answer(generation)
    assert client.read_response().status == 200


@pytest.mark.parametrize("fleet", ["whole", "decode"], indirect=True)
def test_a_silent_stream_ends_while_a_steady_one_goes_on(start_engine, start_router, fleet):
    def tick():
        steady.send(token("more"))
        assert steady_response.next_event() == token("more")
        return silent.link.closed_by

    engine = start_engine(script=hold)
    router = start_router(fleet(engine), idle_timeout=2 * SHORT, max_engine_requests=2)
    steady, steady_response, _ = open_stream(router, engine)
    silent, silent_response, _ = open_stream(router, engine)
    assert wait_until(tick, "the silent stream to be closed") == "router"
    assert_timed_out(silent_response, "idle")
    assert router.metrics().total("vllm:num_requests_running") == 1
    steady.finish(DONE)
    assert steady_response.body == DONE


def test_a_plain_reply_that_falls_silent_is_cut_off(start_engine, start_router):
    start = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"
    engine = start_engine(script=lambda exchange: exchange.write(start))
    router = start_router(worker_urls(engine), idle_timeout=SHORT)
    with pytest.raises(ConnectionError):
        router.post(CHAT, HELLO)
    engine.next_exchange().wait_until_abandoned()


def test_the_total_limit_ends_even_a_steady_stream(start_engine, start_router):
    def tick():
        try:
            exchange.send(token("more"))
        except OSError:
            return True
        return False

    engine = start_engine(script=hold)
    router = start_router(worker_urls(engine), request_timeout_secs=2 * SHORT)
    exchange, response, _ = open_stream(router, engine)
    wait_until(tick, "the stream to be closed")
    assert b"whole reply took too long" in response.body.split(b"\n\n")[-2]


def test_no_retry_follows_the_total_limit(start_engines, start_router, fleet):
    engines = start_engines(2, script=hold)
    router = start_router(fleet(*engines), request_timeout_secs=SHORT)
    assert_error(router.post(CHAT, HELLO), 504, "too long")
    next_exchange(engines).wait_until_abandoned()
    assert router.wait_until_idle().total("vllm_router_retries_total") == 0


def test_the_total_limit_ends_a_wait_for_an_engine(engine, start_router):
    engine.stop()
    router = start_router(worker_urls(engine), wait_for_engine=600, request_timeout_secs=SHORT)
    assert_error(router.post(CHAT, HELLO), 504, "request-timeout-secs")


def test_a_request_whose_time_ran_out_in_the_queue_blames_no_engine(engine, start_router):
    router = start_router(
        worker_urls(engine), rate_limit_tokens_per_second=0.001, request_timeout_secs=2 * SHORT
    )
    router.served_by(CHAT, HELLO)
    assert_error(router.post(CHAT, HELLO), 504, "request-timeout-secs")
    assert router.wait_until_idle().total("vllm:request_errors_total") == 0
    assert len(engine.exchanges) == 1
