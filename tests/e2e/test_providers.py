"""Models that an outside service serves. Here a scripted engine on loopback plays that service."""

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    Part,
    assert_error,
    chat,
    hold,
    multipart,
    reply_with,
    run_kvroute,
    static_backends,
    token,
    worker_urls,
)
from harness.tls import Authority, server_context

FILE = """\
external_providers:
  - name: outside
    type: openai
    api_base: {url}
    api_key_env_var: OUTSIDE_KEY
    max_retries: 1
    custom_headers:
      X-Team: blue
    models:
      - id: big
        type: chat
        aliases: [large, "big:latest"]
      - id: retired
        aliases: [old]
"""


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OUTSIDE_KEY", "sk-outside\n")


@pytest.fixture
def provider(start_engine):
    return start_engine(models=["big", "unconfigured"])


@pytest.fixture
def start(start_router, tmp_path):
    def start(provider, arguments=(), text=FILE, **options):
        path = tmp_path / "providers.yaml"
        path.write_bytes(text.format(url=provider.url).encode())
        router = start_router(arguments, external_providers_config=path, **options)
        router.wait_for_output("provider outside (has listed|lists no)")
        return router

    return start


def owners(router):
    return [(card["id"], card["owned_by"]) for card in router.get("/v1/models").json()["data"]]


def test_a_provider_gets_its_own_key_and_nothing_of_the_clients(provider, start):
    router = start(provider, api_key="engines")
    headers = {"Authorization": "Bearer mine", "X-Api-Key": "mine", "Cookie": "mine"}
    for name in ("big", "large", "big:latest"):
        router.served_by(f"{CHAT}?key=mine", chat("hi", model=name, novel=1), headers)
        seen = provider.next_exchange()
        assert (seen.target, seen.json()) == (CHAT, chat("hi", model="big", novel=1))
        assert {name.lower(): value for name, value in seen.headers} == {
            "host": provider.url.removeprefix("http://"),
            "authorization": "Bearer sk-outside",
            "x-team": "blue",
            "content-type": "application/json",
            "content-length": str(len(seen.body)),
        }
    assert router.metrics().decisions() == {}
    assert router.get("/readiness").status == router.get("/health").status == 200
    assert "sk-outside" not in router.output


def test_a_form_reaches_a_provider(provider, start):
    sound = Part("file", bytes(range(256)), "a.wav")
    start(provider).served_by("/v1/audio/transcriptions", *multipart(sound, Part("model", "large")))
    body, headers = multipart(sound, Part("model", "big"))
    seen = provider.next_exchange()
    assert (seen.body, seen.headers.get("content-type")) == (body, headers["Content-Type"])


def test_a_provider_wins_over_an_engine_and_is_listed_last(provider, start, start_engine):
    engine, rival = start_engine(), start_engine(models=["big"])
    router = start(provider, static_backends(engine, rival), static_aliases="best:large")
    assert router.served_by(CHAT, chat("hi")) == engine.url
    assert router.served_by(CHAT, chat("hi", model="best")) == provider.url
    assert provider.next_exchange().json()["model"] == "big"
    assert owners(router) == [(MODEL, "vllm")] + [
        (name, "outside") for name in ("big", "large", "big:latest")
    ]
    assert router.get("/v1/models/large").json()["owned_by"] == "outside"
    for name in ("retired", "old", "unconfigured"):
        assert_error(router.post(CHAT, chat("hi", model=name)), 404, name)


@pytest.mark.parametrize("listing", [reply_with(status=500), reply_with({"data": []})])
def test_a_failed_listing_withdraws_nothing(provider, start, listing):
    provider.routes["/v1/models"] = listing
    assert ("old", "outside") in owners(start(provider))


def test_the_providers_key_opens_only_inference(provider, start):
    router = start(provider)
    assert_error(router.post("/v1/fine_tuning/jobs", {"model": "big"}), 404)
    assert_error(router.request("DELETE", CHAT, chat("hi", model="big")), 404)
    assert provider.exchanges == []


def test_a_stream_is_relayed_as_it_comes_and_a_break_is_reported(provider, start):
    provider.script = hold
    router = start(provider)
    for ending in ("finish", "drop", "leave"):
        client = router.begin(CHAT, chat("hi", model="big", stream=True))
        exchange = provider.next_exchange()
        exchange.start_stream()
        exchange.send(token("Hi"))
        response = client.read_head()
        assert response.next_event() == token("Hi")
        if ending == "finish":
            exchange.finish(DONE)
            assert response.body == DONE
        elif ending == "drop":
            exchange.drop()
            assert b"the provider outside failed" in response.body
        else:
            client.close()
            exchange.wait_until_abandoned()
    router.wait_for_metric("kvroute_requests_in_flight", 0)
    assert len(provider.exchanges) == 3


def test_only_a_failure_to_answer_is_retried(provider, start):
    router = start(provider)
    provider.script = lambda exchange: exchange.drop()
    assert_error(router.post(CHAT, chat("hi", model="big")), 502, "provider outside")
    rehearsed = router.post("/kvroute/explain", chat("hi", model="large")).json()
    (told,) = router.get("/kvroute/decisions").json()["decisions"]
    assert (rehearsed["provider"], told["provider"]) == ("outside", "outside")
    assert len(provider.exchanges) == told["attempt_count"] == 2

    provider.exchanges.clear()
    provider.script = reply_with({"error": "slow down"}, 429, headers={"Retry-After": "7"})
    response = router.post(CHAT, chat("hi", model="big"))
    assert (response.status, response.headers.get("retry-after")) == (429, "7")
    assert len(provider.exchanges) == 1


def test_a_silent_provider_times_out(provider, start):
    provider.script = hold
    router = start(provider, text=FILE + "    timeout: '0.05'\n")
    assert_error(router.post(CHAT, chat("hi", model="big")), 504, "provider outside")


def test_a_provider_is_trusted_by_the_systems_authorities(
    start, start_engine, tmp_path, monkeypatch
):
    public, private = Authority(tmp_path, "public"), Authority(tmp_path, "private")
    monkeypatch.setenv("SSL_CERT_FILE", str(public.certificate))
    engine = start_engine(tls=server_context(private.issue("engine")))
    for authority, status in ((public, 200), (private, 502)):
        provider = start_engine(models=["big"], tls=server_context(authority.issue("provider")))
        router = start(provider, worker_urls(engine), engine_tls_ca=private.certificate)
        assert router.post(CHAT, chat("hi", model="big")).status == status


def test_a_file_as_people_save_it_works_the_same(provider, start):
    text = "\ufeff" + FILE.replace("{url}", "'{url}/v1/'").replace("\n", "\r\n")
    start(provider, text=text).served_by(CHAT, chat("hi", model="large"))
    assert provider.next_exchange().target == CHAT


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("external_providers", "providers", "line 1: expected the key external_providers"),
        ("type: openai", "type: azure", "line 3: type cannot be 'azure'"),
        ("    api_base: {url}\n", "", "line 2: api_base is missing"),
        ("{url}", "localhost", "line 4: 'localhost' is not a usable URL"),
        ("OUTSIDE_KEY", "UNSET_KEY", "line 5: the variable UNSET_KEY holds no API key"),
        ("OUTSIDE_KEY", "sk-pasted", "line 5: api_key_env_var takes the name of a variable"),
        ("max_retries: 1", "max_retries: many", "line 6: max_retries takes a number"),
        ("max_retries: 1", "retries: 1", "line 6: unknown key 'retries'"),
        ("X-Team", "Host", "line 8: 'Host' is no header that can be set"),
        ("[old]", "[large]", "line 14: 'large' already names a model of the provider outside"),
        ("[old]", "old", "line 14: aliases takes a list"),
    ],
)
def test_a_bad_file_stops_the_start(tmp_path, old, new, cause):
    path = tmp_path / "providers.yaml"
    path.write_text(FILE.replace(old, new).format(url="http://127.0.0.1:1"))
    result = run_kvroute("--external-providers-config", path, "--host=127.0.0.1", "--port=0")
    assert result.returncode != 0 and f"{path}, {cause}" in result.stderr
    assert "sk-" not in result.stderr
