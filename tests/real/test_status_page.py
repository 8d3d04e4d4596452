"""The status page in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import CHAT, chat, prose, reply_with, worker_urls
from harness.split import ranked_metrics
from harness.waiting import PATIENCE_SECS

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def address(url):
    return url.removeprefix("http://")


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


def test_a_request_is_found_by_its_id(router, visit):
    for number in range(30):
        router.post(CHAT, chat("Hello"), {"X-Request-Id": f"id/{number}"})
    page = visit(router)
    expect(page.locator("details")).to_have_count(20)
    page.fill("#request-filter", "id/3")
    expect(page.locator("summary span:nth-child(2)")).to_have_text(["id/3"])


def test_an_engine_is_drained_and_resumed(engine, router, visit):
    page = visit(router)
    page.get_by_role("button", name="Drain").click()
    expect(page.locator("#engines tbody")).to_contain_text("drained")
    assert router.post(CHAT, chat("Hello")).status == 503
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#engines tbody")).to_contain_text("ready")
    assert router.served_by(CHAT, chat("Hello")) == engine.url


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
