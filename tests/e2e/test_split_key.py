"""The prefill policy and the decode policy are given the key that a plain fleet's would be.

A key cannot be seen, but its effects can. The same requests go through a split fleet and through
two plain fleets, one of its prefill engines and one of its decode engines.
"""

import json
import random
from collections import Counter
from typing import NamedTuple

import pytest

from harness import CHAT, MODEL, POLICIES, chat, message, prose, reserve_port, worker_urls
from harness.split import NIXL, SGLANG, legs_counted

pytest_plugins = ["harness.split"]

SEED = 20240607
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {}}}]

# Policies whose choice follows from the requests so far, when these come one at a time.
REPEATABLE = ["consistent_hash", "rendezvous_hash", "cache_aware", "roundrobin", "priority"]
# These read clocks or dice when they have no key to go by.
OTHERS = [policy for policy in POLICIES if policy not in REPEATABLE]


class Request(NamedTuple):
    target: str
    body: str
    headers: dict
    meaning: int  # Requests with the same number differ only in what is no part of a key.
    has_prompt: bool
    has_session: bool


def prompts(rng):
    """One new prompt in each form that takes two legs, and whether it says anything."""

    def text():
        return prose(rng.random(), rng.randrange(600, 1500))

    def ids():
        return [rng.randrange(50_000) for _ in range(300)]

    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": text()}}
    turns = [text(), message("assistant", None, tool_calls=[call]), message("tool", text())]
    yield CHAT, chat(text()), True
    yield CHAT, chat(*turns, tools=TOOLS), True
    yield CHAT, chat(message("user", [{"type": "text", "text": text()}])), True
    yield "/v1/completions", {"prompt": text()}, True
    yield "/v1/completions", {"prompt": [text(), text()]}, True
    yield "/v1/completions", {"prompt": ids()}, True
    yield "/v1/responses", {"instructions": text(), "input": text()}, True
    yield "/v1/messages", chat(text(), system=text()), True
    yield "/generate", {"text": text()}, True
    yield "/generate", {"input_ids": ids()}, True
    yield "/inference/v1/generate", {"token_ids": ids()}, True
    yield "/cohere/v2/chat", chat(text()), True
    yield CHAT, chat(), False
    yield "/v1/completions", {"prompt": ""}, False


def session(rng):
    """Body fields and headers that name a session in one of the ways that policies read."""
    name = f"session-{rng.randrange(10**6)}"
    return rng.choice(
        [
            ({"session_params": {"session_id": name}}, {}),
            ({"user": name}, {}),
            ({"session_id": name}, {}),
            ({}, {"X-Session-Id": name}),
            ({}, {"X-Request-Id": name}),
        ]
    )


def written_somehow(rng, fields):
    sampling = {"temperature": rng.random(), "seed": rng.randrange(99), "max_tokens": 20}
    members = [*fields.items(), *rng.sample(list(sampling.items()), rng.randrange(4))]
    rng.shuffle(members)
    return json.dumps(dict(members), indent=rng.choice([None, 1]))


def workload():
    rng = random.Random(SEED)
    requests = []
    for with_session in (False, True):
        for target, body, has_prompt in prompts(rng):
            named, headers = session(rng) if with_session else ({}, {})
            headers |= {"x-request-priority": rng.choice([-1, 0])}
            if with_session:
                headers["X-Conversation"] = f"conversation-{len(requests)}"
            about = (headers, len(requests), has_prompt, with_session)
            for _ in range(3):
                written = written_somehow(rng, {"model": MODEL, **body, **named})
                requests.append(Request(target, written, *about))
    rng.shuffle(requests)
    return requests


def send_all(router, requests):
    """Returns the engine that answered each request."""
    with router.connect() as client:
        replies = [client.post(r.target, r.body, r.headers) for r in requests]
    assert {reply.status for reply in replies} == {200}
    return [reply.headers.get("x-engine") for reply in replies]


def kinds(router):
    """How many of its decisions were primary, and how many fallbacks."""
    return Counter(name.partition("/")[0] for name in legs_counted(router).elements())


def scattered(requests, engines):
    """The meanings that were served by more than one engine."""
    pairs = {(request.meaning, engine) for request, engine in zip(requests, engines, strict=True)}
    return {meaning for meaning, n in Counter(m for m, _ in pairs).items() if n > 1}


@pytest.fixture
def compare(start_fleet, route, start_router, cleanup):
    """Returns the engines chosen for each role, by a split fleet and by a plain one."""

    def run(flow, policy, requests):
        def options():
            chosen = {"policy": policy, "session_key": "X-Conversation", "threads": 1}
            if policy in ("kvaware", "loadaware"):
                port = cleanup.enter_context(reserve_port()).getsockname()[1]
                chosen["lmcache_controller_port"] = port
            return chosen

        fleet = start_fleet(flow, prefills=3, decodes=3)
        router = route(fleet, **options())
        numbered = [r._replace(headers=r.headers | {"X-Number": n}) for n, r in enumerate(requests)]
        decoded = send_all(router, numbered)
        prefilled = {
            int(number): engine.url
            for engine in fleet.prefills
            for exchange in engine.exchanges
            for number in exchange.headers.values("x-number")
        }
        split = [[prefilled[n] for n in range(len(requests))], decoded]

        plain, plain_kinds = [], Counter()
        for engines in (fleet.prefills, fleet.decodes):
            reference = start_router(worker_urls(*engines), **options())
            plain.append(send_all(reference, requests))
            plain_kinds += kinds(reference)
        assert kinds(router) == plain_kinds
        return split, plain

    return run


@pytest.mark.parametrize("policy", REPEATABLE)
def test_each_role_makes_the_very_choices_of_a_plain_fleet(policy, compare):
    split, plain = compare(NIXL, policy, workload())
    assert split == plain
    assert all(len(set(engines)) > 1 for engines in split)


def test_legs_that_run_together_are_keyed_the_same(compare):
    split, plain = compare(SGLANG, "rendezvous_hash", workload())
    assert split == plain


@pytest.mark.parametrize("policy", OTHERS)
def test_what_stays_on_one_engine_in_a_plain_fleet_stays_in_each_role(policy, compare):
    requests = workload()
    split, plain = compare(NIXL, policy, requests)
    by_prompt = policy in ("least_delay", "prefixaware")
    by_session = policy in ("session", "kvaware", "loadaware")
    keyed = [(by_prompt and r.has_prompt) or (by_session and r.has_session) for r in requests]
    bound = {request.meaning for request, is_keyed in zip(requests, keyed, strict=True) if is_keyed}

    for engines, plain_engines in zip(split, plain, strict=True):
        assert len(set(engines)) == 3
        assert not bound & scattered(requests, plain_engines)
        assert not bound & scattered(requests, engines)
        if by_session:
            pairs = zip(keyed, engines, plain_engines, strict=True)
            assert all(ours == theirs for is_keyed, ours, theirs in pairs if is_keyed)


@pytest.mark.parametrize("policy", ["consistent_hash", "cache_aware"])
def test_sampling_and_layout_never_move_a_request(policy, start_fleet, route):
    fleet = start_fleet(prefills=1, decodes=4)
    requests = [request for request in workload() if request.has_prompt]
    engines = send_all(route(fleet, decode_policy=policy), requests)
    assert not scattered(requests, engines)
    assert len(set(engines)) > 1


def test_token_ids_are_keyed_by_their_values(start_fleet, route):
    fleet = start_fleet(prefills=2, decodes=2)
    router = route(fleet, policy="rendezvous_hash")
    for first in range(40):
        router.served_by("/v1/completions", {"model": MODEL, "prompt": [first, 1, 2]})
    assert all(engine.exchanges for engine in fleet.engines)
