"""Targets that are whole URLs, and the Host header."""

import pytest

from harness import CHAT, assert_error, chat


def test_a_whole_url_is_served_by_its_path(engine, router):
    assert router.served_by(f"{router.url}{CHAT}?a=b", chat("hello")) == engine.url
    seen = engine.next_exchange()
    assert (seen.target, seen.json()) == (f"{CHAT}?a=b", chat("hello"))
    assert seen.headers.get("host") == f"{engine.host}:{engine.port}"
    assert_error(router.get(router.url.upper()), 404, "the API is under /v1")


def test_guards_go_by_the_host_in_the_url(router):
    assert router.get(f"{router.url}/kvroute/status", {"Host": "a.invalid"}).status == 200
    assert_error(router.get("http://a.invalid/kvroute/status", {"Host": "localhost"}), 403)


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"GET /liveness HTTP/1.1", 400),
        (b"GET /liveness HTTP/1.1\r\nHost: localhost\r\nhost: localhost", 400),
        (b"GET http://ann@localhost/liveness HTTP/1.1\r\nHost: localhost", 400),
        (b"GET /liveness HTTP/1.0", 200),
        (b"GET http://localhost/liveness HTTP/1.0", 200),
    ],
)
def test_a_request_must_name_one_host(router, head, status):
    client = router.connect()
    client.send(head + b"\r\n\r\n")
    assert client.read_response().status == status
