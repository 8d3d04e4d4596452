"""Measures the CPU time that kvroute spends on a request and on a streamed event, beside nginx.

Prints Markdown, with progress on standard error. A failed request fails the run; a missed target
is only marked in the table.
"""

import argparse
import os
import resource
import signal
import subprocess
import sys
from collections import deque
from contextlib import ExitStack
from pathlib import Path

from proxies import PROXIES, SPLIT
from report import Samples, render
from rig import BenchmarkError, Instance, Rig
from scenarios import SCENARIOS, Scenario


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--build",
        type=Path,
        default=Path(__file__).resolve().parents[1] / "build",
        metavar="DIRECTORY",
        help="holds kvroute, bench/bench_engine and bench/bench_load (default: build/)",
    )
    parser.add_argument("--rounds", type=int, default=5, help="after the warm-up (default: 5)")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--proxies", nargs="+", choices=PROXIES, default=list(PROXIES))
    parser.add_argument(
        "--cpus",
        type=int,
        nargs=2,
        default=sorted(os.sched_getaffinity(0))[-2:],
        metavar=("LOAD", "PROXY"),
        help="one for the load and the engines, one for the proxies (default: the last two)",
    )

    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if len(set(arguments.cpus)) != 2:
        parser.error("the benchmark needs two different CPUs")
    return arguments


def entrants(instances: list[Instance], scenario: Scenario) -> list[Instance]:
    return [each for each in instances if each.name != SPLIT or scenario.split_target]


def collect(rig: Rig, instances: list[Instance], scenarios: list[Scenario], rounds: int) -> Samples:
    samples: Samples = {
        scenario: {instance.name: [] for instance in entrants(instances, scenario)}
        for scenario in scenarios
    }
    for number in range(rounds + 1):
        label = f"round {number} of {rounds}" if number else "warm-up"
        for scenario in scenarios:
            # The proxies take turns to go first, so that none always follows the same work.
            order = deque(entrants(instances, scenario))
            order.rotate(-number)
            for instance in order:
                cost_us = rig.measure(instance, scenario)
                print(f"{label}: {scenario.name} {instance.name} {cost_us:.1f} µs", file=sys.stderr)
                if number:
                    samples[scenario][instance.name].append(cost_us)
    return samples


def run(arguments: argparse.Namespace) -> str:
    load_cpu, proxy_cpu = arguments.cpus
    scenarios = [row for name, row in SCENARIOS.items() if name in arguments.scenarios]
    proxies = [row for name, row in PROXIES.items() if name in arguments.proxies]

    with ExitStack() as cleanup:
        rig = Rig(arguments.build.resolve(), proxy_cpu, load_cpu, cleanup)
        engine_ports = rig.start_engines()
        instances = [rig.start_proxy(proxy, engine_ports) for proxy in proxies]
        samples = collect(rig, instances, scenarios, arguments.rounds)
    return render(samples, instances, arguments.rounds)


def main() -> None:
    arguments = parse_arguments()

    # A stream takes two sockets in a proxy, and the usual soft limit is 1,024.
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    # Unwinding is what ends the engines and the proxies.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("cost.py: terminated"))

    try:
        print(run(arguments))
    except (BenchmarkError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cost.py: {error}")


if __name__ == "__main__":
    main()
