"""Who may use the router: client keys, validators, web pages, and the guard on its own controls."""

import os

import openai
import pytest

from harness import (
    CHAT,
    MODEL,
    assert_error,
    chat,
    reply_with,
    run_kvroute,
    static_backends,
    wait_until,
    worker_urls,
)

DRAIN = "/kvroute/drain"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    "saved", [b"one\ntwo\n", b"\xef\xbb\xbfone\r\ntwo", b"# team\n\n  one  \n\ttwo\n\n"]
)
def test_a_client_needs_a_key_from_the_file(engine, start_router, tmp_path, saved):
    (path := tmp_path / "keys").write_bytes(saved)
    router = start_router(worker_urls(engine), client_api_keys_file=path)

    for headers in [{}, bearer("on"), bearer("one1"), bearer("# team"), {"Authorization": "one"}]:
        assert_error(router.post(CHAT, chat("hello"), headers), 401)
    assert engine.exchanges == []
    for headers in [bearer("one"), {"Authorization": "bearer two"}, {"X-Api-Key": "two"}]:
        router.served_by(CHAT, chat("hello"), headers)


@pytest.mark.parametrize(
    ("saved", "cause"), [(b"\n# none\n", "no key"), (b"ok\nmy secret\n", "line 2"), (None, "read")]
)
def test_a_bad_key_file_stops_the_start(engine, tmp_path, saved, cause):
    path = tmp_path / "keys"
    if saved:
        path.write_bytes(saved)
    result = run_kvroute(*worker_urls(engine), "--port", 0, "--client-api-keys-file", path)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "secret" not in result.stderr


def test_a_key_file_that_is_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "keys")
    result = run_kvroute("check", "--client-api-keys-file", tmp_path / "keys")
    assert result.returncode == 1
    assert "not a regular file" in result.stderr


def test_our_keys_stay_with_us_and_the_engines_key_goes_instead(engine, start_router, monkeypatch):
    monkeypatch.setenv("KVROUTE_CLIENT_API_KEYS", "sk-first, sk-second")
    router = start_router(worker_urls(engine), api_key="sk-engines", log_level="debug")

    with openai.OpenAI(base_url=f"{router.url}/v1", api_key="sk-second") as client:
        client.chat.completions.create(**chat("hello"))
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="sk-wrong").models.list()
    router.served_by(CHAT, chat("hello"), {"X-Api-Key": "sk-first"})

    for exchange in [*engine.exchanges, engine.probes["/health"][0], engine.probes["/metrics"][0]]:
        assert exchange.headers.get("authorization") == "Bearer sk-engines"
        assert exchange.headers.get("x-api-key") is None
    assert "sk-" not in router.output


def test_probes_and_the_metrics_port_need_no_key(engine, start_router):
    router = start_router(worker_urls(engine), client_api_keys="one", prometheus_port=0)
    assert [router.get(path).status for path in ("/health", "/liveness", "/readiness")] == [200] * 3
    assert [router.get(path).status for path in ("/metrics", "/v1/models")] == [401] * 2

    router.port = int(router.wait_for_output(r"serving metrics on \S+:(\d+)")[1])
    assert router.metrics().value("vllm_router_request_errors_total", error_type="denied") == 2


def test_a_stranger_is_refused_before_the_body_is_read(engine, start_router):
    client = start_router(worker_urls(engine), client_api_keys="one").connect()
    client.send(f"POST {CHAT} HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n".encode())
    assert_error(client.read_response(), 401)


def accept_only(key):
    def script(exchange):
        exchange.reply(b"{}", 200 if exchange.headers.get("authorization") == key else 401)

    return script


def test_validators_are_asked_in_turn_and_their_verdict_is_kept(engine, start_engine, start_router):
    first, second = (start_engine(script=accept_only(f"Bearer {key}")) for key in "ab")
    urls = [f"{first.url}/check/v1/?scope=llm", f"{second.url}/check"]
    router = start_router([*worker_urls(engine), "--api-key-validation-urls", *urls])

    for _ in range(3):
        router.served_by(CHAT, chat("hello"), bearer("b"))
        assert_error(router.post(CHAT, chat("hello"), bearer("c")), 401)
    assert_error(router.post(CHAT, chat("hello")), 401)

    assert [exchange.target for exchange in first.exchanges] == ["/check/v1/?scope=llm"] * 2
    assert len(second.exchanges) == 2
    assert {exchange.headers.get("authorization") for exchange in engine.exchanges} == {"Bearer b"}


def test_a_verdict_expires_and_an_outage_is_no_verdict(engine, start_engine, start_router):
    validator = start_engine(script=reply_with(status=500))
    router = start_router(
        worker_urls(engine), api_key_validation_urls=validator.url, api_key_cache_lifetime=0.1
    )
    assert_error(router.post(CHAT, chat("hello"), bearer("a")), 503)

    validator.script = accept_only("Bearer a")
    router.served_by(CHAT, chat("hello"), bearer("a"))
    validator.script = accept_only("Bearer b")
    wait_until(lambda: router.post(CHAT, chat("hello"), bearer("a")).status == 401, "a refusal")


def test_a_client_may_leave_while_its_key_is_checked(engine, start_engine, start_router):
    validator = start_engine(script=lambda exchange: None)
    router = start_router(worker_urls(engine), api_key_validation_urls=validator.url)
    client = router.begin(CHAT, chat("hello"), bearer("a"))
    check = validator.next_exchange()
    client.close()
    check.wait_until_abandoned()
    assert engine.exchanges == []


@pytest.mark.parametrize(
    ("listed", "origin", "allowed"),
    [
        ([], "https://a.example", "*"),
        (["https://a.example/"], "https://a.example", "https://a.example"),
        (["https://a.example"], "https://b.example", None),
    ],
)
def test_only_allowed_pages_may_read_replies(start_engine, start_router, listed, origin, allowed):
    engine = start_engine(script=reply_with(b"{}", headers={"Access-Control-Allow-Origin": "*"}))
    flags = ["--cors-allowed-origins", *listed] if listed else []
    router = start_router([*worker_urls(engine), *flags], client_api_keys="one")

    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a"}
    preflight = router.request("OPTIONS", CHAT, None, {"Origin": origin, **asked})
    replies = [router.post(CHAT, chat("hi"), {"Origin": origin, **k}) for k in (bearer("one"), {})]

    assert [reply.status for reply in (preflight, *replies)] == [200, 200, 401]
    for reply in (preflight, *replies):
        assert reply.headers.get("access-control-allow-origin") == allowed
    assert preflight.headers.get("access-control-allow-headers") == ("x-a" if allowed else None)
    assert len(engine.exchanges) == 1


def test_behind_production_stacks_flags_engines_answer_for_pages(start_engine, start_router):
    engine = start_engine(script=reply_with(b"{}", headers={"Access-Control-Allow-Origin": "x"}))
    router = start_router(static_backends(engine), client_api_keys="one")
    reply = router.post(CHAT, chat("hi"), {"Origin": "x", **bearer("one")})
    assert reply.headers.get("access-control-allow-origin") == "x"


def authorization_seen(router, engine, headers):
    router.served_by(CHAT, chat("hello"), headers)
    return engine.next_exchange().headers.get("authorization")


def test_the_engines_key_is_not_lent_to_strangers(engine, start_router, naming, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "engines")
    strangers = [{"Host": "router:8001"}, {"X-Forwarded-For": "192.0.2.1"}]
    router = start_router(naming(engine))
    assert authorization_seen(router, engine, {}) == "Bearer engines"
    for headers in strangers:
        assert authorization_seen(router, engine, headers) is None
        assert authorization_seen(router, engine, headers | {"X-Api-Key": "guess"}) is None
        assert authorization_seen(router, engine, headers | bearer("own")) == "Bearer own"
        shown = headers | {"X-Api-Key": "engines"}
        assert authorization_seen(router, engine, shown) == "Bearer engines"

    router.get("/get_model_info", strangers[0])
    assert engine.next_exchange().headers.get("authorization") is None

    lender = start_router(naming(engine), lend_api_key=True)
    assert authorization_seen(lender, engine, strangers[0]) == "Bearer engines"


def test_a_split_fleet_sends_openai_api_key_as_the_replaced_routers_do(
    start_engines, start_router, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "engines")
    prefill, decode = start_engines(2)
    flags = ["--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", decode.url]
    router = start_router(flags)
    assert authorization_seen(router, decode, {"Host": "router:8001"}) == "Bearer engines"


def test_health_names_engines_only_to_clients(start_engines, start_router, tmp_path):
    well, sick = start_engines(2)
    sick.routes["/health"] = reply_with(status=500)
    router = start_router(worker_urls(well, sick), client_api_keys="one")
    assert router.get("/health").body == b"Unhealthy servers: 1 of 2"
    assert sick.url in router.get("/health", bearer("one")).body.decode()

    (path := tmp_path / "router.yaml").write_text("{}")
    router = start_router(static_backends(well), config=path, client_api_keys="one")
    assert router.get("/health", bearer("two")).json() == {"status": "healthy"}
    assert well.url in router.get("/health", bearer("one")).body.decode()


def drain(router, engine, headers):
    return router.post(DRAIN, {"url": engine.url}, {"Host": "localhost:1", **headers})


def test_a_drained_engine_gets_nothing_until_it_is_resumed(start_engines, start_router):
    first, second = start_engines(2)
    router = start_router(worker_urls(first, second), policy="roundrobin")

    assert drain(router, first, {}).status == 200
    assert {router.served_by(CHAT, chat("hello")) for _ in range(4)} == {second.url}
    assert router.post("/kvroute/resume", {"url": first.url}, {"Host": "[::1]"}).status == 200
    assert {router.served_by(CHAT, chat("hello")) for _ in range(4)} == {first.url, second.url}

    local = {"Host": "127.0.0.1"}
    assert_error(router.post(DRAIN, {"url": first.url + "/other"}, local), 404)
    assert_error(router.post(DRAIN, {"model": MODEL}, local), 400)


@pytest.mark.parametrize(
    ("options", "headers", "status"),
    [
        ({}, {"Origin": "http://localhost:1"}, 200),
        ({}, {"Host": "rebound.example"}, 403),
        ({}, {"X-Forwarded-For": "127.0.0.1"}, 403),
        ({}, {"Origin": "https://a.example"}, 403),
        ({"admin_key": "k"}, {}, 401),
        ({"admin_key": "k", "client_api_keys": "c"}, bearer("c"), 401),
        ({"admin_key": "k", "client_api_keys": "c"}, {"Host": "a.example", **bearer("k")}, 200),
        ({"admin_key": "k"}, {"Sec-Fetch-Site": "cross-site", **bearer("k")}, 403),
        ({"admin_allow": "127.0.0.0/9"}, {"Host": "a.example"}, 200),
        ({"admin_allow": "127.128.0.0/9"}, {}, 403),
    ],
)
def test_the_routers_controls_are_guarded(engine, start_router, options, headers, status):
    router = start_router(worker_urls(engine), **options)
    reply = drain(router, engine, headers)
    assert reply.status == status
    assert reply.headers.get("access-control-allow-origin") is None
    assert router.post(CHAT, chat("hi"), bearer("c")).status == (503 if status == 200 else 200)


def test_the_guards_refusal_names_its_flags(engine, router):
    refusal = drain(router, engine, {"Via": "1.1 proxy"}).body
    assert b"--admin-key" in refusal
    assert b"--admin-allow" in refusal
