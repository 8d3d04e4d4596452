"""HTTP on both sides: addresses, framing and keep-alive."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (
    CHAT,
    DONE,
    answer,
    assert_error,
    chat,
    echo,
    encode,
    hold,
    prose,
    request_bytes,
    token,
    worker_urls,
)
from harness.wire import LAST_CHUNK, chunk

BODY = encode(chat("hello"))


def test_ipv6_on_both_sides(start_engine, start_router, naming):
    engine = start_engine(host="::1")
    router = start_router(naming(engine), host="::1")
    assert router.url == f"http://[::1]:{router.port}"
    assert router.served_by(CHAT, BODY) == engine.url
    assert engine.next_exchange().headers.get("host") == f"[::1]:{engine.port}"
    assert engine.probes["/health"] and engine.probes["/metrics"]


def test_an_engine_may_be_given_by_host_name(engine, start_router, naming):
    engine.url = f"http://localhost:{engine.port}"
    assert start_router(naming(engine)).served_by(CHAT, BODY) == engine.url
    assert engine.next_exchange().headers.get("host") == f"localhost:{engine.port}"


def test_connections_are_kept_alive_on_both_sides(engine, start_router):
    client = start_router(worker_urls(engine), pool_idle_timeout_secs=60).connect()
    for n in range(10):
        assert client.post(CHAT, chat("hello", stream=bool(n % 2))).status == 200
    assert len({exchange.link for exchange in engine.exchanges}) == 1


def test_a_client_that_asks_for_a_close_gets_one(router):
    client = router.connect()
    assert client.post(CHAT, BODY, {"Connection": "close"}).status == 200
    assert client.closed_by_peer()


def test_pipelined_requests_are_answered_in_order(engine, router):
    engine.script = echo
    bodies = [encode(chat(f"question {n}")) for n in range(5)]
    requests = [request_bytes("POST", CHAT, body) for body in bodies]
    client = router.connect()
    client.send(request_bytes("GET", "/health") * 2 + b"".join(requests))
    assert [client.read_response().status for _ in range(2)] == [200, 200]
    assert [client.read_response().body for _ in bodies] == bodies


@pytest.mark.parametrize("policy", ["least_delay", "roundrobin", "consistent_hash"])
def test_concurrent_clients_each_get_their_own_reply(start_engines, start_router, policy):
    def converse(number):
        client = router.connect()
        for turn in range(25):
            body = encode(chat(prose((number, turn), 50 + 997 * turn)))
            assert client.post(CHAT, body).body == body

    router = start_router(worker_urls(*start_engines(3, script=echo)), policy=policy, threads=4)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(converse, range(16)))


def test_an_http_1_0_client_gets_a_stream_without_chunks(router):
    client = router.connect()
    client.send(request_bytes("POST", CHAT, chat("hi", stream=True)).replace(b"/1.1", b"/1.0"))
    response = client.read_response()
    assert response.headers.get("transfer-encoding") is None
    assert response.body == token("Hello") + token(" there") + DONE


def test_a_chunked_upload_arrives_whole(engine, router):
    body = encode(chat(prose("upload", 200_000)))
    chunks = b"".join(chunk(body[at : at + 7001]) for at in range(1, len(body), 7001))
    upload = b"1;note=x\r\n{\r\n" + chunks + b"0\r\nX-Trailer: 1\r\n\r\n"
    router.served_by(CHAT, upload, {"Transfer-Encoding": "chunked"})
    seen = engine.next_exchange()
    assert seen.body == body
    assert seen.headers.get("x-trailer") is None


def test_a_request_may_arrive_in_two_pieces_split_anywhere(engine, start_router):
    router = start_router(worker_urls(engine), threads=1)
    headers = {"X-Note": "a b", "Transfer-Encoding": "chunked"}
    request = request_bytes("POST", CHAT + "?q=1", chunk(BODY) + LAST_CHUNK, headers)
    client, bystander = router.connect(), router.connect()
    for split in range(1, len(request)):
        client.send(request[:split])
        bystander.request("GET", "/health")  # By its reply, the one thread has read the piece.
        client.send(request[split:])
        assert client.read_response().status == 200
        seen = engine.next_exchange()
        assert (seen.target, seen.headers.get("x-note"), seen.body) == (CHAT + "?q=1", "a b", BODY)


def test_a_client_that_expects_100_continue_is_told_to_go_on(engine, router):
    client = router.begin(CHAT, b"", {"Content-Length": len(BODY), "Expect": "100-continue"})
    assert client.read_head().status == 100
    client.send(BODY)
    assert client.read_response().status == 200
    assert engine.next_exchange().body == BODY


@pytest.mark.parametrize(
    ("method", "reply", "status", "body"),
    [
        ("POST", b"200 OK\r\n\r\nends at the close", 200, b"ends at the close"),
        ("POST", b"200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", 200, b"ok"),
        ("POST", b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", 200, b"a"),
        ("POST", b"100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na", 200, b"a"),
        ("DELETE", b"204 No Content\r\n\r\n", 204, b""),
        ("HEAD", b"200 OK\r\nContent-Length: 9\r\n\r\n", 200, b""),
    ],
    ids=["until close", "then close", "chunked", "interim reply", "no content", "head"],
)
def test_every_framing_of_a_reply_is_understood(engine, router, method, reply, status, body):
    def script(exchange):
        exchange.write(b"HTTP/1.1 " + reply)
        if b"close" in reply:
            exchange.drop()

    engine.script = script
    client = router.connect()
    for _ in range(2):
        response = client.request(method, "/v1/things", BODY if method == "POST" else None)
        assert (response.status, response.body) == (status, body)


def test_bytes_after_a_reply_never_reach_the_next_client(engine, start_router):
    reply = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n"
    engine.script = lambda exchange: exchange.write(reply + b"first" + reply + b"stray")
    router = start_router(worker_urls(engine), threads=1)
    assert [router.post(CHAT, BODY).body for _ in range(3)] == [b"first"] * 3


def test_an_idle_connection_is_retired_before_vllm_would_close_it(start_engine, start_router):
    engine = start_engine(idle_timeout_secs=5)
    start_router(worker_urls(engine)).served_by(CHAT, BODY)
    engine.next_exchange().wait_until_abandoned()


@pytest.mark.parametrize("policy", ["least_delay", "roundrobin"])
def test_a_reused_connection_that_dies_unanswered_is_replaced(engine, start_router, policy):
    engine.script = lambda exchange: exchange.drop() if exchange.reused_link else answer(exchange)
    router = start_router(worker_urls(engine), policy=policy, pool_idle_timeout_secs=60)
    client = router.connect()
    assert [client.post(CHAT, BODY).status for _ in range(10)] == [200] * 10
    assert [exchange.body for exchange in engine.exchanges] == [BODY] * 19
    metrics = router.wait_until_idle()
    assert metrics.total("vllm:request_errors_total") == 0
    assert metrics.value("vllm_router_worker_health") == 1


def test_a_request_is_not_sent_again_once_its_reply_has_begun(engine, router):
    client = router.connect()
    assert client.post(CHAT, BODY).status == 200
    engine.next_exchange()
    engine.script = hold
    client.send(request_bytes("POST", CHAT, BODY))
    exchange = engine.next_exchange()
    exchange.write(b"HTTP/1.1 200 OK\r\nContent-")
    exchange.drop()
    assert_error(client.read_response(), 502)
    assert len(engine.exchanges) == 2


def test_requests_that_race_an_engines_idle_close_all_succeed(start_engine, start_router):
    def race(engine):
        client = router.connect()
        for pause_ms in range(90, 110):
            assert client.post(CHAT, chat("hello", model=engine.models[0])).status == 200
            time.sleep(pause_ms / 1000)  # The spacing is the scenario.

    # Ten engines, each with its own model and client, run 200 races in a tenth of the time.
    engines = [start_engine(models=[f"model-{n}"], idle_timeout_secs=0.1) for n in range(10)]
    router = start_router(worker_urls(*engines))
    with ThreadPoolExecutor(len(engines)) as pool:
        list(pool.map(race, engines))
    metrics = router.wait_until_idle()
    assert metrics.total("vllm:request_errors_total") == 0
    assert metrics.value("vllm_router_worker_health") == len(engines)
