"""The status page in headless Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import CHAT, MODEL, answer, chat, hold, prose, reply_with, worker_urls
from harness.batches import Batches, line, prompt_of, repeat_prompt
from harness.holds import (
    CACHE_TOKENS,
    begin_held,
    fill_cache,
    prompt,
    state_cache_size,
    teach_reuse,
)
from harness.split import prefilled, ranked_metrics
from harness.tenants import ask, listing
from harness.waiting import PATIENCE_SECS
from harness.writers import Writer, drop

pytest_plugins = ["harness.tenants"]

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

# As long as a pod's name in a headless Service.
LONG_PATH = "/vllm-llama-3-1-70b-instruct-decode-7d9f8c6b5d-x2k4p.vllm.inference.svc.cluster.local"
LONG_MODEL = "neuralmagic/Meta-Llama-3.1-70B-Instruct-quantized.w8a8_with_a_long_suffix"

# The cells and figures that reach past the screen or their box, or whose text is cut short.
CUT_OFF = """() => [...document.querySelectorAll("td, button, #summary, .bars > *, .wraps")]
    .filter((one) => one.checkVisibility())
    .filter((one) => one.scrollWidth > one.clientWidth + 1 || one.getBoundingClientRect().right >
        (one.closest("section") ?? document.body).getBoundingClientRect().right)
    .map((one) => one.textContent)"""


def address(url):
    return url.removeprefix("http://")


def button(page, verb, engine):
    return page.get_by_role("button", name=f"{verb} {address(engine.url)}", exact=True)


def drained(router):
    return [row["url"] for row in router.get("/kvroute/status").json()["engines"] if row["drained"]]


def wait_for_poll(page):
    """Returns once a status that was asked for after this call has been drawn."""
    for _ in range(2):
        page.wait_for_event("request", lambda request: request.url.endswith("/status"))


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.fail("chromium is not on PATH", False)
    expect.set_options(timeout=1000 * PATIENCE_SECS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser, cleanup):
    """Opens the page. At the end, it must have thrown nothing and asked only its own router."""

    def open_page(router, path="/kvroute/", **options):
        page = browser.new_page(**options)
        errors, asked = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))

        def close():
            page.close()
            assert errors == []
            assert all(url.startswith(router.url) for url in asked)

        cleanup.callback(close)
        page.goto(router.url + path)
        return page

    return open_page


def test_it_shows_the_fleet_and_opens_a_request(start_engines, start_router, visit):
    router = start_router(worker_urls(*start_engines(2)))
    page = visit(router)
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#engines tbody tr")).to_have_count(2)

    holder = router.served_by(CHAT, chat(prose(1, 4000), stream=True))
    router.post(CHAT, chat(prose(1, 4000), stream=True), {"X-Request-Id": "again"})
    expect(page.locator("#hits strong")).to_have_text("50%")
    expect(page.locator("#latency strong").first).to_contain_text("s")
    expect(page.locator("#reasons")).to_contain_text("cache hit")
    expect(page.locator("#causes")).to_contain_text("From cache50%")

    row = page.locator("details", has_text="again")
    row.locator("summary").click()
    expect(row.locator("tr", has_text=f"{address(holder)} (chosen)")).to_contain_text("history")
    router.post(CHAT, chat("Hello"))
    expect(page.locator("#request-note")).to_contain_text("paused")
    expect(row.locator("table")).to_be_visible()


def test_a_policy_that_ignores_caches_shows_what_the_engines_report(engine, start_router, visit):
    router = start_router(worker_urls(engine), policy="roundrobin")
    page = visit(router)
    expect(page.locator("#causes")).to_contain_text("--explain-misses")
    usage = {"prompt_tokens": 400, "prompt_tokens_details": {"cached_tokens": 100}}
    engine.script = reply_with({"usage": usage})
    router.post(CHAT, chat("Hello"))
    expect(page.locator("#causes span.number")).to_have_text(["25%", "75%"])
    expect(page.locator("#engines tbody")).to_contain_text("– of")


def test_a_request_is_found_by_the_start_of_its_id(router, visit):
    for name in ["id/3", ".", *(f"id/3{number}" for number in range(25)), "other"]:
        router.post(CHAT, chat("Hello"), {"X-Request-Id": name})
    page = visit(router)
    ids = page.locator("summary span:nth-child(2)")
    expect(ids).to_have_count(20)
    page.locator("summary").first.click()
    for text, found in {"oth": ["other"], ".": ["."], "..": [], "%&#": []}.items():
        page.fill("#request-filter", text)
        expect(ids).to_have_text(found)
    expect(page.locator("#no-requests")).to_contain_text("starts with “%&#”")
    expect(page.locator("#connection")).to_have_text("Live")
    page.fill("#request-filter", "id/3")
    expect(ids).to_have_count(20)
    expect(ids.first).to_have_text("id/3")


def test_an_opened_request_shows_its_end_after_leaving_the_list(engine, router, visit):
    engine.script = hold
    client = router.begin(CHAT, chat("Hello"))
    exchange = engine.next_exchange()
    page = visit(router)
    page.locator("summary").press("Enter")
    expect(page.locator(".explanation")).to_contain_text("still open")
    engine.script = answer
    for _ in range(21):
        router.post(CHAT, chat("Hello"))
    answer(exchange)
    assert client.read_response().status == 200
    expect(page.locator("summary")).to_contain_text("200 success")
    expect(page.locator(".explanation")).to_contain_text("status 200")
    expect(page.locator("summary")).to_be_focused()
    expect(page.locator("th").last).to_have_text("Score")
    expect(page.locator(".explanation td").last).to_have_text(re.compile(r"^[\d.]+$"))
    expect(page.locator(".explanation")).to_contain_text("not a forecast of latency")


def test_the_headline_figures_cover_the_period_under_them(router, visit):
    def later(route):
        status = route.fetch().json()
        route.fulfill(json=status | readings[0])

    readings = [{"uptime_s": 100, "successes": 0}]
    page = visit(router)
    page.route("**/status", later)
    page.reload()
    expect(page.locator("#traffic")).to_contain_text("measuring")
    for uptime_s, figure in ((110, "12"), (160, "2")):
        readings[0] = {"uptime_s": uptime_s, "successes": 120}
        expect(page.locator("#traffic")).to_contain_text(f"last {uptime_s - 100} s")
        expect(page.locator("#traffic strong").first).to_have_text(figure)
    name = "Requests a second, last 60 s: served 2, failed 0"
    expect(page.get_by_role("img", name=name)).to_be_visible()
    page.unroute_all(behavior="ignoreErrors")


def test_a_split_fleet_shows_each_legs_policy_and_reason(start_engine, start_router, visit):
    roles = ["--prefill", start_engine(script=prefilled).url, "--decode", start_engine().url]
    router = start_router(
        ["--vllm-pd-disaggregation", *roles], prefill_policy="cache_aware", decode_policy="random"
    )
    for _ in range(2):
        router.served_by(CHAT, chat(prose(1, 4000)))
    page = visit(router)
    expect(page.locator("#summary")).to_contain_text("prefill by cache_aware, decode by random")
    expect(page.locator("#reasons")).to_contain_text("prefill: cache hit")
    expect(page.locator("#reasons")).to_contain_text("decode: random")
    page.locator("summary").first.click()
    expect(page.locator("details[open] h3").first).to_contain_text("prefill: cache hit")


def test_a_fallback_is_explained(engine, start_router, visit):
    routes = [{"name": "chat", "targets": ["absent"], "fallback": [MODEL]}]
    router = start_router(worker_urls(engine), model_routes=json.dumps(routes))
    router.served_by(CHAT, chat("Hello", model="chat"))
    expect(visit(router).locator(".explanation")).to_contain_text("route chat chose this model")


def test_a_held_request_says_what_it_waits_for(engine, start_router, visit):
    state_cache_size(engine)
    router = start_router(worker_urls(engine))
    router.wait_for_metric("kvroute_engine_cache_tokens", CACHE_TOKENS)
    teach_reuse(router, engine)
    fill_cache(router, engine)
    begin_held(router, prompt("elk"))
    page = visit(router, viewport={"width": 390, "height": 800})
    expect(page.locator("#summary")).to_contain_text(f"1 held for room in a cache ({MODEL})")
    row = page.locator("details").first
    row.locator("summary").click()
    expect(row.locator("summary")).to_contain_text("held")
    expect(row).to_contain_text(re.compile(r"Held [\d.]+ m?s for room in a cache"))
    assert page.evaluate(CUT_OFF) == []


def test_draining_a_models_last_engine_needs_consent(start_engine, start_router, visit):
    def decide(dialog):
        warnings.append(dialog.message)
        (dialog.accept if len(warnings) > 1 else dialog.dismiss)()

    first, last, other = start_engine(), start_engine(), start_engine(models=["other"])
    router = start_router(worker_urls(first, last, other))
    page, warnings = visit(router), []
    page.on("dialog", decide)
    button(page, "Drain", first).click()
    expect(button(page, "Resume", first)).to_be_visible()
    assert warnings == []

    for expected in ([first.url], [first.url, last.url]):
        with page.expect_event("dialog"):
            button(page, "Drain", last).click()
        expect(page.locator("[aria-disabled]")).to_have_count(0)
        assert drained(router) == sorted(expected)
    assert f"last engine that is serving {MODEL}." in warnings[0]
    button(page, "Resume", last).click()
    expect(button(page, "Drain", last)).to_be_visible()
    assert router.served_by(CHAT, chat("Hello")) == last.url


@pytest.mark.parametrize("filtered", ["", "ready"])
def test_a_double_click_drains_one_engine(start_engines, start_router, visit, filtered):
    engines = sorted(start_engines(3), key=lambda engine: engine.url)
    router = start_router(worker_urls(*engines))
    page = visit(router)
    page.fill("#engine-filter", filtered)
    wait_for_poll(page)
    button(page, "Drain", engines[0]).click()
    expect(button(page, "Resume", engines[0])).to_be_visible()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    wait_for_poll(page)
    assert drained(router) == [engines[0].url]


def test_rows_stay_under_the_pointer_and_keep_the_focus(start_engines, start_router, visit):
    *_, stopped = engines = sorted(start_engines(3), key=lambda engine: engine.url)
    page = visit(start_router(worker_urls(*engines), health_check_interval_secs="100ms"))
    button(page, "Drain", stopped).focus()
    button(page, "Drain", engines[0]).hover()
    stopped.stop()
    expect(page.locator("#engines tbody tr").last).to_contain_text("unhealthy")
    page.mouse.move(0, 0)
    expect(page.locator("#engines tbody tr").first).to_contain_text("unhealthy")
    expect(button(page, "Drain", stopped)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#engines tbody tr").first).to_contain_text("drained, unhealthy")


def test_a_drain_whose_reply_was_lost_is_not_called_a_failure(start_engines, start_router, visit):
    engines = start_engines(2)
    router = start_router(worker_urls(*engines))
    page = visit(router)
    page.route("**/drain", lambda route: route.abort())
    button(page, "Drain", engines[0]).click()
    expect(page.get_by_role("alert")).to_contain_text("Could not drain")
    router.post("/kvroute/drain", {"url": engines[0].url})
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_drain_that_a_restart_has_dropped_is_reported(start_engines, start_router, visit):
    engines = start_engines(2)
    router = start_router(worker_urls(*engines))
    page = visit(router)
    expect(page.get_by_text("ends when the router restarts")).to_be_visible()
    button(page, "Drain", engines[0]).click()
    expect(button(page, "Resume", engines[0])).to_be_visible()
    page.goto(router.url + "/health")
    router.stop()
    restarted = start_router(worker_urls(*engines), port=router.port)
    page.goto(router.url + "/kvroute/")
    expect(page.get_by_role("alert")).to_contain_text(f"{address(engines[0].url)} is no longer")
    page.get_by_role("button", name="Drain again").click()
    expect(page.get_by_role("alert")).to_be_hidden()
    assert drained(restarted) == [engines[0].url]


@pytest.mark.parametrize("width", [390, 1000, 1280])
def test_long_names_cut_nothing_off(start_engine, start_router, visit, width):
    engine = start_engine(models=[LONG_MODEL])
    engine.routes |= {LONG_PATH + path: script for path, script in engine.routes.items()}
    router = start_router(["--worker-urls", engine.url + LONG_PATH])
    router.served_by(CHAT, chat("Hello", model=LONG_MODEL))
    router.post("/kvroute/drain", {"url": engine.url + LONG_PATH})
    assert router.post(CHAT, chat("Hello", model=LONG_MODEL)).status == 503
    page = visit(router, viewport={"width": width, "height": 800})
    page.locator("summary").last.click()
    expect(page.locator("#engines")).to_contain_text(LONG_MODEL)
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_an_engine_in_trouble_heads_a_long_list(start_engines, start_router, visit):
    engines = sorted(start_engines(9), key=lambda engine: engine.url)
    for engine in engines[:-1]:
        engine.routes["/metrics"] = ranked_metrics(range(32))
    router = start_router(worker_urls(*engines), health_check_interval_secs="100ms")
    page = visit(router)
    expect(page.locator("#engine-count")).to_have_text("257 of 257 ready, 200 shown")
    engines[-1].stop()
    expect(page.locator("#engine-count")).to_contain_text("256 of 257 ready, 1 unhealthy")
    expect(page.locator("#engines td").first).to_have_text(address(engines[-1].url))
    assert page.locator("#engines").locator("..").bounding_box()["height"] < 500


def test_hostile_names_stay_text(start_engine, start_router, visit):
    router = start_router(worker_urls(start_engine(models=[MARKUP])))
    router.post(CHAT, chat("Hello", model=MARKUP), {"X-Request-Id": MARKUP})
    page = visit(router)
    expect(page.locator("#engines tbody")).to_contain_text(MARKUP)
    expect(page.locator("summary span", has_text=MARKUP)).to_have_count(2)
    assert page.locator("img, b").count() == 0
    assert page.title() == "kvroute"


def test_it_says_when_the_router_has_gone_and_comes_back(engine, start_router, visit):
    router = start_router(worker_urls(engine))
    page = visit(router)
    expect(page.locator("#connection")).to_have_text("Live")
    router.stop()
    expect(page.get_by_role("alert")).to_contain_text("unreachable")
    start_router(worker_urls(engine), port=router.port)
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_it_asks_for_the_admin_key(engine, start_router, visit):
    page = visit(start_router(worker_urls(engine), admin_key="secret"))
    expect(page.locator("#connection")).to_have_text("Locked")
    expect(page.locator("main")).to_be_hidden()
    page.fill("#key", "“secret”")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Wrong key.")
    page.fill("#key", "secret")
    page.keyboard.press("Enter")
    expect(page.locator("#engines")).to_contain_text(address(engine.url))


def test_it_works_under_a_prefix_on_a_phone_and_in_the_dark(engine, start_router, visit):
    router = start_router(worker_urls(engine), root_path="/llm")
    router.post(CHAT, chat("Hello"))
    backgrounds = set()
    for scheme in ("light", "dark"):
        narrow = {"width": 390, "height": 800}
        page = visit(router, "/llm/kvroute", color_scheme=scheme, viewport=narrow)
        expect(page.locator("#connection")).to_have_text("Live")
        page.locator("summary").click()
        assert page.evaluate("document.documentElement.scrollWidth") <= narrow["width"]
        for essential in (
            page.get_by_role("button", name="Drain"),
            page.get_by_text("200 success"),
        ):
            box = essential.bounding_box()
            assert box["x"] + box["width"] <= narrow["width"]
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_it_shows_the_progress_of_batch_jobs(engine, start_router, visit):
    engine.script = lambda exchange: prompt_of(exchange) == "never" or repeat_prompt(exchange)
    api = Batches(start_router(worker_urls(engine), enable_batch_api=True))
    page = visit(api.router)
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#batches")).to_be_hidden()
    expect(page.locator("#tenants")).to_be_hidden()

    job = api.start([line(name, chat(name, model=MARKUP)) for name in ("one", "two", "never")])
    expect(page.locator("#batches")).to_contain_text(f"{job}{MARKUP}, in progress2of 3")


def test_it_shows_each_tenants_usage_and_quotas(serve_tenants, visit):
    router = serve_tenants(listing(ann={"tokens_per_day": 200, "weight": 3}, **{"<b>bob</b>": {}}))
    assert [ask(router, "ann").status for _ in range(3)] == [200, 200, 429]
    page = visit(router, viewport={"width": 390, "height": 800})
    ann, bob = (page.locator("#tenants tbody tr").nth(place).locator("td") for place in (0, 1))
    usage = [MODEL, "2", "200", "64%", "40", "0", "0"]
    quota = "240 of 200 tokens per day, 1 refused"
    expect(ann).to_have_text(["ann", *usage, "standard, weight 3", quota])
    expect(bob.first).to_have_text("<b>bob</b>")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_long_names_cut_off_no_tenant_or_batch_job(start_engine, serve_tenants, visit):
    name = "search-relevance-platform-team-production"
    quotas = {"tokens_per_day": 200_000, "requests_per_minute": 600}
    engine = start_engine(models=[LONG_MODEL])
    router = serve_tenants(listing(**{name: quotas}), worker_urls(engine), enable_batch_api=True)
    assert ask(router, name, model=LONG_MODEL).status == 200
    engine.script = hold
    Batches(router, f"sk-{name}").start([line("one", chat("Hello", model=LONG_MODEL))])
    page = visit(router)
    page.locator("summary").last.click()
    expect(page.locator("details[open]")).to_contain_text(f"tenant {name}")
    for section in ("#tenants", "#batches"):
        expect(page.locator(section)).to_contain_text(LONG_MODEL)
    for width in (390, 1000, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CUT_OFF) == [], width


def test_it_shows_a_move_and_why_a_stream_could_not_move(start_engines, start_router, visit):
    engines = start_engines(2)
    Writer((4, drop), (None, None), (4, drop)).serve(*engines)
    router = start_router(worker_urls(*engines))
    router.wait_for_engines(*engines)
    router.post(CHAT, chat("Hello", stream=True), {"X-Request-Id": "first"})
    router.post(CHAT, chat("Hello", stream=True, n=2), {"X-Request-Id": "second"})

    page = visit(router)
    moved, unmoved = (
        page.locator("details").filter(has=page.get_by_label(f"Request {name},"))
        for name in ("first", "second")
    )
    moved.locator("summary").click()
    expect(moved.locator("summary")).to_contain_text("200 success, moved")
    expect(moved.locator("h3")).to_have_count(2)
    expect(moved).to_contain_text("took over the broken stream after 4 tokens")
    expect(unmoved).to_contain_text("could not move: several choices")
    assert page.evaluate(CUT_OFF) == []
