"""Follows `kvroute_engines_needed` in the simulator, on a load that rises and falls threefold.

    python3 bench/autoscaling.py --traces conversation.jsonl

Each row sets the autoscaled fleet beside a fixed one: the fewest engines that `kvroute plan` finds
enough for the peak. A trace is repeated, with new blocks, until the rise and fall take two hours.
"""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any

SWING = 3
MEAN_SHARE = (1 + 1 / SWING) / 2
SWING_SECS = 7200
PLAN_SECS = 1800
WARMUP_SECS = 300
COMMON = ["--policy=least_delay", "--ttft-objective=5s", "--tpot-objective=100ms", "--json"]

# Each workload's requests a second, for each of the engines that it is generated for.
WORKLOADS = {"no_reuse": 1.0, "agent_loops": 2.0}


def run(binary: Path, *arguments: object) -> dict[str, Any]:
    command = [str(word) for word in (binary, *arguments, *COMMON)]
    row: dict[str, Any] = json.loads(subprocess.check_output(command))
    return row


def repeat_trace(source: Path, target: Path, speed: float) -> float:
    """Returns the requests a second at that speed."""
    rows = [json.loads(line) for line in source.read_text().splitlines()]
    length_ms = max(row["timestamp"] for row in rows) + 1
    ids = 1 + max(block for row in rows for block in row["hash_ids"])
    with target.open("w") as file:
        for lap in range(math.ceil(1000 * SWING_SECS * MEAN_SHARE * speed / length_ms)):
            for row in rows:
                blocks = [block + lap * ids for block in row["hash_ids"]]
                moved = {"timestamp": row["timestamp"] + lap * length_ms, "hash_ids": blocks}
                print(json.dumps(row | moved), file=file)
    return float(1000 * speed * len(rows) / length_ms)


def compare(binary: Path, name: str, flags: list[object], rate: float) -> None:
    peak = run(binary, "plan", *flags, "--requests", round(rate * PLAN_SECS))["engines"]
    swing = ["--swing", SWING, "--requests", round(rate * SWING_SECS * MEAN_SHARE)]
    window = ["--warmup", WARMUP_SECS, "--duration", SWING_SECS]
    row = run(binary, "simulate", *flags, *swing, *window, "--autoscale")
    fixed_hours = peak * (SWING_SECS - WARMUP_SECS) / 3600
    print(
        f"| `{name}` | {peak} | {fixed_hours:.1f} | {row['engine_hours']:.1f} "
        f"| {1 - row['engine_hours'] / fixed_hours:.0%} | {row['within_objective']:.1%} "
        f"| {row['refused']} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("build/kvroute"))
    parser.add_argument("--traces", type=Path, nargs="*", default=[])
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--trace-engines", type=int, default=24, help="the most that may run")
    parser.add_argument("--workload-engines", type=int, default=10, help="it sets the load too")
    parser.add_argument("--trace-speed", type=float, default=4)
    options = parser.parse_args()

    print("| Load | Peak | Fixed hours | Autoscaled hours | Saved | Within objective | Refused |")
    print("|---|---|---|---|---|---|---|")
    for trace in options.traces:
        with tempfile.NamedTemporaryFile() as repeated:
            rate = repeat_trace(trace, Path(repeated.name), options.trace_speed)
            flags = ["--trace", repeated.name, "--speed", options.trace_speed]
            compare(options.binary, trace.stem, [*flags, "--engines", options.trace_engines], rate)
    for name in options.workloads:
        flags = ["--workload", name, "--engines", options.workload_engines]
        compare(options.binary, name, flags, WORKLOADS[name] * options.workload_engines)


if __name__ == "__main__":
    main()
