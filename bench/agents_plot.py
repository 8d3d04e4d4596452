"""Draws throughput against the number of agents, and the cost in the tail beside it, as SVG.

The figures come from `kvroute simulate`, on a trace whose lines have `session_id` and `think_ms`.
"""

import argparse
import json
import math
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from downloads import REPOSITORY
from processes import progress, run_benchmark
from svg import OTHERS, OURS, picture, text

ENGINES = 8
AGENT_COUNTS = (32, 64, 96, 112, 128, 144, 160, 176, 192, 224, 256)
AGENT_TICK = 64

LEFT, TOP, PANEL_WIDTH, PANEL_HEIGHT, PANEL_GAP = 50, 100, 370, 230, 70
LEGEND_WIDTH = 205


@dataclass(frozen=True)
class Rule:
    label: str
    flags: tuple[str, ...]
    colour: str
    dashes: str = "none"


@dataclass(frozen=True)
class Panel:
    heading: str
    field: str  # It names a figure in the simulator's JSON.
    tick: float


Rows = dict[Rule, list[dict[str, float]]]  # Each rule has a row for each number of agents.

RULES = (
    Rule("kvroute, by default", ("--policy=least_delay",), OURS),
    Rule("kvroute, sending at once", ("--policy=least_delay", "--max-hold=0"), "#cf222e"),
    Rule("cache_aware", ("--policy=cache_aware",), OTHERS, "6 4"),
    Rule("Dynamo's rule, tuned", ("--policy=block_cost_tuned",), OTHERS, "2 3"),
)
PANELS = (
    Panel("The gain: turns a second", "requests_per_s", 0.5),
    Panel("The cost: p99 time to first token, in seconds", "ttft_p99_s", 100),
)


def simulate(build: Path, trace: Path, rule: Rule, agents: int) -> dict[str, float]:
    command = [f"{build}/kvroute", "simulate", f"--trace={trace}", f"--engines={ENGINES}"]
    command += [f"--sessions={agents}", "--warmup=1800s", "--duration=5400s", "--json", *rule.flags]
    row = json.loads(subprocess.check_output(command))
    figures = {panel.field: float(row[panel.field]) for panel in PANELS}
    progress(f"{rule.label}, {agents} agents: {figures}")
    return figures


def line(points: list[tuple[float, float]], colour: str, width: float, dashes: str = "none") -> str:
    corners = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    stroke = f'stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
    return f'<polyline points="{corners}" fill="none" {stroke} stroke-linejoin="round"/>'


def panel_shapes(panel: Panel, left: float, rows: Rows) -> Iterator[str]:
    ticks = math.ceil(max(row[panel.field] for own in rows.values() for row in own) / panel.tick)
    bottom = TOP + PANEL_HEIGHT

    def place(agents: int, value: float) -> tuple[float, float]:
        x = left + PANEL_WIDTH * agents / AGENT_COUNTS[-1]
        return x, bottom - PANEL_HEIGHT * value / (ticks * panel.tick)

    yield text(left, TOP - 14, panel.heading, "bold")
    for value in (number * panel.tick for number in range(ticks + 1)):
        _, y = place(0, value)
        yield line([(left, y), (left + PANEL_WIDTH, y)], "#d0d7de", 1)
        yield text(left - 8, y + 4, f"{value:g}", anchor="end")
    for agents in range(0, AGENT_COUNTS[-1] + 1, AGENT_TICK):
        yield text(place(agents, 0)[0], bottom + 18, str(agents), anchor="middle")
    yield text(left + PANEL_WIDTH / 2, bottom + 38, "Agents working at once", anchor="middle")

    for rule in reversed(RULES):
        values = (row[panel.field] for row in rows[rule])
        yield line(list(map(place, AGENT_COUNTS, values)), rule.colour, 2.5, rule.dashes)


def shapes(rows: Rows) -> Iterator[str]:
    title = f"Recorded coding agents before {ENGINES} simulated engines. No GPU was used."
    yield text(LEFT, 24, title, "bold")
    for position, rule in enumerate(RULES):
        x = LEFT + position * LEGEND_WIDTH
        yield line([(x, 48), (x + 26, 48)], rule.colour, 2.5, rule.dashes)
        yield text(x + 32, 52, rule.label)
    for position, panel in enumerate(PANELS):
        yield from panel_shapes(panel, LEFT + position * (PANEL_WIDTH + PANEL_GAP), rows)


def run() -> str:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("trace", type=Path)
    add("--build", type=Path, default=REPOSITORY / "build", help="holds kvroute (default: build/)")
    arguments = parser.parse_args()

    rows = {
        rule: [simulate(arguments.build, arguments.trace, rule, count) for count in AGENT_COUNTS]
        for rule in RULES
    }
    width = LEFT + len(PANELS) * (PANEL_WIDTH + PANEL_GAP) - PANEL_GAP // 2
    return picture(width, TOP + PANEL_HEIGHT + 52, shapes(rows))


if __name__ == "__main__":
    run_benchmark(run)
