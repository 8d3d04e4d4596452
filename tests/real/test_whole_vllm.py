"""The router, with default settings, before two whole vLLMs that are in good health."""

import gzip
import random

import pytest
from four_apis import APIS, ask
from whole_vllm import BLOCK_TOKENS, MODEL, RUN_THE_MODEL, kv_event_flags

from harness import CHAT, Client, chat, encode, message, prose, wait_until, worker_urls

# The openai client calls the completions API deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

QUESTION = "Question: What is the capital of France?\nAnswer:"
FEED_SUPERSEDES_SECS = 0.5  # For this long after an event, the router also counts its history.


def total(engines, name):
    return sum(engine.metrics().total(name) for engine in engines)


def last_decision(router):
    router.wait_until_idle()
    return router.get("/kvroute/decisions?limit=1").json()["decisions"][0]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
def test_an_official_client_gets_the_models_answer(vllms, start_router, api, stream):
    for engine in vllms:
        engine.set_step_times(RUN_THE_MODEL)
    router = start_router(worker_urls(*vllms))
    counters = ["vllm:prompt_tokens_total", "vllm:generation_tokens_total"]
    before = [total(vllms, name) for name in counters]

    pieces = list(ask(api, router, QUESTION, max_tokens=10, stream=stream))
    assert "Paris" in "".join(pieces)
    assert (len(pieces) > 1) == stream

    # The router has read from this API's usage what the engines have counted for themselves.
    decision = last_decision(router)
    assert decision["outcome"] == "success"
    counted = [total(vllms, name) - start for name, start in zip(counters, before, strict=True)]
    assert [decision["reported_prompt_tokens"], decision["output_tokens"]] == counted

    assert pieces == list(ask(api, vllms[0], QUESTION, max_tokens=10, stream=stream))


def test_a_compressed_body_that_vllm_refuses_is_served_through_the_router(vllms, start_router):
    body = gzip.compress(encode(chat(QUESTION, model=MODEL, max_tokens=1)))
    request = ("POST", CHAT, body, {"Content-Encoding": "gzip"})
    with Client(vllms[0].host, vllms[0].port) as direct:
        assert direct.request(*request).status == 400
    assert start_router(worker_urls(*vllms)).request(*request).status == 200


def send_and_await_events(router, server, messages):
    """Sends a chat that stores new blocks, and waits until the router goes by their events."""
    heard = router.metrics().total("kvroute_feed_messages_total")
    response = server.request("POST", CHAT, chat(*messages, model=MODEL, max_tokens=1))
    assert response.status == 200, response

    def has_settled():
        metrics = router.metrics()
        ages = [sample.value for sample in metrics.select("kvroute_feed_age_seconds")]
        is_heard = metrics.total("kvroute_feed_messages_total") > heard
        return is_heard and min(ages, default=0) > FEED_SUPERSEDES_SECS

    wait_until(has_settled, "the KV events of a request")
    return response.json()


def test_kv_events_predict_cached_tokens_under_eviction(vllms, start_router, report):
    router = start_router([*worker_urls(*vllms), *kv_event_flags(*vllms)])
    choices = random.Random(1)
    histories = [[message("system", prose(number, 900))] for number in range(6)]
    earlier_prompt_tokens = [0] * len(histories)
    errors, hits, evictions = [], 0, 0

    for turn in range(36):
        # Another client fills the caches behind the router's back. Only events tell of that.
        if turn % 3 == 0:
            for index, engine in enumerate(vllms):
                send_and_await_events(router, engine, [prose(f"other {turn} {index}", 1500)])

        number = choices.randrange(len(histories))
        history = histories[number]
        history.append(message("user", prose(f"turn {turn}", 60)))
        reply = send_and_await_events(router, router, history)
        history.append(message("assistant", reply["choices"][0]["message"]["content"]))

        cached_tokens = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        errors.append(last_decision(router)["predicted_cached_tokens"] - cached_tokens)
        hits += cached_tokens > 0
        evictions += earlier_prompt_tokens[number] - cached_tokens > BLOCK_TOKENS
        earlier_prompt_tokens[number] = reply["usage"]["prompt_tokens"]

    report(
        f"{errors.count(0)} of {len(errors)} predictions were exact, and the worst was off by "
        f"{max(map(abs, errors))} tokens; {hits} turns hit the cache and {evictions} met evictions"
    )
    assert hits >= 5 and evictions >= 5, "the test must meet both hits and evictions"
    # An engine's latest prompt is still credited by history, which counts a last partial block.
    assert max(map(abs, errors)) <= BLOCK_TOKENS, errors
    assert router.metrics().total("kvroute_feed_dropped_total") == 0
