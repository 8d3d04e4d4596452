"""Measures what kvroute costs in CPU time, latency and memory, beside other proxies.

Prints Markdown, with progress on standard error. A failed request fails the run; a missed goal is
only marked in the table.
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from costing import measures
from costing.figures import Figure, render
from costing.instructions import COUNTED_ROWS, instruction_counts
from costing.locks import lock_times
from costing.measures import BASELINE, REQUEST_LOADS
from costing.rig import Rig
from downloads import REPOSITORY
from processes import BenchmarkError, progress, run_benchmark
from proxies import KVROUTE, NGINX, PROXIES
from tables import conditions

# Rows that share one set of proxies, and rows that start their own.
SHARED_ROWS = [*REQUEST_LOADS, "events", "latency"]
OWN_ROWS = {
    "memory": measures.memory,
    "gaps": measures.gaps,
    "engines": measures.many_engines,
    "locks": lock_times,
    "observability": measures.observability,
    "split": measures.split,
    "tenants": measures.many_tenants,
}
ROWS = [*SHARED_ROWS, *OWN_ROWS]
GROUPS = {"requests": list(REQUEST_LOADS)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    choices = [*GROUPS, *ROWS]
    add("--only", nargs="+", choices=choices, metavar="ROW", help=f"any of: {', '.join(choices)}")
    add("--proxies", nargs="+", choices=PROXIES, help="(default: all)")
    add("--baseline", type=Path, metavar="PROGRAM", help="another build of kvroute to compare with")
    add("--rounds", type=int, default=5, help="(default: 5)")
    add("--milliseconds", type=int, default=400, help="of each load of requests (default: 400)")
    add(
        "--instructions",
        action="store_true",
        help="count instructions with callgrind instead, by default in kvroute and nginx",
    )
    add(
        "--build",
        type=Path,
        default=REPOSITORY / "build",
        metavar="DIRECTORY",
        help="a build made with -DKVROUTE_TESTS=ON (default: build/)",
    )
    add(
        "--cpus",
        type=int,
        nargs=2,
        default=sorted(os.sched_getaffinity(0))[-2:],
        metavar=("LOAD", "PROXY"),
        help="one for the load and the engines, one for the proxies (default: the last two)",
    )

    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.milliseconds < 1:
        parser.error("--rounds and --milliseconds must be at least 1")
    if len(set(arguments.cpus)) != 2:
        parser.error("the benchmark needs two different CPUs")

    possible = COUNTED_ROWS if arguments.instructions else ROWS
    names = arguments.only or possible
    arguments.only = [row for name in names for row in GROUPS.get(name, [name])]
    if not set(arguments.only) <= set(possible):
        parser.error(f"--instructions has only these rows: {', '.join(possible)}")
    if not arguments.proxies:
        arguments.proxies = [KVROUTE.name, NGINX.name] if arguments.instructions else PROXIES
    return arguments


def shared_rows(rig: Rig, chosen: list[str]) -> Iterator[Figure]:
    with ExitStack() as cleanup:
        fleet = rig.start_engines(cleanup)
        instances = [rig.start_full(proxy, fleet, cleanup) for proxy in rig.proxies]
        for name in REQUEST_LOADS:
            if name in chosen:
                yield measures.request_cpu(rig, instances, name)
        if "events" in chosen:
            yield measures.event_cpu(rig, instances)
        if "latency" in chosen:
            yield from measures.added_latency(rig, instances, fleet)


def timed_rows(rig: Rig, chosen: list[str]) -> Iterator[Figure]:
    if set(chosen) & set(SHARED_ROWS):
        yield from shared_rows(rig, chosen)
    for name, measure in OWN_ROWS.items():
        if name in chosen:
            yield from measure(rig)


def run(arguments: argparse.Namespace) -> str:
    load_cpu, proxy_cpu = arguments.cpus
    proxies = [proxy for name, proxy in PROXIES.items() if name in arguments.proxies]
    if arguments.baseline:
        proxies.append(replace(KVROUTE, name=BASELINE, program=str(arguments.baseline.resolve())))
    build = arguments.build.resolve()
    rig = Rig(build, load_cpu, proxy_cpu, arguments.rounds, arguments.milliseconds, proxies)

    figures: list[Figure] = []
    try:
        figures.extend(
            (instruction_counts if arguments.instructions else timed_rows)(rig, arguments.only)
        )
    except (BenchmarkError, KeyboardInterrupt):
        progress(f"\nWhat was measured before the run stopped:\n\n{render(figures)}\n")
        raise

    rounds = [] if arguments.instructions else [f"Rounds: {rig.rounds}"]
    return f"{render(figures)}\n\n{conditions([*rounds, *rig.versions])}"


if __name__ == "__main__":
    options = parse_arguments()
    run_benchmark(lambda: run(options))
