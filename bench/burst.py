"""Sends a burst of patient requests through kvroute, and through a router that holds nothing.

Prints Markdown. Agents have just used the fleet, so kvroute begins by protecting their caches. Each
router has simulated engines of its own. A refusal fails the run; a missed goal is only marked.
"""

import argparse
import asyncio
import random
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from downloads import REPOSITORY
from launch import launch
from looping.client import Client, Reply
from looping.conversations import conversations, message
from looping.engines import EngineModel
from looping.loop import Agents, Window
from looping.runs import AT_ONCE
from processes import BenchmarkError, run_benchmark
from proxies import KVROUTE, Proxy, Site
from tables import conditions, table, verdict

GOAL_RATIO = 1.03
ENGINES = EngineModel(count=8, shrink=8, time_scale=3)
AGENTS = 48
AGENTS_WINDOW = Window(0, 100)
PROMPT_TOKENS = 4000  # These two are at full size.
OUTPUT_TOKENS = 64
SENT_TOGETHER = 100  # The backlog of a listening socket would not take the whole burst.


def configure_without_holds(site: Site) -> list[str]:
    """A release from before there were holds knows no --max-hold."""
    words = KVROUTE.configure(site)
    position = words.index("--max-hold")
    return words[:position] + words[position + 2 :]


async def play(client: Client, requests: int) -> list[Reply]:
    source = conversations(ENGINES.shrink, 1)
    await Agents(client, source, AGENTS_WINDOW, names_sessions=False).play([None] * AGENTS)

    lots = random.Random(1)
    prompts = [message("user", PROMPT_TOKENS // ENGINES.shrink, lots) for _ in range(requests)]
    client.restart_clock()
    chats = []
    for prompt in prompts:
        chats.append(asyncio.create_task(client.chat([prompt], OUTPUT_TOKENS // ENGINES.shrink)))
        if len(chats) % SENT_TOGETHER == 0:
            await asyncio.sleep(0.01)
    return await asyncio.gather(*chats)


def last_end_s(proxy: Proxy, build: Path, requests: int) -> float:
    with ExitStack() as cleanup:
        router = launch(proxy, build, ENGINES.serve(build, cleanup), cleanup)
        replies = asyncio.run(play(Client(router.port, "simulated", ENGINES.time_scale), requests))
    if refused := sum(not reply.is_served for reply in replies):
        raise BenchmarkError(f"{proxy.name} refused {refused} requests")
    return max(reply.ended_s for reply in replies)


def run(arguments: argparse.Namespace) -> str:
    other = AT_ONCE
    if program := arguments.against:
        other = Proxy(program.name, str(program.resolve()), configure_without_holds)

    # Both run at the same time, so that a busy machine slows them alike.
    measure = partial(last_end_s, build=arguments.build.resolve(), requests=arguments.requests)
    with ProcessPoolExecutor(2) as processes:
        ours_s, theirs_s = processes.map(measure, (KVROUTE, other))
    result = verdict(f"at most {GOAL_RATIO}", ours_s <= GOAL_RATIO * theirs_s)
    rows = [
        [other.name, f"{theirs_s:.1f}", "", ""],
        [KVROUTE.name, f"{ours_s:.1f}", f"{ours_s / theirs_s:.3f}", result],
    ]
    facts = [
        f"{arguments.requests:,} streams of {PROMPT_TOKENS:,} and {OUTPUT_TOKENS} tokens",
        f"{ENGINES.count} simulated engines; times are in the engine model's seconds",
    ]
    return f"{table(['Router', 'Last reply, s', 'Ratio', ''], rows)}\n\n{conditions(facts)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--requests", type=int, default=10_000, help="(default: 10000)")
    add("--against", type=Path, help="a kvroute with no holds (default: this one, --max-hold 0)")
    add("--build", type=Path, default=REPOSITORY / "build", help="holds kvroute (default: build/)")
    options = parser.parse_args()
    run_benchmark(lambda: run(options))
