"""Turns samples into Markdown."""

import platform
from statistics import median

from processes import proc_field
from proxies import BASELINE, SPLIT, SUBJECT
from rig import Instance
from scenarios import ENGINE_COUNT, IDLE_MEMORY_TARGET_MIB, Scenario

# For each scenario and proxy name, the microseconds measured in each round.
Samples = dict[Scenario, dict[str, list[float]]]


def render(samples: Samples, instances: list[Instance], rounds: int) -> str:
    sections = [cost_table(samples), memory_table(instances), conditions(instances, rounds)]
    return "\n\n".join(sections)


def cost_table(samples: Samples) -> str:
    rows = [
        cost_row(scenario, name, by_proxy)
        for scenario, by_proxy in samples.items()
        for name in by_proxy
    ]
    return table(["Scenario", "Proxy", "CPU time", "Ratio", "Target"], rows)


def cost_row(scenario: Scenario, name: str, by_proxy: dict[str, list[float]]) -> list[str]:
    against = SUBJECT if name == SPLIT else BASELINE
    limit = {SUBJECT: scenario.target, SPLIT: scenario.split_target}.get(name)

    ratio = target = ""
    if name != against and against in by_proxy:
        # Taken round by round: the machine's speed drifts less within a round than between two.
        ratios = [own / base for own, base in zip(by_proxy[name], by_proxy[against], strict=True)]
        ratio = summary(ratios, f"x {against}", decimals=2)
        if limit:
            target = verdict(f"at most {limit}x", median(ratios) <= limit)

    cost = summary(by_proxy[name], f" µs/{scenario.unit}", decimals=1)
    return [scenario.name, name, cost, ratio, target]


def memory_table(instances: list[Instance]) -> str:
    rows = []
    for instance in instances:
        mib = instance.idle_resident_bytes / 2**20
        target = verdict(f"under {IDLE_MEMORY_TARGET_MIB} MiB", mib < IDLE_MEMORY_TARGET_MIB)
        rows.append([instance.name, f"{mib:.1f} MiB", target if instance.name == SUBJECT else ""])
    return table(["Proxy", "Idle resident memory", "Target"], rows)


def conditions(instances: list[Instance], rounds: int) -> str:
    lines = [
        f"Rounds: {rounds}; each figure is their median (lowest to highest)",
        f"Engines: {ENGINE_COUNT}",
        f"CPU: {proc_field('cpuinfo', 'model name')} ({platform.machine()})",
        f"Linux {platform.release()}",
        *dict.fromkeys(instance.version for instance in instances),
    ]
    return "\n".join(f"- {line}" for line in lines)


def summary(values: list[float], unit: str, decimals: int) -> str:
    middle, low, high = (f"{pick(values):.{decimals}f}" for pick in (median, min, max))
    return f"{middle}{unit} ({low} to {high})"


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else 'MISSED'}"


def table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (header, rule, *rows)
    )
