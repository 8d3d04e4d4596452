"""Turns runs into Markdown."""

from collections.abc import Iterator

from proxies import KVROUTE, PEERS
from replaying.runs import Entrant, Run, Score, Setting
from tables import conditions, table, verdict

SIMULATOR_GAP_MAX = 0.15
REPLICA_HIT_SHARE_MIN = 0.95
REPLICA_MEAN_RATIO_MAX = 1.1

# Shares of the mean time in engines. Beyond them, a run says more of the machine than the router.
ENGINES_LATE_MAX = 0.05
ON_THE_WAY_MAX = 1

BUSY_SHARE_MAX = 0.9


def is_overloaded(run: Run) -> bool:
    inside_s = run.in_engines.mean_s
    return (
        run.busy_share > BUSY_SHARE_MAX
        or run.engines_late_s > ENGINES_LATE_MAX * inside_s
        or run.score.mean_s - inside_s > ON_THE_WAY_MAX * inside_s
    )


def render(setting: Setting, trace_name: str, simulated: Score, runs: list[Run]) -> str:
    header = ["Router", "API", "Hit rate", "Mean TTFT", "p90 TTFT"]
    header += ["Mean in engines", "p90 in engines", "Engines late", "Sender late", "CPUs busy"]
    rows = [["`kvroute simulate`", "", *score_cells(simulated), *[""] * 5]]
    rows += map(run_cells, runs)

    facts = [
        f"{len(setting.arrivals):,} requests of {trace_name}, at speed {setting.speed:.2f}",
        f"{setting.engines} simulated engines of {setting.cache_tokens:,} tokens",
        f"Times are the engine model's, which ran {setting.time_scale:g} times as fast as life",
        *(run.version for run in runs),
    ]
    findings = "\n".join(f"- {line}" for run in runs for line in judge(run, simulated, runs))
    return "\n\n".join(filter(None, [table(header, rows), findings, conditions(facts)]))


def score_cells(score: Score) -> list[str]:
    return [f"{score.hit_rate:.1%}", f"{score.mean_s:.2f} s", f"{score.p90_s:.2f} s"]


def run_cells(run: Run) -> list[str]:
    return [
        *(run.entrant.name, run.api, *score_cells(run.score)),
        *score_cells(run.in_engines)[1:],
        *(f"{run.engines_late_s:.3f} s", f"{run.sender_late_s:.3f} s", f"{run.busy_share:.0%}"),
    ]


def ratios(score: Score, base: Score) -> tuple[float, float, float]:
    hit_ratio = score.hit_rate / base.hit_rate if base.hit_rate else 1
    return hit_ratio, score.mean_s / base.mean_s, score.p90_s / base.p90_s


def comparison(run: Run, base_name: str, base: Score) -> str:
    figures = "hit rate {:.2f}x, mean {:.2f}x, p90 {:.2f}x".format(*ratios(run.score, base))
    return f"{run.entrant.name}, {run.api}, against {base_name}: {figures}"


def goal(words: str, met: bool, *runs: Run) -> str:
    return f"{words}: not judged" if any(map(is_overloaded, runs)) else verdict(words, met)


def judge(run: Run, simulated: Score, runs: list[Run]) -> Iterator[str]:
    if is_overloaded(run):
        yield f"{run.entrant.name}, {run.api}: the machine was OVERLOADED; lower --time-scale"

    others = {other.entrant: other for other in runs if other.api == run.api}
    if run.entrant == Entrant(KVROUTE):
        gap = max(abs(ratio - 1) for ratio in ratios(run.score, simulated))
        result = goal(f"Within {SIMULATOR_GAP_MAX:.0%}", gap <= SIMULATOR_GAP_MAX, run)
        yield f"{comparison(run, 'the simulator', simulated)}. {result}"

        # A peer's own processing counts for little in life, so it is left out. Ours is not.
        for peer in filter(None, (others.get(Entrant(proxy)) for proxy in PEERS)):
            sooner = max(ratios(run.score, peer.in_engines)[1:]) < 1
            figures = comparison(run, f"{peer.entrant.name} in engines", peer.in_engines)
            yield f"{figures}. {goal('Sooner on both', sooner, run, peer)}"

    elif run.entrant.replicas > 1 and (single := others.get(Entrant(KVROUTE))):
        hit_ratio, mean_ratio, _ = ratios(run.score, single.score)
        met = hit_ratio >= REPLICA_HIT_SHARE_MIN and mean_ratio <= REPLICA_MEAN_RATIO_MAX
        words = f"Hit rate {REPLICA_HIT_SHARE_MIN}x and mean {REPLICA_MEAN_RATIO_MAX}x"
        figures = comparison(run, "one", single.score)
        yield f"{figures}. {goal(words, met, run, single)}" if run.entrant.shares_state else figures
