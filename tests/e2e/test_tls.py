"""TLS for clients and to engines."""

import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    SANITIZED,
    Client,
    assert_error,
    chat,
    echo,
    encode,
    prose,
    request_bytes,
    reserve_port,
    run_kvroute,
    token,
    wait_until,
    worker_urls,
)
from harness.tls import Authority, Pair, TlsRouter, server_context

BODY = encode(chat("hello"))
VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"), "authority")


@pytest.fixture(scope="module")
def first(authority):
    return authority.issue("first")


@pytest.fixture(scope="module")
def second(authority):
    return authority.issue("second")


@pytest.fixture
def tls_engine(start_engine, first):
    return start_engine(tls=server_context(first))


@pytest.fixture
def start_tls_router(cleanup, tmp_path, authority, first):
    def start(engine, pair=first, **options):
        options["engine_tls_ca"] = authority.certificate
        router = TlsRouter(tmp_path / "tls.log", worker_urls(engine), authority, pair, **options)
        cleanup.callback(lambda: print(router.output))
        cleanup.callback(router.stop)
        router.wait_until_listening()
        return router

    return start


def test_the_status_command_says_how_to_trust_a_router(
    tls_engine, start_tls_router, authority, monkeypatch
):
    router = start_tls_router(tls_engine)
    assert "trusted authority (SSL_CERT_FILE)" in run_kvroute("status", router.url).stderr
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
    result = run_kvroute("status", router.url)
    assert (result.returncode, tls_engine.url in result.stdout) == (0, True)


def test_the_official_client_streams_over_tls(tls_engine, start_tls_router):
    router = start_tls_router(tls_engine)
    transport = openai.DefaultHttpxClient(verify=router.tls, trust_env=False)
    with openai.OpenAI(
        base_url=f"{router.url}/v1", api_key="key", max_retries=0, http_client=transport
    ) as client:
        assert [model.id for model in client.models.list()] == [MODEL]
        whole = client.chat.completions.create(**chat("hello"))
        assert whole.choices[0].message.content == "Hello there"
        pieces = client.chat.completions.create(**chat("hello"), stream=True)
        assert [piece.choices[0].delta.content for piece in pieces] == ["Hello", " there"]


@pytest.mark.parametrize("version", VERSIONS)
def test_bodies_of_any_size_pass_whole(start_engine, start_tls_router, first, version):
    def converse(sizes):
        client = router.connect()
        for size in sizes:
            body = encode(chat(prose(size, size)))
            assert client.post(CHAT, body).body == body

    context = server_context(first)
    context.maximum_version = version
    router = start_tls_router(start_engine(tls=context, script=echo), threads=2)
    router.tls.maximum_version = version

    # Around the sizes of a record and of the router's reads, where bytes are left in OpenSSL.
    edges = [range(edge - 250, edge + 50, 23) for edge in (1 << 14, 1 << 15, 1 << 16, 1 << 17)]
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(converse, [*edges, [12_000_000]]))


def test_pipelined_requests_are_all_answered(tls_engine, start_tls_router):
    tls_engine.script = echo
    bodies = [encode(chat(prose(n, 9000))) for n in range(12)]
    client = start_tls_router(tls_engine).connect()
    client.send(b"".join(request_bytes("POST", CHAT, body) for body in bodies))
    assert [client.read_response().body for _ in bodies] == bodies


def test_a_slow_reader_slows_the_engine_and_misses_nothing(tls_engine, start_tls_router):
    pieces = [prose(n, 100_003).encode() for n in range(8)] * 50
    sent = []

    def flood(exchange):
        exchange.start_stream(content_type="application/octet-stream")
        for piece in pieces:
            exchange.send(piece)
            sent.append(piece)
        exchange.finish()

    def has_stalled():
        before = len(sent)
        for _ in range(10):
            router.get("/health")
        return len(sent) == before

    tls_engine.script = flood
    router = start_tls_router(tls_engine, threads=1)
    response = router.begin(CHAT, BODY).read_head()
    wait_until(has_stalled, "the engine to be held up")
    assert len(sent) < len(pieces)
    assert response.body == b"".join(pieces)


@pytest.mark.skipif(SANITIZED, reason="measures memory")
def test_an_idle_connection_holds_no_record_buffers(engine, start_tls_router):
    router = start_tls_router(engine, threads=1)
    router.get("/health")
    before = router.resident_bytes()
    for _ in range(200):
        assert router.connect().request("GET", "/health").status == 200
    assert (router.resident_bytes() - before) / 200 < 24_000


def test_only_a_whole_reply_ends_with_the_closing_alert(engine, start_tls_router):
    def break_off(exchange):
        exchange.start_stream(content_type="text/plain")
        exchange.send(b"half")
        exchange.drop()

    def ask():
        client = router.connect()
        client.send(request_bytes("POST", CHAT, chat("hi", stream=True)).replace(b"/1.1", b"/1.0"))
        return client.read_response()

    router = start_tls_router(engine)
    assert ask().body == token("Hello") + token(" there") + DONE
    engine.script = break_off
    with pytest.raises(ssl.SSLError, match="EOF"):
        ask()


def test_clients_that_do_not_shake_hands_are_dropped(engine, start_tls_router):
    router = start_tls_router(engine, client_timeout=0.3)
    for opening in (b"", b"\x16\x03\x01\x02\x00\x01", request_bytes("GET", "/health")):
        with Client(router.host, router.port) as client:
            client.send(opening)
            assert client.closed_by_peer()
    assert router.get("/health").status == 200


def test_the_metrics_port_stays_plain(engine, start_tls_router):
    router = start_tls_router(engine, prometheus_host="127.0.0.1", prometheus_port=0)
    port = int(router.wait_for_output(r"metrics on http://\S+:(\d+)")[1])
    with Client("127.0.0.1", port) as client:
        assert client.request("GET", "/metrics").status == 200


class Secret:
    """Files as Kubernetes mounts them: links through one link, which is replaced."""

    def __init__(self, folder, pair):
        self._folder, self._versions = folder, 0
        self.pair = Pair(folder / "tls.crt", folder / "tls.key")
        for path in self.pair:
            path.symlink_to(f"..data/{path.name}")
        self.update(pair)

    def update(self, pair):
        self._versions += 1
        version = self._folder / f"..{self._versions}"
        version.mkdir()
        for path, source in zip(self.pair, pair, strict=True):
            (version / path.name).write_bytes(source.read_bytes())
        (self._folder / "..next").symlink_to(version)
        (self._folder / "..next").replace(self._folder / "..data")


def test_a_changed_certificate_is_served_unasked(engine, start_tls_router, tmp_path, first, second):
    secret = Secret(tmp_path, first)
    router = start_tls_router(engine, secret.pair)
    earlier = router.connect()
    secret.update(second)
    router.wait_for_output("reloaded the TLS files for clients")
    assert (earlier.peer_name(), router.connect().peer_name()) == ("first", "second")
    assert earlier.post(CHAT, BODY).status == 200


def test_sighup_reloads_and_a_bad_pair_is_not_taken(
    engine, start_tls_router, tmp_path, first, second
):
    secret = Secret(tmp_path, first)
    router = start_tls_router(engine, secret.pair)
    router.send_signal(signal.SIGHUP)
    router.wait_for_output("reloaded the TLS files for clients")

    secret.update(Pair(second.certificate, first.key))
    router.send_signal(signal.SIGHUP)
    router.wait_for_output("keeping the old TLS files for clients: --tls-key: .*mismatch")
    assert router.connect().peer_name() == "first"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--tls-cert {cert}", "--tls-cert needs --tls-key"),
        ("--engine-tls-key {key}", "--engine-tls-key needs --engine-tls-cert"),
        ("--tls-cert {cert}.gone --tls-key {key}", "--tls-cert: cannot read {cert}.gone: No such"),
        ("--tls-cert {key} --tls-key {key}", "--tls-cert: {key} is not a usable PEM certificate"),
        ("--tls-cert {cert} --tls-key {other}", "--tls-key: {other} is not the certificate's key"),
        ("--engine-tls-ca {key}", "--engine-tls-ca: {key} is not a PEM bundle"),
    ],
)
def test_bad_files_stop_the_start(engine, first, second, arguments, complaint):
    paths = {"cert": first.certificate, "key": first.key, "other": second.key}
    flags = [word.format(**paths) for word in arguments.split()]
    result = run_kvroute(*worker_urls(engine), "--host", "127.0.0.1", "--port", 0, *flags)
    assert result.returncode == 1
    assert complaint.format(**paths) in result.stderr


@pytest.mark.parametrize(("host", "sent"), [("localhost", "localhost"), ("127.0.0.1", None)])
def test_only_a_name_is_sent_as_sni(start_engine, start_router, authority, first, host, sent):
    names = set()
    context = server_context(first)
    context.sni_callback = lambda _socket, name, _context: names.add(name)
    engine = start_engine(tls=context)
    engine.url = f"https://{host}:{engine.port}"

    client = start_router(worker_urls(engine), engine_tls_ca=authority.certificate).connect()
    assert [client.post(CHAT, BODY).status for _ in range(3)] == [200] * 3
    assert len({exchange.link for exchange in engine.exchanges}) == 1
    assert engine.probes["/health"]
    assert names == {sent}


def test_the_systems_authorities_are_the_default(tls_engine, start_router, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
    assert start_router(worker_urls(tls_engine)).served_by(CHAT, BODY) == tls_engine.url


def test_a_key_validator_is_judged_by_the_systems_authorities_and_not_the_engines(
    tls_engine, start_engine, start_router, authority, first, tmp_path, monkeypatch
):
    public = Authority(tmp_path, "public")
    monkeypatch.setenv("SSL_CERT_FILE", str(public.certificate))
    for pair, status in ((public.issue("validator"), 200), (first, 503)):
        router = start_router(
            worker_urls(tls_engine),
            engine_tls_ca=authority.certificate,
            api_key_validation_urls=start_engine(tls=server_context(pair), script=echo).url,
        )
        assert router.post(CHAT, BODY, {"Authorization": "Bearer a"}).status == status


def test_an_unknown_authority_is_not_trusted(tls_engine, start_router):
    router = start_router(worker_urls(tls_engine))
    router.wait_for_output("not from a trusted authority")
    assert router.post(CHAT, BODY).status in (502, 503)
    assert not tls_engine.exchanges and not tls_engine.probes


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_a_certificate_for_another_host_is_refused(start_engine, start_router, authority, host):
    pair = authority.issue("elsewhere", valid_for="DNS:elsewhere.invalid,IP:127.0.0.9")
    engine = start_engine(tls=server_context(pair))
    engine.url = f"https://{host}:{engine.port}"
    router = start_router(worker_urls(engine), engine_tls_ca=authority.certificate)
    router.wait_for_output("for another name or address")
    assert not engine.probes


def test_a_client_certificate_is_shown(start_engine, start_router, authority, first, second):
    engine = start_engine(tls=server_context(first, clients_of=authority))
    trusting = [*worker_urls(engine), "--engine-tls-ca", authority.certificate]
    start_router(trusting).wait_for_output("wants a TLS client certificate")
    assert not engine.probes

    router = start_router(trusting, engine_tls_cert=second.certificate, engine_tls_key=second.key)
    assert router.served_by(CHAT, BODY) == engine.url


def test_a_rejected_handshake_is_a_failure_to_connect(start_engine, start_router, authority, first):
    context = server_context(first)
    engine = start_engine(tls=context)
    router = start_router(worker_urls(engine), engine_tls_ca=authority.certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    assert_error(router.post(CHAT, BODY), 502, "could not connect.*client certificate")


def test_the_handshake_is_part_of_the_connect_timeout(tls_engine, start_router, authority):
    router = start_router(
        worker_urls(tls_engine), engine_tls_ca=authority.certificate, connect_timeout=0.3
    )
    tls_engine.stop()
    with reserve_port(port=tls_engine.port) as mute:
        mute.listen()
        assert_error(router.post(CHAT, BODY), 502, "could not connect.*handshake timed out")


@pytest.mark.parametrize("orderly", [True, False])
def test_a_reply_that_ends_at_the_close_needs_the_alert(
    tls_engine, start_router, authority, orderly
):
    def script(exchange):
        exchange.write(b"HTTP/1.1 200 OK\r\n\r\nall of it?")
        if orderly:
            with suppress(OSError):
                exchange.link.socket.unwrap()
        exchange.drop()

    tls_engine.script = script
    router = start_router(worker_urls(tls_engine), engine_tls_ca=authority.certificate)
    if orderly:
        assert router.post(CHAT, BODY).body == b"all of it?"
    else:
        with pytest.raises(ConnectionError):
            router.post(CHAT, BODY)
        router.wait_for_output("without TLS's closing alert")
