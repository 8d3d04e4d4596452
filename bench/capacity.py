"""Prints the tables of docs/simulator.md as Markdown. All engines are simulated.

The figures depend on the seed alone, and not on the machine.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Row = dict[str, Any]

OURS = "least_delay"
RIVALS = [
    "cache_aware",
    "cache_aware_original",
    "loadaware",
    "kvaware",
    "prefixaware",
    "roundrobin",
    "block_cost",
    "block_cost_tuned",
    "affinity_then_load",
    "product",
    "weighted_scores",
]
WORKLOADS = ["shared_prompts", "agent_loops", "hot_prefix", "no_reuse", "mixed_speed"]
TOLD = "--ttft-objective 5s --tpot-objective 100ms"
SMALL_CACHE_TOKENS = 500_000


class Simulator:
    def __init__(self, binary: Path, jobs: int) -> None:
        self.binary = binary
        self.pool = ThreadPoolExecutor(jobs)

    def run(self, source: Sequence[str], flags: str) -> Row:
        command = [str(self.binary), "simulate", "--json", *source, *flags.split()]
        row: Row = json.loads(subprocess.check_output(command))
        return row

    def run_all(self, source: Sequence[str], variants: Iterable[str]) -> list[Row]:
        return list(self.pool.map(lambda flags: self.run(source, flags), variants))

    def capacities(self, source: Sequence[str], policies: Iterable[str]) -> list[Row]:
        return self.run_all(source, (f"--find-capacity --policy {name}" for name in policies))

    def best_rival(self, source: Sequence[str]) -> float:
        """Searches only for those that meet the objective at the best speed so far."""
        best = 0.0
        for name in RIVALS:
            flags = f"--policy {name}"
            if not best or self.run(source, f"{flags} --speed {best}")["within_objective"] >= 0.9:
                best = max(best, self.run(source, f"{flags} --find-capacity")["speed"])
        return best


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("| " + " | ".join(head) + " |\n|" + "---|" * len(head))
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()


def capacity_cell(row: Row) -> str:
    return f"{row['speed']:.2f} ({row['hit_rate']:.0%})" if row["speed"] else "none"


def print_traces(simulator: Simulator, traces: Sequence[tuple[Path, int]]) -> None:
    columns = {}
    with tempfile.TemporaryDirectory() as directory:
        for path, fitted in traces:
            rest = Path(directory, path.name)
            rest.write_text("".join(path.read_text().splitlines(keepends=True)[fitted:]))
            for title, file in ((f"`{path.stem}`", path), (f"From line {fitted + 1:,}", rest)):
                policies = [f"{OURS} {TOLD}", OURS, *RIVALS]
                columns[path, title] = simulator.capacities(["--trace", str(file)], policies)

    names = [f"`{OURS}`, told the objective", *(f"`{name}`" for name in [OURS, *RIVALS])]
    rows = [
        [name, *(capacity_cell(column[i]) for column in columns.values())]
        for i, name in enumerate(names)
    ]
    for name, key in (("One pooled", "pooled_hit_rate"), ("An endless", "endless_hit_rate")):
        rows.append([f"{name} cache", *(f"({column[0][key]:.0%})" for column in columns.values())])
    print_table(["Policy", *(title for _, title in columns)], rows)


def print_tails(simulator: Simulator, traces: Sequence[tuple[Path, int]]) -> None:
    def row(path: Path, speed: float) -> list[str]:
        flags = f"--policy {OURS} --speed {speed}"
        untold, told = simulator.run_all(["--trace", str(path)], [flags, f"{flags} {TOLD}"])
        figures = {"within_objective": ".1%", "ttft_mean_s": ".2f", "ttft_p99_s": ".2f"}
        pairs = [f"{untold[key]:{form}} / {told[key]:{form}}" for key, form in figures.items()]
        return [f"`{path.stem}`", f"{speed}", *pairs, f"{told['held_max_s']:.1f}"]

    print_table(
        ["Trace", "Speed", "Within objective", "Mean TTFT, s", "p99 TTFT, s", "Longest hold, s"],
        (row(path, speed) for path, _ in traces for speed in (1.0, 1.5, 2.0, 2.2)),
    )


def print_workloads(simulator: Simulator, sizes: Sequence[int]) -> None:
    def shares(source: Sequence[str], variants: Sequence[str]) -> list[str]:
        best = simulator.pool.submit(simulator.best_rival, source)
        rows = simulator.capacities(source, (f"{OURS} {flags}" for flags in variants))
        return [f"{row['speed'] / best.result():.2f}" for row in rows]

    def row(workload: str) -> list[str]:
        cells = [f"`{workload}`"]
        for size in sizes:
            source = ["--workload", workload, "--engines", str(size)]
            cells.append(" / ".join(shares(source, ["", TOLD])))
        small = ["--workload", workload, "--kv-tokens", str(SMALL_CACHE_TOKENS)]
        guesses = [f"--engine-cache-tokens {SMALL_CACHE_TOKENS * n // 2}" for n in (1, 4)]
        return cells + shares(small, guesses)

    head = ["Workload", *(f"{size} engines" for size in sizes), "Guess halved", "Guess doubled"]
    print_table(head, map(row, WORKLOADS))


def trace_argument(text: str) -> tuple[Path, int]:
    path, _, fitted = text.rpartition(":")
    return Path(path), int(fitted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    binary = Path(__file__).resolve().parents[1] / "build" / "kvroute"
    parser.add_argument("--binary", type=Path, default=binary, help="default: build/kvroute")
    parser.add_argument(
        "--traces",
        nargs="+",
        type=trace_argument,
        default=[],
        metavar="FILE:LINES",
        help="each trace, and how many of its first lines were used for fitting",
    )
    parser.add_argument(
        "--engines",
        nargs="*",
        type=int,
        default=[2, 8, 64],
        help="fleet sizes for the generated workloads; none skips them (default: 2 8 64)",
    )
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="replays at once (default: one a CPU)"
    )
    arguments = parser.parse_args()

    simulator = Simulator(arguments.binary, arguments.jobs)
    if arguments.traces:
        print_traces(simulator, arguments.traces)
        print_tails(simulator, arguments.traces)
    if arguments.engines:
        print_workloads(simulator, arguments.engines)


if __name__ == "__main__":
    main()
