"""Where requests go, and what the router remembers of it."""

import random
from collections import Counter

import pytest

from harness import (
    CHAT,
    DONE,
    SANITIZED,
    answer,
    chat,
    hold,
    message,
    next_exchange,
    prose,
    token,
    vllm_metrics,
    worker_urls,
)

HIT = "least_delay/primary/cache_hit"
BY_LOAD = "least_delay/primary/load_aware"


def is_remembered(router, body):
    hits = router.metrics().decisions()[HIT]
    router.served_by(CHAT, body)
    return router.metrics().decisions()[HIT] > hits


def test_round_robin_takes_turns_whatever_the_prompt_or_thread(start_engines, start_router):
    engines = start_engines(3)
    router = start_router(worker_urls(*engines), policy="roundrobin", threads=4)
    served = [router.served_by(CHAT, chat("hello")) for _ in range(12)]
    assert set(served) == {engine.url for engine in engines}
    assert served == served[:3] * 4


def test_unrelated_prompts_rotate_over_an_idle_fleet(start_engines, start_router):
    engines = start_engines(4)
    router = start_router(worker_urls(*engines))
    shares = Counter(router.served_by(CHAT, chat(prose(n, 1000))) for n in range(12))
    assert shares == {engine.url: 3 for engine in engines}


def test_the_longest_prefix_wins(start_engines, start_router):
    engines = start_engines(2, script=hold)
    router = start_router(worker_urls(*engines))
    opening = message("system", prose("opening", 300))
    prompts = [chat(opening, prose(n, 20_000), stream=True) for n in range(2)]
    # Both engines come to hold the opening: the first is in prefill when the second prompt comes.
    exchanges = []
    for prompt in prompts:
        router.begin(CHAT, prompt)
        exchanges.append(next_exchange(engines))
    assert exchanges[0].engine is not exchanges[1].engine
    for exchange in exchanges:
        answer(exchange)
        exchange.engine.script = answer
    router.wait_until_idle()

    for n in (1, 1, 0, 0):
        assert router.served_by(CHAT, prompts[n]) == exchanges[n].engine.url


def test_a_short_prefix_is_given_up_when_its_holder_has_a_long_backlog(start_engines, start_router):
    engines = start_engines(2, script=hold)
    router = start_router(worker_urls(*engines))
    opening = message("system", prose("opening", 600))
    router.begin(CHAT, chat(opening, prose("book", 200_000), stream=True))
    holder = next_exchange(engines).engine
    router.begin(CHAT, chat(opening, "a quick question", stream=True))
    assert next_exchange(engines).engine is not holder
    assert router.metrics().decisions() == {BY_LOAD: 2}


@pytest.mark.parametrize("pace", ["all at once", "each after the last one's first token"])
def test_chats_behind_one_system_prompt_spread_out_and_stay_put(start_engines, start_router, pace):
    def begin(history):
        client = router.begin(CHAT, chat(*history, stream=True))
        return client, next_exchange(engines)

    def first_token(client, exchange):
        exchange.start_stream()
        exchange.send(token("one"))
        response = client.read_head()
        response.next_event()
        return response, exchange

    engines = start_engines(4, script=hold)
    router = start_router(worker_urls(*engines))
    system = message("system", prose("system", 8000))
    histories = [[system, prose(n, 400)] for n in range(40)]
    if pace == "all at once":
        streams = [first_token(*begun) for begun in [begin(history) for history in histories]]
    else:
        streams = [first_token(*begin(history)) for history in histories]
    homes = [exchange.engine for _, exchange in streams]
    assert min(homes.count(engine) for engine in engines) >= 5, Counter(homes)

    # Each chat takes its next turn while the other 39 are still streaming.
    for turn in range(2):
        for n in random.Random(turn).sample(range(40), 40):
            response, exchange = streams[n]
            exchange.finish(DONE)
            assert response.body == DONE
            router.wait_for_metric("vllm:num_requests_running", 39)
            histories[n] += [message("assistant", prose((n, turn), 400)), prose((turn, n), 400)]
            streams[n] = first_token(*begin(histories[n]))
        assert [exchange.engine for _, exchange in streams] == homes


def test_interleaved_chats_return_to_the_engine_with_their_history(start_engines, start_router):
    def next_messages(n, turn):
        call = {"id": f"call-{n}", "function": {"name": "look_up", "arguments": f'{{"n": {n}}}'}}
        return [
            [message("user", [{"type": "text", "text": f"Tell me about number {n}."}])],
            [message("assistant", None, tool_calls=[call]), message("tool", f"{n} is a number")],
            [message("assistant", "It is a number."), message("user", "Go on.")],
            [message("assistant", "That is all."), message("user", "Thanks.")],
        ][turn]

    router = start_router(worker_urls(*start_engines(4)))
    histories = [[message("system", "Be brief.")] for _ in range(8)]
    served = [[] for _ in histories]
    for turn in range(4):
        for n in random.Random(turn).sample(range(8), 8):
            histories[n] += next_messages(n, turn)
            served[n].append(router.served_by(CHAT, chat(*histories[n])))
            router.wait_until_idle()
    assert all(len(set(urls)) == 1 for urls in served), served
    assert len({urls[0] for urls in served}) > 1, "one short shared message pins no chat"


@pytest.mark.parametrize("source", ["scrape", "flag"])
def test_what_an_engine_has_had_to_evict_earns_nothing(engine, start_router, source):
    if source == "scrape":
        engine.routes["/metrics"] = vllm_metrics(block_size=32, blocks=250)
    flags = {"engine_cache_tokens": 8000} if source == "flag" else {}
    router = start_router(worker_urls(engine), **flags)
    router.wait_for_metric("kvroute_engine_cache_tokens", 8000, server=engine.url)
    prompts = [chat(prose(n, 4000)) for n in range(30)]  # At least 500 tokens each.
    for prompt in prompts:
        router.served_by(CHAT, prompt)
    assert is_remembered(router, prompts[-1])
    assert not is_remembered(router, prompts[0])


@pytest.mark.parametrize("fleet_size", [2, 50])
def test_the_index_keeps_to_one_budget_and_keeps_what_is_hot(
    start_engines, start_router, fleet_size
):
    def unique(n):
        return chat(f"{n} {filler}")

    budget, filler, hot = 64 << 10, "x" * (64 << 10), chat(prose("hot", 4000))
    router = start_router(
        worker_urls(*start_engines(fleet_size)),
        index_memory=budget,
        engine_cache_tokens=10**9,
        threads=1,
    )
    home = router.served_by(CHAT, hot)
    client, count = router.connect(), 800
    for n in range(count):
        assert client.post(CHAT, unique(n)).status == 200
        if n % 20 == 0:
            assert router.served_by(CHAT, hot) == home
            assert 0 < router.metrics().value("kvroute_index_bytes") <= budget
        if n == count // 4:
            plateau = router.resident_bytes()

    assert SANITIZED or router.resident_bytes() - plateau < 1 << 20
    assert router.metrics().decisions() == {HIT: count // 20, BY_LOAD: count + 1}
    assert is_remembered(router, unique(count - 1))
    assert not is_remembered(router, unique(0))
