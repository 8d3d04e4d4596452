"""Turns runs into Markdown."""

from collections.abc import Iterator

from looping.loop import Score
from looping.runs import AT_ONCE, SENDING_AT_ONCE, TENANTS, Run, Setting, simulate
from proxies import KVROUTE
from replaying.runs import Entrant
from tables import conditions, table, verdict

LATE_MAX_S = 1  # A later client measures the machine, which makes all routers look alike.
GAIN_MIN = 2
REPLICAS_GAIN_SHARE_MIN = 0.85
TENANTS_SHARE_MIN = 0.95


def score_cells(score: Score) -> list[str]:
    return [
        *(f"{score.turns_per_s:.2f}", f"{score.hit_rate:.0%}"),
        *(f"{score.first_token_p50_s:.1f} s", f"{score.first_token_p99_s:.0f} s"),
        str(score.refused),
    ]


def judge_tenants(runs: list[Run]) -> Iterator[str]:
    scores = {run.entrant: run.score for run in runs}
    plain, shared = scores.get(Entrant(KVROUTE)), scores.get(Entrant(TENANTS))
    if plain and shared:
        turns, hits = shared.turns_per_s / plain.turns_per_s, shared.hit_rate / plain.hit_rate
        result = verdict(f"{TENANTS_SHARE_MIN:.0%}", min(turns, hits) >= TENANTS_SHARE_MIN)
        yield f"Tenants keep {turns:.0%} of the turns and {hits:.0%} of the hit rate. {result}"


def judge(runs: list[Run]) -> Iterator[str]:
    rates = {run.entrant: run.score.turns_per_s for run in runs}
    at_once = [entrant for entrant in rates if entrant.proxy in SENDING_AT_ONCE]
    if Entrant(KVROUTE) not in rates or not at_once:
        return

    best = max(at_once, key=rates.__getitem__)
    ours, base = rates[Entrant(KVROUTE)], rates[best]
    figure = f"kvroute against {best.name}, the best that sends at once: {ours / base:.2f}x"
    yield f"{figure}. {verdict(f'{GAIN_MIN}x', ours >= GAIN_MIN * base)}"

    for entrant in rates:
        if entrant.shares_state and ours > base:
            share = (rates[entrant] - base) / (ours - base)
            result = verdict(f"{REPLICAS_GAIN_SHARE_MIN:.0%}", share >= REPLICAS_GAIN_SHARE_MIN)
            yield f"{entrant.name}: {share:.0%} of one router's gain. {result}"


def render(setting: Setting, engine_kind: str, runs: list[Run]) -> str:
    header = ["Router", "Turns a second", "Hit rate", "p50 TTFT", "p99 TTFT", "Refused"]
    rows = [
        ["`kvroute simulate`", *score_cells(simulate(setting)), ""],
        ["The same, at once", *score_cells(simulate(setting, *AT_ONCE.flags)), ""],
        *(
            [run.entrant.name, *score_cells(run.score), f"{run.client_late_s:.2f} s"]
            for run in runs
        ),
    ]
    engines, window = setting.engines, setting.window
    facts = [
        f"{setting.agents} agents, measured from {window.start_s:g} s to {window.end_s:g} s",
        f"{engines.count} {engine_kind} of {engines.cache_tokens:,} tokens, with no GPU",
        f"The conversations of {setting.trace.name}"
        if setting.trace
        else f"Prompts, replies and caches were divided by {engines.shrink}",
        f"Times are the engine model's, which ran {engines.time_scale:g} times as fast as life",
        *(run.version for run in runs),
    ]
    findings = "\n".join(f"- {line}" for line in (*judge(runs), *judge_tenants(runs)))
    if any(run.client_late_s > LATE_MAX_S for run in runs):
        findings = "The machine was too busy for these runs to be judged. Lower --time-scale."
    parts = [table([*header, "Client late"], rows), findings, conditions(facts)]
    return "\n\n".join(filter(None, parts))
