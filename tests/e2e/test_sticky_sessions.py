"""sticky_least_loaded, and the table of sessions behind it."""

from collections import Counter
from urllib.parse import quote

import pytest

from harness import CHAT, chat, wait_until, worker_urls

STICKY = "sticky_least_loaded"


def place(router, name):
    return router.served_by(CHAT, chat("hello"), {"x-session-id": name})


def test_sessions_spread_evenly_and_stay(start_engines, start_router):
    router = start_router(worker_urls(*start_engines(3)), policy=STICKY)
    homes = {name: place(router, name) for name in "abcdefghi"}
    assert list(Counter(homes.values()).values()) == [3, 3, 3]
    assert {name: place(router, name) for name in reversed(homes)} == homes
    assert router.served_by(CHAT, chat("hello", user="a")) == homes["a"]
    assert router.served_by(CHAT, chat("hello", session_params={"session_id": "b"})) == homes["b"]
    router.served_by(CHAT, chat("of no session"))
    assert router.metrics().decisions() == {
        f"{STICKY}/primary/load_aware": 9,
        f"{STICKY}/primary/session_affinity": 11,
        f"{STICKY}/fallback/missing_session": 1,
    }


@pytest.mark.parametrize("name", ["a b&c", "long" * 400])
def test_a_finished_session_makes_room(start_engines, start_router, name):
    router = start_router(worker_urls(*start_engines(4)), policy=STICKY)
    for home, session in [(place(router, f"{name}{i}"), f"{name}{i}") for i in range(4)]:
        assert router.post(f"/finish_session?session_id={quote(session)}", b"").status == 200
        assert place(router, f"after {session}") == home


def test_a_session_leaves_an_unavailable_engine_for_good(start_engines, start_router):
    router = start_router(worker_urls(*start_engines(2)), policy=STICKY)
    first = place(router, "a")
    router.post("/kvroute/drain", {"url": first})
    second = place(router, "a")
    router.post("/kvroute/resume", {"url": first})
    assert place(router, "a") == second != first
    assert place(router, "b") == first


def test_an_idle_session_is_forgotten(engine, start_router, monkeypatch):
    def would_be_new():
        reply = router.post("/kvroute/explain", chat("hello"), {"x-session-id": "a"})
        return reply.json()["reason"] == "load_aware"

    monkeypatch.setenv("VLLM_ROUTER_SLL_SESSION_EXPIRATION_IN_S", "0.05")
    router = start_router(worker_urls(engine), policy=STICKY)
    place(router, "a")
    wait_until(would_be_new, "the session to expire")
