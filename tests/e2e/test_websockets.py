"""WebSockets, with the `websockets` library as the client and inside the engine."""

import json
import random
import signal
import socket
import threading
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
from websockets.frames import Opcode
from websockets.server import ServerProtocol
from websockets.sync.client import connect

from harness import (
    CHAT,
    MODEL,
    NO_MORE_PROBES,
    chat,
    hold,
    reply_with,
    request_bytes,
    wait_until,
    wire,
    worker_urls,
)
from harness.tenants import USAGE, key_of, listing, used
from harness.tls import Authority, TlsRouter, server_context
from harness.waiting import PATIENCE_SECS

pytest_plugins = ["harness.tenants"]

REALTIME = f"/v1/realtime?model={MODEL}"
RUNNING = "vllm:num_requests_running"
HANDSHAKE = {
    "Connection": "keep-alive, Upgrade",
    "Upgrade": "WebSocket",
    "Sec-WebSocket-Version": 13,
    "Sec-WebSocket-Key": "a" * 22 + "==",
}


def accept(exchange):
    """Sends the head and a greeting in one write, as vLLM may."""
    protocol = exchange.protocol = ServerProtocol(
        extensions=[ServerPerMessageDeflateFactory()],
        select_subprotocol=lambda _, offers: offers[0] if offers else None,
        max_size=None,
    )
    protocol.receive_data(wire.head_bytes(f"GET {exchange.target} HTTP/1.1", exchange.headers))
    protocol.send_response(protocol.accept(*protocol.events_received()))
    protocol.send_text(exchange.engine.url.encode())
    exchange.write(b"".join(protocol.data_to_send()))
    return protocol


def converse(exchange):
    """Echoes binary messages. A text is "drop", or a code to close with."""
    protocol = accept(exchange)
    while protocol.close_rcvd is None and (data := exchange.link.socket.recv(1 << 16)):
        protocol.receive_data(data)
        for frame in protocol.events_received():
            if frame.opcode == Opcode.BINARY:
                protocol.send_binary(frame.data, frame.fin)
            elif frame.opcode == Opcode.CONT:
                protocol.send_continuation(frame.data, frame.fin)
            elif frame.opcode == Opcode.TEXT and frame.data == b"drop":
                return exchange.drop()
            elif frame.opcode == Opcode.TEXT:
                protocol.send_close(int(bytes(frame.data)), "as asked")
        exchange.write(b"".join(protocol.data_to_send()))
    return exchange.drop()


@pytest.fixture
def engine(start_engine):
    return start_engine(script=converse)


@pytest.fixture
def open_socket(cleanup):
    """Returns once the engine has greeted, with its URL in `engine_url`."""

    def start(router, target=REALTIME, **options):
        url = router.url.replace("http", "ws", 1) + target
        client = cleanup.enter_context(connect(url, proxy=None, max_size=None, **options))
        client.engine_url = client.recv(PATIENCE_SECS)
        return client

    return start


def echoes(client, data=b"hello"):
    client.send(data)
    return client.recv(PATIENCE_SECS) == data


def close_code(client):
    with pytest.raises(ConnectionClosed) as closed:
        client.recv(PATIENCE_SECS)
    return closed.value.rcvd and closed.value.rcvd.code


def code_seen_by(exchange):
    return wait_until(lambda: exchange.protocol.close_rcvd, "a close frame at the engine").code


def refusal(open_socket, *arguments, **options):
    with pytest.raises(InvalidStatus) as refused:
        open_socket(*arguments, **options)
    return refused.value.response.status_code


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_frames_of_every_kind_pass_both_ways(engine, router, open_socket, compression):
    client = open_socket(router, compression=compression, subprotocols=["realtime"])
    assert client.subprotocol == "realtime" and client.response.headers["x-request-id"]
    assert bool(client.protocol.extensions) == bool(compression)
    for size in 0, 125, 126, 65535, 65536, 3 << 20:
        assert echoes(client, random.Random(size).randbytes(size))
    client.send([b"in ", b"pieces"])
    assert client.recv(PATIENCE_SECS) == b"in pieces"
    assert client.ping().wait(PATIENCE_SECS)

    client.close(4000)
    assert client.close_code == code_seen_by(engine.next_exchange()) == 4000
    assert router.wait_until_idle().total("vllm_router_request_errors_total") == 0


def test_the_query_names_the_model(start_engine, start_router, naming, open_socket):
    a, b = (start_engine(models=[name], script=converse) for name in ("org/a", "b"))
    router = start_router(naming(a, b), static_aliases="nick:org/a")
    for name, engine in [("org%2Fa", a), ("org/a", a), ("b", b), ("b", b), ("nick", a)]:
        assert open_socket(router, f"/v1/realtime?x=1&model={name}&y").engine_url == engine.url
    assert a.exchanges[-1].target == "/v1/realtime?x=1&model=org%2Fa&y"
    assert refusal(open_socket, router, "/v1/realtime?model=unheard-of") == 404
    assert echoes(open_socket(router, "/v1/realtime"))


def test_open_sockets_are_load(start_engines, start_router, open_socket):
    engines = start_engines(2, script=converse)
    router = start_router(worker_urls(*engines))
    clients = [open_socket(router) for _ in range(6)]
    for engine in engines:
        router.wait_for_metric(RUNNING, 3, server=engine.url)
    for client in clients:
        client.close()
    router.wait_until_idle()


def test_a_socket_takes_a_place_under_the_routers_limit(engine, start_router, open_socket):
    router = start_router(worker_urls(engine), max_concurrent_requests=1, queue_size=0)
    first = open_socket(router)
    assert refusal(open_socket, router) == router.post(CHAT, chat("hello")).status == 429
    first.close()
    assert echoes(open_socket(router))


def test_a_split_fleet_uses_a_decode_engine(engine, start_engine, start_router, open_socket):
    flags = ["--vllm-pd-disaggregation", "--prefill", start_engine().url, "--decode", engine.url]
    assert open_socket(start_router(flags)).engine_url == engine.url


def test_a_handshake_needs_a_client_key(engine, start_router, open_socket):
    router = start_router(worker_urls(engine), client_api_keys="ann", api_key="engines")
    assert refusal(open_socket, router) == 401
    assert echoes(open_socket(router, additional_headers={"Authorization": "Bearer ann"}))
    assert engine.next_exchange().headers.get("authorization") == "Bearer engines"


def test_pages_and_paths_are_guarded(engine, start_router, open_socket):
    router = start_router(worker_urls(engine), cors_allowed_origins="https://app.invalid")
    for agent in "Mozilla/5.0", None:
        page = {"origin": "https://other.invalid", "user_agent_header": agent}
        assert refusal(open_socket, router, **page) == 403
    assert refusal(open_socket, router, "/collective_rpc") == 404
    assert not engine.exchanges
    assert echoes(open_socket(router, origin="https://app.invalid"))


@pytest.mark.parametrize(("agent", "status"), [({}, 101), ({"User-Agent": "Mozilla/5.0"}, 403)])
def test_a_library_may_make_its_origin_of_a_domain_name(router, agent, status):
    client = router.connect()
    named = {"Host": "llm.invalid", "Origin": "http://llm.invalid"}
    client.send(request_bytes("GET", REALTIME, None, HANDSHAKE | named | agent))
    assert client.read_head().status == status


def test_a_failed_handshake_is_retried_and_a_refusal_passes(
    engine, start_engine, start_router, open_socket
):
    busy = start_engine(script=reply_with(status=503))
    router = start_router(worker_urls(busy, engine), policy="roundrobin", **NO_MORE_PROBES)
    assert {open_socket(router).engine_url for _ in range(3)} == {engine.url}
    assert busy.exchanges
    busy.script = engine.script = reply_with(status=403)
    assert refusal(open_socket, router) == 403


def test_no_other_protocol_is_switched_to(engine, router, open_socket):
    engine.script = reply_with()
    assert router.get(REALTIME, {"Connection": "Upgrade", "Upgrade": "h2c"}).status == 200
    assert engine.next_exchange().headers.get("upgrade") is None

    switch = [("Connection", "Upgrade"), ("Upgrade", "h2c")]
    engine.script = lambda exchange: exchange.write(wire.head_bytes("HTTP/1.1 101 OK", switch))
    assert refusal(open_socket, router) == 502


@pytest.mark.parametrize(("order", "code"), [("1000", 1000), ("1012", 1012), ("drop", 1011)])
def test_the_client_hears_how_the_engine_ended(router, open_socket, order, code):
    client = open_socket(router)
    client.send(order)
    assert close_code(client) == code
    errors = router.wait_until_idle().total("vllm_router_request_errors_total")
    assert errors == (code != 1000)


def test_the_engine_hears_that_the_client_is_lost(engine, router, open_socket):
    open_socket(router).socket.shutdown(socket.SHUT_RDWR)
    assert code_seen_by(engine.next_exchange()) == 1001
    router.wait_until_idle()


def test_a_client_may_leave_during_the_handshake(engine, router):
    engine.script = hold
    client = router.connect()
    client.send(request_bytes("GET", REALTIME, None, HANDSHAKE))
    exchange = engine.next_exchange()
    client.close()
    exchange.wait_until_abandoned()
    router.wait_until_idle()


def test_an_idle_socket_is_closed(engine, start_router, open_socket):
    router = start_router(worker_urls(engine), client_idle_timeout=0.5)
    assert close_code(open_socket(router)) == code_seen_by(engine.next_exchange()) == 1001
    router.wait_until_idle()


def test_a_client_that_reads_nothing_holds_the_engine_back_and_is_cut(engine, start_router):
    sent_mib = []
    ended = threading.Event()

    def flood(exchange):
        accept(exchange)
        with suppress(ConnectionError):
            while len(sent_mib) < 200:
                exchange.write(b"\x82\x7f" + (1 << 20).to_bytes(8) + bytes(1 << 20))
                sent_mib.append(1)
        exchange.drop()  # Otherwise the engine would read the router's close frame as a request.
        ended.set()

    engine.script = flood
    router = start_router(worker_urls(engine), client_timeout=0.5)
    router.connect().send(request_bytes("GET", REALTIME, None, HANDSHAKE))
    assert ended.wait(PATIENCE_SECS) and len(sent_mib) < 100
    router.wait_until_idle()


def test_a_drain_waits_for_a_socket(router, open_socket):
    client = open_socket(router)
    router.send_signal(signal.SIGTERM)
    router.wait_for_output("no longer listening")
    assert echoes(client)
    client.close()
    assert router.wait_for_exit() == 0


def test_a_drain_that_runs_out_tells_both_ends(engine, start_router, open_socket):
    router = start_router(worker_urls(engine), shutdown_timeout=0.1)
    client = open_socket(router)
    router.send_signal(signal.SIGTERM)
    assert close_code(client) == code_seen_by(engine.next_exchange()) == 1001
    assert router.wait_for_exit() == 0


def test_an_interrupt_stops_at_once(router, open_socket):
    client = open_socket(router)
    router.send_signal(signal.SIGINT)
    assert router.wait_for_exit() == 0
    assert close_code(client) == 1001


def test_both_sides_may_use_tls(start_engine, open_socket, tmp_path, cleanup):
    authority = Authority(tmp_path, "authority")
    pair = authority.issue("server")
    engine = start_engine(script=converse, tls=server_context(pair))
    router = TlsRouter(
        tmp_path / "log", worker_urls(engine), authority, pair, engine_tls_ca=authority.certificate
    )
    cleanup.callback(router.stop)
    router.wait_until_listening()
    client = open_socket(router, ssl=router.tls)
    assert echoes(client, random.Random(0).randbytes(1 << 20))
    client.close()
    router.wait_until_idle()


def test_a_tenant_is_charged_for_each_reply_while_its_socket_is_open(
    engine, serve_tenants, open_socket
):
    done = json.dumps({"type": "transcription.done", "text": "a" * 200, "usage": USAGE}).encode()
    nested = json.dumps({"type": "response.done", "response": {"usage": USAGE}}).encode()

    def speak(exchange):
        protocol = accept(exchange)
        protocol.send_text(b'{"no JSON')
        protocol.send_binary(done)
        protocol.send_text(done[:-30], fin=False)
        protocol.send_ping(b"}")
        protocol.send_continuation(done[-30:], fin=True)
        protocol.send_text(nested)
        for byte in b"".join(protocol.data_to_send()):
            exchange.write(bytes([byte]))
        while protocol.close_rcvd is None and (data := exchange.link.socket.recv(1 << 16)):
            protocol.receive_data(data)
            exchange.write(b"".join(protocol.data_to_send()))
        return exchange.drop()

    router = serve_tenants(listing(ann={"tokens_per_day": 200}))
    engine.script = speak
    client = open_socket(router, additional_headers=key_of("ann"))
    assert [client.recv(PATIENCE_SECS) for _ in range(4)][2:] == [done.decode(), nested.decode()]
    assert refusal(open_socket, router, additional_headers=key_of("ann")) == 429

    client.close()
    router.wait_until(lambda: used(router, "ann", "requests") == 1, "the socket to be settled")
    kinds = "prompt", "cached", "output", "estimated"
    assert [used(router, "ann", f"{kind}_tokens") for kind in kinds] == [200, 128, 40, 0]
