"""A web page cannot use the router through a browser that is inside the network."""

import pytest

from harness import CHAT, assert_error, chat, worker_urls

ADVICE = "--cors-allowed-origins"
CROSS_SITE = {"Origin": "https://other.example", "Content-Type": "text/plain"}
REBOUND = {"Host": "rebound.example:8001"}

# Over plain HTTP, a browser's same-origin GET has neither Origin nor Sec-Fetch-Site.
FOREIGN_GETS = [
    CROSS_SITE,
    {"Origin": "null"},
    {"Origin": "http://localhost:3000"},
    {"Sec-Fetch-Site": "cross-site"},
    REBOUND | {"Sec-Fetch-Site": "same-origin"},
    REBOUND | {"User-Agent": "Mozilla/5.0"},
    REBOUND | {"User-Agent": "curl/8", "Accept-Language": "*"},
    {"Host": "127.0.0.1.rebound.example", "User-Agent": "Mozilla/5.0"},
]
FOREIGN_POSTS = [CROSS_SITE, REBOUND | {"Origin": "http://rebound.example:8001"}]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(
    "options", [{}, {"api_key": "engines"}, {"cors_allowed_origins": "https://ours.example"}]
)
def test_a_foreign_page_without_a_key_is_refused(engine, start_router, naming, options):
    router = start_router(naming(engine), **options)
    for page in FOREIGN_POSTS:
        for key in {}, {"X-Api-Key": "made-up"}:
            assert_error(router.post(CHAT, chat("hello"), page | key), 403, ADVICE)
        assert_error(router.post("/tokenize", chat("hello"), page | bearer("made-up")), 403, ADVICE)
    for page in FOREIGN_GETS:
        for key in {}, bearer("made-up"):
            assert_error(router.get("/workers", page | key), 403, ADVICE)
    assert engine.exchanges == []


def test_a_key_that_nobody_would_check_is_no_key(engine, router):
    assert_error(router.post(CHAT, chat("hello"), CROSS_SITE | bearer("made-up")), 403, ADVICE)


def test_a_page_may_bring_its_own_key(engine, start_router, naming):
    router = start_router(naming(engine), api_key="engines")
    router.served_by(CHAT, chat("hello"), CROSS_SITE | bearer("own"))
    assert engine.next_exchange().headers.get("authorization") == "Bearer own"
    assert router.get("/v1/models", CROSS_SITE | bearer("engines")).status == 200


@pytest.mark.parametrize(
    "listed", [["*"], ["https://other.example/", "http://rebound.example:8001"]]
)
def test_a_listed_page_needs_no_key(engine, start_router, naming, listed):
    router = start_router([*naming(engine), "--cors-allowed-origins", *listed])
    for page in FOREIGN_POSTS:
        router.served_by(CHAT, chat("hello"), page)
    assert router.get("/workers", REBOUND | {"User-Agent": "Mozilla/5.0"}).status == 200


def test_programs_and_the_address_bar_are_not_taken_for_pages(engine, start_router, naming):
    router = start_router(naming(engine))
    named = {"Host": "llm.example.com"}
    browser = {"User-Agent": "Mozilla/5.0", "Accept-Language": "en"}
    for headers in [
        named,
        named | {"User-Agent": "node", "Accept-Language": "*", "Sec-Fetch-Mode": "cors"},
        named | browser | {"Sec-Fetch-Site": "none"},
        *({"Host": host} | browser for host in ("192.0.2.1:8001", "[::1]:8001", "gpu-1")),
        {"Host": "localhost:1", "Origin": "http://localhost:1"},
    ]:
        assert router.get("/v1/models", headers).status == 200, headers
    router.served_by(CHAT, chat("hello"), named | browser)


def test_a_page_learns_no_engine_from_health_or_the_metrics_port(engine, start_router, naming):
    router = start_router(naming(engine), client_api_keys="one")
    router.port = int(router.wait_for_output(r"serving metrics on \S+:(\d+)")[1])
    for page in FOREIGN_GETS:
        assert_error(router.get("/metrics", page), 403, ADVICE)
    assert engine.url in router.get("/metrics").body.decode()

    router = start_router(worker_urls(engine), health_check_interval_secs=0.02)
    engine.close()
    router.wait_until(lambda: engine.url in router.get("/health").body.decode(), "a sick engine")
    assert router.get("/health", CROSS_SITE).body == b"Unhealthy servers: 1 of 1"


@pytest.mark.parametrize(
    ("options", "key", "status"),
    [
        ({}, {}, 403),
        ({"cors_allowed_origins": "*"}, {}, 403),
        ({"cors_allowed_origins": "http://rebound.example:8001"}, {}, 200),
        ({"admin_key": "k"}, {}, 401),
        ({"admin_key": "k"}, bearer("k"), 200),
    ],
)
def test_a_rebound_page_in_an_allowed_network_is_no_operator(
    engine, start_router, options, key, status
):
    router = start_router(worker_urls(engine), admin_allow="127.0.0.0/8", **options)
    page = REBOUND | {"User-Agent": "Mozilla/5.0"} | key
    assert router.get("/kvroute/status", page).status == status
    page["Origin"] = "http://rebound.example:8001"
    assert router.post("/kvroute/drain", {"url": engine.url}, page).status == status
