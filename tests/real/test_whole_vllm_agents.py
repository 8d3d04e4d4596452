"""More agents than two whole vLLMs' caches hold. `agents_on_vllm.py` measures their speed."""

import asyncio
import math

from whole_vllm import MODEL, StepTimes

from harness import worker_urls
from looping.client import Client
from looping.conversations import Conversation, Turn
from looping.loop import Agents, Window, hit_rate

AGENTS = 24  # Their contexts come to about twice what the caches hold.
SYSTEM_TOKENS = 50
TURNS = [Turn(0, 550, 2), *[Turn(0.02, 12, 2)] * 11]


def later_hit_rate(router):
    """Leaves out the first third of the turns, in which the router learns that agents return."""
    source = (Conversation(number, SYSTEM_TOKENS, TURNS) for number in range(AGENTS))
    client = Client(router.port, MODEL, time_scale=1)
    agents = Agents(client, source, Window(0, math.inf), names_sessions=False)

    async def work_to_the_end():
        await asyncio.gather(*(agents.work() for _ in range(AGENTS)))

    asyncio.run(work_to_the_end())
    assert [reply.is_served for reply in agents.replies] == [True] * AGENTS * len(TURNS)
    return hit_rate(agents.replies[len(agents.replies) // 3 :])


def test_holding_keeps_the_hits_that_sending_at_once_loses(vllms, start_router, report):
    for engine in vllms:
        engine.set_step_times(StepTimes(step_secs=0.002, prefill_tokens_per_sec=8000))
    at_once = later_hit_rate(start_router(worker_urls(*vllms), max_hold=0))
    holding = later_hit_rate(start_router(worker_urls(*vllms)))
    report(f"hit rate {holding:.0%} with holding, and {at_once:.0%} when sent at once")
    assert holding >= at_once + 0.25
