"""The official client holds streamed chats with two real llama.cpp servers, through the router."""

from contextlib import ExitStack
from typing import NamedTuple

import pytest
from llama_server import HOST, MODEL, SLOTS

from harness import Client, message, request_bytes, worker_urls
from harness.official import openai_client

pytestmark = pytest.mark.timeout(1200)  # The first run installs llama.cpp and the model.

# An odd number of chats, or round robin over two engines would keep each at home by accident.
BRIEFS = [
    "You guide visitors around Paris. They have three days, little money and good shoes. They "
    "like old churches, street markets and walks by the river, and they dislike long queues. "
    "Answer each question in one or two plain sentences.",
    "Cooking is your trade, and you teach people who have never made a meal. They own one pan, "
    "one pot and a blunt knife, and they shop at a small corner store. Suggest cheap food, and "
    "keep each answer short and friendly.",
    "As a patient astronomy teacher, help a child of ten who has just been given a telescope. "
    "The child lives in a town with bright street lights and must be in bed by nine. Use easy "
    "words and no mathematics at all.",
]
QUESTIONS = [
    "Where should I begin?",
    "What should I do after that?",
    "Which mistake should I avoid?",
    "Give me one last tip.",
]


class Turn(NamedTuple):
    text: str
    pieces: int
    prompt_tokens: int
    cached_tokens: int


def ask(client, messages):
    stream = client.chat.completions.create(
        model=MODEL,
        messages=messages,
        temperature=0,
        max_tokens=24,
        stream=True,
        stream_options={"include_usage": True},
    )
    chunks = list(stream)
    pieces = [c.choices[0].delta.content for c in chunks if c.choices]
    pieces = list(filter(None, pieces))
    usage = chunks[-1].usage
    cached = usage.prompt_tokens_details.cached_tokens
    return Turn("".join(pieces), len(pieces), usage.prompt_tokens, cached)


def hold_chats(server, briefs):
    """Interleaves one chat for each brief. Returns the turns, the first of every chat first."""
    histories = [[message("system", brief)] for brief in briefs]
    turns = []
    with openai_client(server, timeout=120) as client:
        for question in QUESTIONS:
            for history in histories:
                history.append(message("user", question))
                turns.append(ask(client, history))
                history.append(message("assistant", turns[-1].text))
    return turns


def test_the_model_talks_sense_through_the_router(start_llamas, start_router):
    router = start_router(worker_urls(*start_llamas(2)))
    with openai_client(router, timeout=120) as client:
        assert [model.id for model in client.models.list()] == [MODEL]
        assert "Paris" in ask(client, [message("user", "What is the capital of France?")]).text


def test_streamed_text_equals_a_direct_calls(start_llamas, start_router, report):
    # Rounding depends on how much of a prompt was cached, so both runs start from cold engines.
    alone, *behind = start_llamas(3)
    direct = hold_chats(alone, BRIEFS[:1])
    routed = hold_chats(start_router(worker_urls(*behind)), BRIEFS[:1])
    assert all(turn.pieces > 1 for turn in routed)
    assert routed == direct
    report(f"{len(routed)} turns equal a direct call's; the first is {routed[0].text!r}")


def test_later_turns_reuse_more_cache_than_under_round_robin(start_llamas, start_router, report):
    reused, computed = {}, {}
    for policy in ("least_delay", "roundrobin"):
        servers = start_llamas(2)
        router = start_router(worker_urls(*servers), policy=policy)
        turns = hold_chats(router, BRIEFS)

        later = turns[len(BRIEFS) :]
        cached = sum(turn.cached_tokens for turn in later)
        prompt = sum(turn.prompt_tokens for turn in later)
        prefilled = [int(server.prefilled_tokens()) for server in servers]
        reused[policy], computed[policy] = cached / prompt, sum(prefilled)
        report(
            f"{policy}: later turns reused {cached} of {prompt} prompt tokens "
            f"({reused[policy]:.0%}); in all turns the engines computed {prefilled}"
        )

        assert all(prefilled), "both engines get work"
        router.wait_for_metric("vllm:input_tokens_total", sum(t.prompt_tokens for t in turns))
        router.wait_for_metric("kvroute_cached_tokens_total", sum(t.cached_tokens for t in turns))
        router.stop()
        for server in servers:
            server.terminate()

    assert reused["least_delay"] > reused["roundrobin"]
    assert computed["least_delay"] < computed["roundrobin"]


def test_its_cache_size_and_other_clients_requests_are_scraped(start_llamas, start_router):
    (server,) = start_llamas(1)
    router = start_router(worker_urls(server), engine_stats_interval=0.1)
    router.wait_for_metric("kvroute_engine_cache_tokens", SLOTS * 1024)

    endless = {"prompt": "Once", "max_tokens": 900, "ignore_eos": True, "stream": True}
    with ExitStack() as stack:
        for _ in range(SLOTS + 1):
            client = stack.enter_context(Client(HOST, server.port))
            client.send(request_bytes("POST", "/v1/completions", endless))
        router.wait_for_metric("kvroute_engine_foreign_requests", SLOTS + 1)
        assert router.metrics().value("kvroute_engine_waiting_requests") == 1
    assert router.metrics().value("kvroute_engine_restarts_total") is None
