"""Who a request's tenant is, what the tenant may use, and what the engine is told."""

import hashlib
import re

import pytest

from harness import (
    CHAT,
    MODEL,
    assert_error,
    chat,
    prose,
    reply_with,
    run_kvroute,
    static_backends,
    worker_urls,
)
from harness.tenants import all_metrics, ask, key_of, listing, used

pytest_plugins = ["harness.tenants"]

GATEWAY = {"tenant_header": "x-team", "tenant_header_allow": "127.0.0.1"}
TWO = "tenants:\n  - name: ann\n    keys: [sk-ann]\n  - name: bob\n    keys: [sk-bob]\n"


def admitted(router):
    return {name for name in ("ann", "bob", "cy") if ask(router, name).status == 200}


def test_a_key_names_its_tenant_and_goes_no_further(engine, serve_tenants):
    key, digest = re.fullmatch(
        r"key: (\S+)\nkey_sha256: (\S+)\n", run_kvroute("keygen").stdout
    ).groups()
    assert digest == hashlib.sha256(key.encode()).hexdigest()
    assert key not in run_kvroute("keygen").stdout

    contents = listing(ann={"key_sha256": digest.upper()})
    router = serve_tenants(contents, api_key="sk-engines", client_api_keys="sk-plain")
    for headers in key_of("ann"), {"x-api-key": key}, key_of("plain"):
        assert router.post(CHAT, chat("hi"), headers).status == 200
        sent = engine.next_exchange().headers
        assert (sent.get("authorization"), sent.get("x-api-key")) == ("Bearer sk-engines", None)
    assert used(router, "ann", "requests") == 2
    for headers in {}, key_of("bob"), {"x-api-key": digest}:
        assert_error(router.post(CHAT, chat("hi"), headers), 401)


def test_a_plain_keys_request_passes_untouched(engine, serve_tenants):
    router = serve_tenants(TWO, client_api_keys="sk-plain")
    fields = {"stream": True, "priority": -5, "cache_salt": "mine"}
    response = ask(router, "plain", **fields)
    assert engine.next_exchange().json() == chat("hi", **fields)
    assert response.headers.get("x-ratelimit-limit-requests") is None


def test_a_key_expires(serve_tenants):
    old = {"key": "sk-old", "expires": "2020-01-31T17:00:00+01:00"}
    ann = {"keys": [old, {"key": "sk-new", "expires": "2999-01-31"}]}
    router = serve_tenants(listing(ann=ann, bob={"expires": "2020-01-31"}))
    assert ask(router, "new").status == 200
    for name in "old", "bob":
        assert_error(ask(router, name), 401, "expired")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("wieght: 2", "unknown setting 'wieght'"),
        ("sk-secret-key:", "unknown setting;"),
        ("<<: {weight: 2}", "merge key"),
        ("weight: 0", "at least"),
        ("tokens_per_day: 1,000", "whole number"),
        ("requests_per_minute:", "single value"),
        ("class: gold", "interactive, standard or background"),
        ("models: a, b", "list of names"),
        ("expires: 31/01/2030", "such as 2030-01-31"),
        ("expires: 2030-02-30", "such as 2030-01-31"),
        ("key_sha256: sk-secret-key", "64 hexadecimal digits"),
        ("key_sha256: " + hashlib.sha256(b"sk-ann").hexdigest(), "on line 3 too"),
    ],
)
def test_a_bad_file_names_the_line(engine, tenants_file, line, cause):
    tenants_file.write(f"{TWO}    {line}\n")
    result = run_kvroute("check", *worker_urls(engine), "--tenants-file", tenants_file.path)
    assert result.returncode != 0
    assert "tenants.yaml, line 6: " in result.stderr and cause in result.stderr
    assert "sk-" not in result.stderr


def test_check_warns_of_a_model_that_nothing_serves(engine, tenants_file):
    tenants_file.write(listing(ann={"models": [MODEL, "short", "mistyped"]}))
    flags = ["--tenants-file", tenants_file.path, "--static-aliases", f"short:{MODEL}"]
    result = run_kvroute("check", *static_backends(engine), *flags)
    assert re.findall(r"the tenant ann may use '(.*)'", result.stderr) == ["mistyped"]


def test_a_reload_follows_the_file_and_keeps_the_counts(serve_tenants, tenants_file):
    router = serve_tenants(TWO)
    assert admitted(router) == {"ann", "bob"}
    tenants_file.write("\ufeff" + TWO.replace("bob", "cy").replace("\n", " \r\n"))
    router.wait_for_output("reloaded the settings")
    assert admitted(router) == {"ann", "cy"}
    assert used(router, "ann", "requests") == 2


@pytest.mark.parametrize(
    "broken",
    [
        TWO.replace("sk-bob", "sk-cy") + "    weight: heavy\n",
        TWO.replace("keys: [sk-bob]", "keys: [ # sk-bob"),
        TWO.replace("[sk-ann]", "[sk-ann]\n    class: gold") + "    expires: 2020-01-01\n",
    ],
    ids=["bad value", "bad syntax", "expiry"],
)
def test_revocation_does_not_wait_on_a_fault_in_the_file(serve_tenants, tenants_file, broken):
    router = serve_tenants(TWO)
    assert "line" in tenants_file.reload(router, broken)
    assert admitted(router) == {"ann"}
    assert tenants_file.reload(router, TWO) is None
    assert admitted(router) == {"ann", "bob"}


def test_revocation_does_not_wait_on_a_fault_elsewhere(serve_tenants, tenants_file, tmp_path):
    (keys := tmp_path / "keys").write_text("sk-plain\n")
    router = serve_tenants(TWO, client_api_keys_file=keys)
    keys.write_text("two words\n")
    router.wait_for_output("keeping the old settings")
    assert "keys, line 1" in tenants_file.reload(router, listing(ann={}))
    assert admitted(router) == {"ann"}


def test_a_gateway_names_any_tenant_if_there_is_no_file(engine, start_router):
    router = start_router(worker_urls(engine), **GATEWAY)
    assert router.post(CHAT, chat("hi"), {"X-Team": 'a"b'}).status == 200
    assert used(router, 'a"b', "requests") == 1
    for headers in [("x-team", "ann"), ("x-team", "bob")], {"x-team": ""}, {"x-team": "n" * 65}:
        assert_error(router.post(CHAT, chat("hi"), headers), 403, "tenant-header")


def test_a_file_bounds_the_names_that_a_gateway_may_give(serve_tenants, tenants_file):
    router = serve_tenants(TWO, **GATEWAY)

    def status(name):
        return router.post(CHAT, chat("hi"), {"x-team": name}).status

    assert [status("ann"), status("cy"), router.post(CHAT, chat("hi")).status] == [200, 403, 401]
    tenants_file.reload(router, TWO + "  - name: '*'\n    requests_per_minute: 1\n")
    assert [status(name) for name in ("cy", "cy", "di", "ann", "*")] == [200, 429, 200, 200, 403]


def test_the_header_is_believed_only_from_listed_addresses(engine, serve_tenants):
    router = serve_tenants(TWO, **GATEWAY | {"tenant_header_allow": "127.0.0.2"})
    assert_error(router.post(CHAT, chat("hi"), {"x-team": "ann"}), 401)
    assert ask(router, "bob", {"x-team": "ann"}).status == 200
    assert (used(router, "ann", "requests"), used(router, "bob", "requests")) == (0, 1)

    result = run_kvroute("check", *worker_urls(engine), "--tenant-header", "x-team")
    assert "--tenant-header-allow" in result.stderr


def test_a_tenant_sees_and_uses_only_its_models(start_engine, serve_tenants):
    engine = start_engine(models=[MODEL, "large"])
    router = serve_tenants(listing(ann={"models": [MODEL]}, bob={}), worker_urls(engine))

    def listed(name):
        return {card["id"] for card in router.get("/v1/models", key_of(name)).json()["data"]}

    assert (listed("ann"), listed("bob")) == ({MODEL}, {MODEL, "large"})
    assert_error(router.get("/v1/models/large", key_of("ann")), 404)
    for fields in {"model": "large"}, {"model": None}, {"lora_path": "large"}:
        assert_error(ask(router, "ann", **fields), 403, "model")
    assert engine.exchanges == []
    assert ask(router, "ann").status == ask(router, "bob", model="large").status == 200


def test_an_isolated_tenant_shares_no_cache(engine, serve_tenants):
    isolated = {"isolate_cache": True}
    router = serve_tenants(listing(ann=isolated, bob=isolated, cy={}), client_api_keys="sk-plain")

    def send(name, **fields):
        """The salt that the engine gets, and whether the router expects a cached prompt."""
        assert router.post(CHAT, chat(prose(1, 8000), **fields), key_of(name)).status == 200
        decision = router.get("/kvroute/decisions?limit=1").json()["decisions"][0]
        salt = engine.next_exchange().json().get("cache_salt")
        return salt, decision["predicted_cached_tokens"] > 0

    engine.script = reply_with({})
    assert [send("cy"), send("plain")] == [(None, False), (None, True)]
    salt, is_cached = send("ann")
    assert salt and not is_cached and send("ann") == (salt, True)

    others = [send("bob"), send("ann", cache_salt="own"), send("cy", cache_salt=[salt])]
    others += [send(name, cache_salt=salt) for name in ("bob", "cy", "plain")]
    assert not any(is_cached for _, is_cached in others)
    assert len({salt, *(other for other, _ in others)}) == 7


def test_an_isolated_tenant_is_refused_where_vllm_takes_no_salt(serve_tenants):
    path = "/cohere/v2/chat"
    router = serve_tenants(listing(ann={"isolate_cache": True}, bob={}))
    assert_error(router.post(path, chat("hi"), key_of("ann")), 403, "isolate_cache")
    assert router.post(path, chat("hi"), key_of("bob")).status == 200


def test_no_label_gets_a_body_past_the_rules(engine, serve_tenants):
    router = serve_tenants(listing(ann={"isolate_cache": True}))
    assert_error(ask(router, "ann", {"Content-Encoding": "unknown"}), 415)
    labelled = key_of("ann") | {"Content-Type": "application/x+json"}
    assert router.post("/invocations", chat("hi", priority=-9), labelled).status == 200
    assert set(engine.next_exchange().json()) == {"model", "messages", "cache_salt"}


@pytest.mark.parametrize(
    ("owner", "heeds", "policy_name", "in_body"),
    [
        ("vllm", False, None, [None] * 3),
        ("vllm", False, "priority", [-1, 0, 1]),
        ("sglang", False, None, [None] * 3),
        ("sglang", True, None, [1, 0, -1]),
    ],
)
def test_the_engine_hears_the_class_and_not_the_client(
    engine, serve_tenants, owner, heeds, policy_name, in_body
):
    cards = [card | {"owned_by": owner} for card in engine.cards()]
    engine.routes["/v1/models"] = reply_with({"data": cards})
    engine.routes["/server_info"] = reply_with({"enable_priority_scheduling": heeds})
    classes = ["interactive", "standard", "background"]
    contents = listing(**{name: {"class": name} for name in classes})
    router = serve_tenants(contents, policy=policy_name, health_check_interval_secs=0.05)
    engine.wait_for_probes("/health", 2)

    for name in classes:
        ask(router, name, {"X-Vllm-Priority": -99, "X-Override-Priority": 99}, priority=-99)
    sent = engine.exchanges
    assert [exchange.json().get("priority") for exchange in sent] == in_body
    assert [exchange.headers.get("x-vllm-priority") for exchange in sent] == ["-1", "0", "1"]
    assert not any(exchange.headers.get("x-override-priority") for exchange in sent)


def test_ten_thousand_tenants_fit_in_a_file(serve_tenants):
    settings = {"weight": 2, "models": [MODEL], "requests_per_minute": 60}
    router = serve_tenants(listing(**{f"t{number}": settings for number in range(10_000)}))
    assert ask(router, "t0").status == ask(router, "t9999").status == 200
    assert len(all_metrics(router).select("kvroute_tenant_requests_total")) == 2
