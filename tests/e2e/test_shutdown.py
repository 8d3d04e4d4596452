"""What a signal does to open requests and to the ports."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (
    CHAT,
    DONE,
    Client,
    assert_error,
    chat,
    encode,
    open_stream,
    request_bytes,
    reserve_port,
    run_kvroute,
    token,
    wait_until,
    worker_urls,
)

BODY = encode(chat("hello"))


def drain(router):
    router.send_signal(signal.SIGTERM)
    router.wait_for_output("no longer listening")


def test_readiness_fails_while_requests_are_still_served(engine, start_router):
    router = start_router(worker_urls(engine), shutdown_delay=600)
    assert router.get("/readiness").status == 200
    router.send_signal(signal.SIGTERM)
    wait_until(lambda: router.get("/readiness").status == 503, "readiness to fail")
    assert router.get("/liveness").status == 200
    assert router.served_by(CHAT, BODY) == engine.url


def test_open_requests_finish_and_the_exit_is_clean(engine, start_router):
    router = start_router(worker_urls(engine), threads=3, shutdown_delay=0.05)
    stream, response, streaming = open_stream(router, engine)
    waiting = router.begin(CHAT, BODY)
    unanswered = engine.next_exchange()
    uploading = router.begin(CHAT, BODY[:10], {"Content-Length": len(BODY)})
    idle = router.connect()
    assert idle.request("GET", "/health").status == 200

    drain(router)
    with pytest.raises(ConnectionRefusedError):
        router.connect()
    assert idle.closed_by_peer()

    uploading.send(BODY[10:])
    for exchange, client in [(engine.next_exchange(), uploading), (unanswered, waiting)]:
        exchange.reply(b"{}")
        reply = client.read_response()
        assert (reply.status, reply.headers.get("connection")) == (200, "close")
        client.close()

    stream.finish(token(" there"), DONE)
    assert response.body == token(" there") + DONE
    streaming.close()
    assert router.wait_for_exit() == 0


def test_the_timeout_ends_every_request_with_an_error(engine, start_router):
    router = start_router(worker_urls(engine), threads=2, shutdown_timeout=0.1)
    stream, response, _ = open_stream(router, engine)
    waiting = router.begin(CHAT, BODY)
    engine.next_exchange()
    uploading = router.begin(CHAT, BODY[:10], {"Content-Length": len(BODY)})

    router.send_signal(signal.SIGTERM)
    error = json.loads(response.body.removeprefix(b"data: "))["error"]
    assert error["code"] == 503 and "shutting down" in error["message"]
    assert_error(waiting.read_response(), 503, "shutting down")
    assert_error(uploading.read_response(), 503, "shutting down")
    stream.wait_until_abandoned()
    assert router.wait_for_exit() == 0


@pytest.mark.parametrize("second", [False, True], ids=["SIGINT", "second SIGTERM"])
def test_an_impatient_signal_stops_at_once(engine, router, second):
    response = open_stream(router, engine).response
    if second:
        drain(router)
    router.send_signal(signal.SIGTERM if second else signal.SIGINT)
    assert router.wait_for_exit() == 0
    with pytest.raises(ConnectionError):
        _ = response.body


def test_connections_in_the_backlog_are_served(engine, start_router):
    router = start_router(worker_urls(engine), threads=2)
    router.send_signal(signal.SIGSTOP)
    try:
        clients = [router.begin(CHAT, BODY) for _ in range(100)]
        router.send_signal(signal.SIGTERM)
    finally:
        router.send_signal(signal.SIGCONT)
    assert [client.read_response().status for client in clients] == [200] * 100


def test_a_new_process_binds_every_port_while_the_old_drains(engine, start_router, cleanup):
    names = ["port", "prometheus_port", "lmcache_controller_port"]
    ports = {name: cleanup.enter_context(reserve_port()).getsockname()[1] for name in names}
    options = {"policy": "kvaware", "prometheus_host": "127.0.0.1", **ports}
    old = start_router(worker_urls(engine), **options)
    stream, response, _ = open_stream(old, engine)

    drain(old)
    assert start_router(worker_urls(engine), **options).get("/readiness").status == 200
    stream.finish(DONE)
    assert response.body == DONE


def test_a_takeover_under_load_loses_no_request(engine, start_router):
    finished = threading.Event()

    def converse():
        """Keeps a connection for as long as it may, and never retries."""
        while not finished.is_set():
            with Client(old.host, old.port) as client:
                while not finished.is_set():
                    client.send(request_bytes("POST", CHAT, chat("hello", stream=True)))
                    response = client.read_response()
                    assert response.body.endswith(DONE)
                    if response.headers.get("connection") == "close":
                        break

    def wait_for_more_requests():
        goal = len(engine.exchanges) + 100
        wait_until(lambda: len(engine.exchanges) > goal, "more requests")

    old = start_router(worker_urls(engine), reuse_port=True, threads=2)
    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(converse) for _ in range(6)]
        try:
            wait_for_more_requests()
            start_router(worker_urls(engine), reuse_port=True, port=old.port)
            old.send_signal(signal.SIGTERM)
            assert old.wait_for_exit() == 0
            wait_for_more_requests()
        finally:
            finished.set()
        for client in clients:
            client.result()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_request_on_a_helper_thread_may_outlive_its_client(engine, start_router, number):
    router = start_router(worker_urls(engine), threads=1)
    router.served_by(CHAT, BODY)  # Its record is freed when the worker stops.

    # So many tokens take the helper far longer to read than the router takes to stop.
    body = b'{"model": "m", "messages": [' + b'{"role":"user","content":"a"},' * 1_000_000 + b"{}]}"
    client = router.begin(CHAT, body)
    wait_until(
        lambda: router.metrics().value("kvroute_buffered_bytes") > len(body) or client.has_input(0),
        "the body to be on a helper",
    )
    client.close()
    router.send_signal(number)
    assert router.wait_for_exit() == 0


def test_in_a_pod_the_service_is_given_time_to_notice(monkeypatch):
    assert "\nshutdown_delay: 0\n" in run_kvroute("check").stdout
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert "\nshutdown_delay: 5\n" in run_kvroute("check").stdout
    assert "\nshutdown_delay: 0\n" in run_kvroute("check", "--shutdown-delay", 0).stdout
