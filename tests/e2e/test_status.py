"""The status page's files and data, and `kvroute status`. A browser tries it in tests/real."""

import json
import re

from harness import CHAT, MODEL, assert_error, chat, hold, prose, run_kvroute, worker_urls
from harness.split import prefilled


def test_the_page_needs_nothing_from_outside(router):
    page = router.get("/kvroute/")
    assert page.headers.get("content-type") == "text/html; charset=utf-8"
    assert "default-src 'self'" in page.headers.get("content-security-policy")

    wanted = set(re.findall(r'"assets/([^"]+)"', page.body.decode()))
    served = set()
    while wanted - served:
        served.add(name := min(wanted - served))
        asset = router.get(f"/kvroute/assets/{name}")
        assert asset.status == 200
        wanted |= set(re.findall(r'from "\./([^"]+)"', asset.body.decode()))
    assert {"page.css", "page.js", "view.js"} <= served
    assert_error(router.get("/kvroute/assets/missing.js"), 404)
    assert router.get("/kvroute").headers.get("location") == "kvroute/"


def test_the_page_itself_needs_no_key_but_keeps_the_other_rules(engine, router, start_router):
    assert_error(router.get("/kvroute/", {"X-Forwarded-For": "10.0.0.1"}), 403, "--admin-key")
    locked = start_router(worker_urls(engine), admin_key="secret")
    assert locked.get("/kvroute/").status == 200
    assert_error(locked.get("/kvroute/", {"Sec-Fetch-Site": "cross-site"}), 403)


def test_the_data_follows_the_fleet(start_engines, start_router):
    busy, drained = start_engines(2)
    router = start_router(worker_urls(busy, drained), threads=2)
    router.post("/kvroute/drain", {"url": drained.url})
    for _ in range(2):
        router.post(CHAT, chat(prose(1, 4000), stream=True))
    router.post(CHAT, b"{")
    busy.script = hold
    router.begin(CHAT, chat("Hello"))
    for _ in range(3):
        busy.next_exchange()

    status = router.get("/kvroute/status").json()
    assert (status["successes"], status["failures"], status["in_flight"]) == (2, 1, 1)
    assert sum(status["first_token_s"]["counts"]) == 2
    assert {row["reason"]: row["value"] for row in status["decisions"]} == {
        "cache_hit": 1,
        "load_aware": 2,
    }
    rows = {row["url"]: row for row in status["engines"]}
    assert (rows[drained.url]["state"], rows[drained.url]["cache_held_tokens"]) == ("drained", 0)
    assert (rows[busy.url]["state"], rows[busy.url]["in_flight"]) == ("ready", 1)
    assert rows[busy.url]["models"] == [MODEL]
    assert 1000 <= rows[busy.url]["cache_held_tokens"] < 1100


def test_a_drained_engine_shows_that_it_has_stopped_and_a_shutdown_warns_of_it(
    engine, start_router
):
    router = start_router(worker_urls(engine), health_check_interval_secs="50ms")
    router.post("/kvroute/drain", {"url": engine.url})
    engine.stop()
    router.wait_for_engines()
    (row,) = router.get("/kvroute/status").json()["engines"]
    assert (row["state"], row["health"]) == ("drained", "unhealthy")
    assert re.search(r"drained .*\(also unhealthy\)", run_kvroute("status", router.url).stdout)
    router.stop()
    assert f"{engine.url} is drained, and will get requests again after a restart" in router.output


def test_a_split_fleets_legs_have_their_policies_and_reasons(start_engine, start_router):
    roles = ["--prefill", start_engine(script=prefilled).url, "--decode", start_engine().url]
    router = start_router(["--vllm-pd-disaggregation", *roles], decode_policy="random")
    router.served_by(CHAT, chat("Hello"))
    text = run_kvroute("status", router.url).stdout
    assert "prefill by least_delay, decode by random" in text
    assert "prefill least_delay load_aware" in text and "decode random random" in text
    (told,) = router.get("/kvroute/decisions").json()["decisions"]
    assert [attempt["policy_reason"] for attempt in told["attempts"]] == ["load_aware", "random"]


def test_decisions_are_found_by_an_id_or_its_start(router):
    def found(query):
        decisions = router.get(f"/kvroute/decisions?{query}").json()["decisions"]
        return [decision["request_id"] for decision in decisions]

    for name in ("a", "ab", "."):
        router.post(CHAT, chat("Hello"), {"X-Request-Id": name})
    assert (found("id=a"), found("id_prefix=a"), found("id=.")) == (["a"], ["ab", "a"], ["."])
    assert (found("id_prefix=abc"), len(found("id_prefix="))) == ([], 3)


def test_the_command_shows_the_fleet_with_names_as_text(start_engine, start_router):
    engine = start_engine(models=["clear\x1b[2J\x9b2Jscreen"])
    router = start_router(worker_urls(engine))
    router.post(CHAT, chat("Hello", model=engine.models[0]))

    result = run_kvroute("status", f"{router.url}/kvroute/")
    assert result.returncode == 0, result.stderr
    assert re.search(
        rf"{engine.url} +whole +ready .* clear\\u001b\[2J\\u009b2Jscreen", result.stdout
    )
    assert re.search(r"100% +1  least_delay primary load_aware", result.stdout)
    assert json.loads(run_kvroute("status", "--json", router.url).stdout)["successes"] == 1


def test_the_command_gives_no_figure_for_a_cache_that_is_not_tracked(engine, start_router):
    for explained, held in ((None, "-"), (True, "0")):
        router = start_router(worker_urls(engine), policy="random", explain_misses=explained)
        assert re.search(rf"ready( +0){{3}} +{held} ", run_kvroute("status", router.url).stdout)


def test_the_command_says_why_it_has_nothing_to_show(engine, start_router, monkeypatch):
    router = start_router(worker_urls(engine), admin_key="secret")

    def refusal(*arguments):
        result = run_kvroute("status", *arguments)
        assert (result.returncode > 0, result.stdout) == (True, "")
        return result.stderr

    assert "KVROUTE_ADMIN_KEY" in refusal(router.url)
    assert "--verbose" in refusal(router.url, "--verbose")
    assert "is not kvroute" in refusal(engine.url)
    engine.stop()
    assert "cannot reach" in refusal(engine.url)
    monkeypatch.setenv("KVROUTE_ADMIN_KEY", "wrong")
    assert "refuses the key" in refusal(router.url)
    monkeypatch.setenv("KVROUTE_ADMIN_KEY", "secret")
    assert run_kvroute("status", router.url).returncode == 0
