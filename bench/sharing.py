"""Shares simulated engines among tenants, and between chats and a batch job, through kvroute.

Every sender has its own copy of a Mooncake-format trace. Prints Markdown: the share of each one's
requests that met the objectives, and the share of the engines' time that its prefill took.
"""

import argparse
import asyncio
import json
import operator
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from downloads import REPOSITORY
from launch import Fleet, fetch, launch
from looping.client import Client, Reply
from looping.engines import EngineModel
from looping.loop import Window, hit_rate
from looping.senders import send_chats, submit_batch
from processes import BenchmarkError, run_benchmark
from proxies import KVROUTE
from replaying import runs
from replaying.prompts import Arrival, read_trace, spread
from tables import conditions, table, verdict

FIRST_TOKEN_S, LATER_TOKEN_S, QUEUE_TIMEOUT_S = 5, 0.1, 60
WINDOW = Window(120, 720)
OUTPUT_TOKEN_WORK = 2  # The router charges an output token as this many prefilled ones.
TRACE_TICK_S = 3  # The Mooncake traces give all the requests of this long the same time.


@dataclass(frozen=True)
class Sender:
    name: str
    load: float  # As a share of the fleet's capacity.
    weight: int = 1


@dataclass(frozen=True)
class Mix:
    """Its senders share one router and one fleet."""

    name: str
    senders: tuple[Sender, ...]
    has_tenants: bool = False
    has_batch: bool = False


@dataclass(frozen=True)
class Outcome:
    prefill_share: float  # Of the engines' time.
    requests: int = 0
    timely_share: float = 0
    refused: int = 0
    work_per_s: float = 0
    served: tuple[Reply, ...] = ()


Outcomes = dict[str, Outcome]  # By sender.
CHATS, FLOOD = Sender("chats", 0.5), Sender("flood", 3)
FEW_CHATS = Sender(CHATS.name, 1 / 3)  # Half of the capacity is all of an equal share.
HEAVY, LIGHT = Sender("weight-3", 1.5, weight=3), Sender("weight-1", 1.5)
BATCH = "batch"


def totals_of(outcomes: Outcomes) -> tuple[float, float, float]:
    """Returns the requests served, the work a second and the hit rate."""
    served = [reply for outcome in outcomes.values() for reply in outcome.served]
    return len(served), sum(outcome.work_per_s for outcome in outcomes.values()), hit_rate(served)


def judge_cost(name: str, shared: Outcomes, plain: Outcomes) -> str:
    served, work, hits = map(operator.truediv, totals_of(shared), totals_of(plain))
    figures = f"{served:.0%} of the requests, {work:.0%} of the work and {hits:.0%} of the hit rate"
    return f"{name}, tenants keep {figures}. {verdict('95%', min(served, work, hits) >= 0.95)}"


def judge_flood(alone: Outcomes, flooded: Outcomes) -> Iterator[str]:
    kept = flooded[CHATS.name].timely_share / alone[CHATS.name].timely_share
    yield f"Beside the flood, {kept:.1%} as many chats are in time. {verdict('95%', kept >= 0.95)}"


def judge_tenants(
    alone: Outcomes, flooded: Outcomes, weighted: Outcomes, plain: Outcomes
) -> Iterator[str]:
    yield from judge_flood(alone, flooded)
    ratio = weighted[HEAVY.name].work_per_s / weighted[LIGHT.name].work_per_s
    is_fair = abs(ratio / HEAVY.weight - 1) <= 0.1
    yield f"Weights of 3 and 1 get work as {ratio:.2f} to 1. {verdict('Within 10%', is_fair)}"
    yield judge_cost("Under the flood", flooded, plain)


def judge_batch(alone: Outcomes, idle: Outcomes, both: Outcomes) -> Iterator[str]:
    """What is left over is what the job takes of an idle fleet, less what the chats need."""
    taken = both[BATCH].prefill_share / (
        idle[BATCH].prefill_share - alone[CHATS.name].prefill_share
    )
    yield f"The job takes {taken:.0%} of what is left over. {verdict('70%', taken >= 0.7)}"
    lost = 100 * (alone[CHATS.name].timely_share - both[CHATS.name].timely_share)
    yield f"The chats in time fall by {lost:.1f} points. {verdict('At most 2', lost <= 2)}"


SCENARIOS: dict[str, tuple[list[Mix], Callable[..., Iterator[str]]]] = {
    "tenants": (
        [
            Mix("Alone", (CHATS,), has_tenants=True),
            Mix("A flood", (CHATS, FLOOD), has_tenants=True),
            Mix("Weights", (HEAVY, LIGHT), has_tenants=True),
            Mix("A flood, no tenants", (CHATS, FLOOD)),
        ],
        judge_tenants,
    ),
    "small-tenant": (
        [
            Mix("Alone", (FEW_CHATS,), has_tenants=True),
            Mix("A flood", (FEW_CHATS, FLOOD), has_tenants=True),
        ],
        judge_flood,
    ),
    "batch": (
        [
            Mix("Chats alone", (CHATS,)),
            Mix("The job alone", (), has_batch=True),
            Mix("Both", (CHATS,), has_batch=True),
        ],
        judge_batch,
    ),
}


@dataclass(frozen=True)
class Rig:
    build: Path
    engines: EngineModel
    arrivals: list[Arrival]
    capacity: float  # As a speed of the trace.

    def start(self, mix: Mix, cleanup: ExitStack) -> tuple[Client, Fleet]:
        scale = self.engines.time_scale
        flags = [f"--ttft-objective={FIRST_TOKEN_S / scale}"]
        flags += [f"--tpot-objective={LATER_TOKEN_S / scale}"]
        flags += [f"--queue-timeout-secs={QUEUE_TIMEOUT_S / scale}"]
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        if mix.has_tenants:
            rows = [{"name": s.name, "keys": [s.name], "weight": s.weight} for s in mix.senders]
            (folder / "tenants.json").write_text(json.dumps({"tenants": rows}))
            flags += [f"--tenants-file={folder}/tenants.json"]
        if mix.has_batch:
            flags += ["--enable-batch-api", f"--file-storage-path={folder}/batches"]

        fleet = self.engines.serve(self.build, cleanup)
        router = launch(KVROUTE.variant(KVROUTE.name, *flags), self.build, fleet, cleanup)
        client = Client(router.port, "simulated", scale)
        if mix.has_batch:
            submit_batch(client, self.arrivals)
        return client, fleet

    def time_share(self, prefill_tokens: float) -> float:
        engine_s = self.engines.count * (WINDOW.end_s - WINDOW.start_s)
        return prefill_tokens / self.engines.prefill_tokens_per_s / engine_s

    def is_timely(self, reply: Reply) -> bool:
        rest_s = reply.ended_s - reply.sent_s - reply.first_token_s
        is_steady = rest_s <= LATER_TOKEN_S * max(reply.output_tokens - 1, 1)
        return reply.is_served and reply.first_token_s <= FIRST_TOKEN_S and is_steady

    async def send(self, client: Client, sender: Sender) -> Outcome:
        speed = sender.load * self.capacity
        replies = await send_chats(client, self.arrivals, speed, WINDOW, sender.name)
        measured = [reply for reply in replies if WINDOW.holds(reply.sent_s)]
        prefilled = [one for one in replies if WINDOW.holds(one.sent_s + one.first_token_s)]
        prefill_tokens = sum(one.prompt_tokens - one.cached_tokens for one in prefilled)
        work = prefill_tokens + OUTPUT_TOKEN_WORK * sum(one.output_tokens for one in prefilled)
        return Outcome(
            self.time_share(prefill_tokens),
            len(measured),
            sum(map(self.is_timely, measured)) / len(measured),
            sum(not reply.is_served for reply in measured),
            work / (WINDOW.end_s - WINDOW.start_s),
            tuple(reply for reply in prefilled if reply.is_served),
        )

    async def fleet_prefill_share(self, client: Client, fleet: Fleet) -> float:
        counts = []
        for time_s in (WINDOW.start_s, WINDOW.end_s):
            await client.pause(time_s - client.now_s())
            totals = await asyncio.to_thread(runs.engine_totals, fleet)
            hits = totals["vllm:prefix_cache_hits_total"]
            counts.append(totals["vllm:prefix_cache_queries_total"] - hits)
        return self.time_share(counts[1] - counts[0])

    async def play(self, mix: Mix, client: Client, fleet: Fleet) -> Outcomes:
        client.restart_clock()
        whole_share, sent = await asyncio.gather(
            self.fleet_prefill_share(client, fleet),
            asyncio.gather(*(self.send(client, sender) for sender in mix.senders)),
        )
        outcomes = {sender.name: one for sender, one in zip(mix.senders, sent, strict=True)}
        if mix.has_batch:
            if '"in_progress"' not in (fetch(client.port, "/v1/batches") or ""):
                raise BenchmarkError("the batch job ended before the run did; give a longer trace")
            outcomes[BATCH] = Outcome(whole_share - sum(one.prefill_share for one in sent))
        return outcomes

    def play_together(self, mixes: list[Mix]) -> list[Outcomes]:
        async def play_all() -> list[Outcomes]:
            return await asyncio.gather(*map(self.play, mixes, clients, fleets))

        with ExitStack() as cleanup:
            clients, fleets = zip(*(self.start(mix, cleanup) for mix in mixes), strict=True)
            return asyncio.run(play_all())


def outcome_cells(outcome: Outcome) -> list[str]:
    chats = [str(outcome.requests), f"{outcome.timely_share:.1%}", str(outcome.refused)]
    chats.append(f"{outcome.work_per_s:,.0f}")
    return [*(chats if outcome.requests else [""] * len(chats)), f"{outcome.prefill_share:.1%}"]


def run() -> str:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scenario", choices=SCENARIOS)
    add("trace", type=Path)
    add(
        "--time-scale",
        type=int,
        default=2,
        choices=range(1, 21),
        metavar="1..20",
        help="how much faster than life (default: 2)",
    )
    add("--build", type=Path, default=REPOSITORY / "build", help="holds kvroute (default: build/)")
    arguments = parser.parse_args()

    build, engines = (
        arguments.build.resolve(),
        EngineModel(4, shrink=1, time_scale=arguments.time_scale),
    )
    arrivals = spread(read_trace(arguments.trace, None), TRACE_TICK_S)
    setting = runs.Setting(build, arrivals, 1, 1, engines.count, engines.cache_tokens)
    objectives = (f"--ttft-objective={FIRST_TOKEN_S}", f"--tpot-objective={LATER_TOKEN_S}")
    capacity, _ = runs.simulate(setting, "--find-capacity", *objectives)

    mixes, judge = SCENARIOS[arguments.scenario]
    results = Rig(build, engines, arrivals, capacity).play_together(mixes)
    rows = [
        [mix.name, name, *outcome_cells(outcome)]
        for mix, outcomes in zip(mixes, results, strict=True)
        for name, outcome in outcomes.items()
    ]
    facts = [
        f"{arguments.trace.name}, whose simulated capacity is speed {capacity:.2f}",
        f"{engines.count} simulated engines, {engines.time_scale:g} times as fast as life",
        f"Measured from {WINDOW.start_s} s to {WINDOW.end_s} s of the model's time",
    ]
    header = ["Mix", "Sender", "Requests", "In time", "Refused", "Work a second", "Prefill time"]
    findings = "\n".join(f"- {line}" for line in judge(*results))
    return "\n\n".join([table(header, rows), findings, conditions(facts)])


if __name__ == "__main__":
    run_benchmark(run)
