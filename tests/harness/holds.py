"""Brings a router to the point where it holds cold prompts for room in a cache."""

import re

from .bodies import CHAT, chat, prose
from .scripts import answer, hold, vllm_metrics
from .waiting import wait_until

HELD = "kvroute_model_requests_held"
CACHE_TOKENS = 40_000

# Four of these fit in the cache, and five do not.
PROMPT_BYTES = 34_000
RESIDENTS = ["ant", "bee", "cat", "doe"]


def prompt(name, **fields):
    return chat(f"{name} {prose(name, PROMPT_BYTES)}", **fields)


def name_of(exchange):
    return re.search(rb'"content": "(\w+)', exchange.body)[1].decode()


def state_cache_size(engine, **figures):
    """Call this before the router starts."""
    cards = [card | {"max_model_len": CACHE_TOKENS} for card in engine.cards()]
    engine.routes["/v1/models"] = lambda probe: probe.reply({"data": cards})
    engine.routes["/metrics"] = vllm_metrics(blocks=CACHE_TOKENS // 16, **figures)


def waits_for(router, body):
    return router.post("/kvroute/explain", body).json()["waits_for"]


def teach_reuse(router, engine):
    """One chat keeps returning, and so the router learns that conversations are worth keeping.

    It is too short to be timed, so the router goes on believing that prefills take a while.
    """
    engine.script = answer
    for _ in range(12):
        router.served_by(CHAT, chat(prose("returning", 8000)))
        engine.next_exchange()
    engine.script = hold


def fill_cache(router, engine, fields=None, headers=()):
    """Returns the residents' open exchanges. The fields and headers go with the first of them.

    They are streams with no first token yet, so no cold prompt gets a turn without room.
    """
    exchanges = []
    for name in RESIDENTS:
        router.begin(CHAT, prompt(name, stream=True, **(fields or {})), headers)
        exchanges.append(engine.next_exchange())
        fields, headers = None, ()
    return exchanges


def begin_held(router, body, headers=()):
    """Returns the client once the router holds its request."""
    before = router.metrics().total(HELD)
    client = router.begin(CHAT, body, headers)
    wait_until(lambda: router.metrics().total(HELD) == before + 1, "the request to be held")
    return client
