"""What the router learns of a whole vLLM's cache and context, against what vLLM really has."""

import random

import pytest
from whole_vllm import BLOCK_TOKENS, CACHE_BLOCKS, MODEL

from harness import wait_until, worker_urls

TRUE_TOKENS = BLOCK_TOKENS * CACHE_BLOCKS
PROMPT_TOKENS = 256


def complete(router, seed, length=PROMPT_TOKENS, **fields):
    prompt = random.Random(seed).choices(range(100, 40_000), k=length)
    body = {"model": MODEL, "prompt": prompt, "max_tokens": 1, **fields}
    return router.post("/v1/completions", body)


def status(router):
    return router.get("/kvroute/status").json()["engines"][0]


@pytest.mark.parametrize("given", [TRUE_TOKENS // 4, TRUE_TOKENS * 100])
@pytest.mark.parametrize("evidence", ["usage", "counters"])
def test_hits_correct_a_wrong_size(vllms, start_router, report, evidence, given):
    router = start_router(
        worker_urls(vllms[0]), engine_cache_tokens=given, engine_stats_interval=0.2
    )
    wait_until(lambda: status(router)["cache_size_source"] == "given", "the first scrape")

    # A stream has no usage unless it asks for it. The prompts are twice what the cache holds.
    order = random.Random(1)
    for _ in range(500):
        seed = order.randrange(2 * TRUE_TOKENS // PROMPT_TOKENS)
        assert complete(router, seed, stream=evidence == "counters").status == 200

    factor = {"usage": 1.3, "counters": 2}[evidence]
    learnt = status(router)["cache_tokens"]
    report(f"given {given}, learnt {learnt} from {evidence}, true {TRUE_TOKENS}")
    assert TRUE_TOKENS / factor <= learnt <= TRUE_TOKENS * factor


def test_requests_find_the_context_that_fits(vllms, start_vllms, start_router):
    (short,) = start_vllms(1, flags=["--max-model-len", 512])
    router = start_router(worker_urls(short, vllms[0]))
    for seed in range(4):
        assert complete(router, seed, length=1000).status == 200
    assert router.metrics().total("vllm_router_retries_total") == 0

    # The short engine would take these prompts, and cut their replies at 12 tokens.
    for seed in range(10, 14):
        reply = complete(router, seed, length=500, max_tokens=20, ignore_eos=True)
        assert reply.json()["usage"]["completion_tokens"] == 20

    # This policy does not read prompts, so it learns of their length from vLLM's refusal.
    router = start_router(worker_urls(short, vllms[0]), policy="round_robin")
    for seed in range(20, 24):
        assert complete(router, seed, length=1000).status == 200
    assert router.metrics().total("vllm_router_retries_total") > 0
