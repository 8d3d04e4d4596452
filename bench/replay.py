"""Replays a Mooncake-format trace as real requests, through real routers, to simulated engines.

Prints Markdown: hit rate and time to first token (TTFT), beside the simulator's for the same trace.
A failed request fails the run; a missed goal is only marked.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from downloads import REPOSITORY
from processes import BenchmarkError, progress, run_benchmark
from proxies import KVROUTE, PEERS
from replaying.entrants import add_entrant_arguments, choose_entrants
from replaying.plot import draw
from replaying.prompts import PATHS, read_trace, spread
from replaying.report import render, run_cells
from replaying.runs import Setting, replay, simulate

ROUTERS = {proxy.name: proxy for proxy in (KVROUTE, *PEERS)}
CAPACITY_SHARE = 0.7


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("trace", type=Path)
    add_entrant_arguments(parser, ROUTERS)
    add("--apis", nargs="+", choices=PATHS, default=list(PATHS))
    add("--speed", type=float, help="of arrivals (default: 70%% of kvroute's simulated capacity)")
    add("--time-scale", type=float, default=20, help="model seconds in a real one (default: 20)")
    add("--requests", type=int, help="replay only the first so many")
    add(
        "--spread", type=float, metavar="SECONDS", help="delay each arrival at random by up to this"
    )
    add("--engines", type=int, default=8, help="(default: 8)")
    add("--kv-tokens", type=int, default=1_000_000, help="each engine's cache (default: 1000000)")
    add("--plot", type=Path, metavar="FILE.svg")
    add("--build", type=Path, default=REPOSITORY / "build", help="holds kvroute (default: build/)")

    arguments = parser.parse_args()
    for name in ("speed", "time_scale", "requests", "spread", "engines", "kv_tokens"):
        if (value := getattr(arguments, name)) is not None and not value > 0:
            parser.error(f"--{name.replace('_', '-')} must be above zero")
    return arguments


def run(arguments: argparse.Namespace) -> str:
    name = arguments.trace.name
    arrivals = read_trace(arguments.trace, arguments.requests)
    if arguments.spread:
        name += f" (spread over {arguments.spread:g} s)"
        arrivals = spread(arrivals, arguments.spread)

    setting = Setting(
        arguments.build.resolve(),
        arrivals,
        arguments.speed,
        arguments.time_scale,
        arguments.engines,
        arguments.kv_tokens,
    )
    if arguments.speed is None:
        capacity, _ = simulate(setting, "--find-capacity")
        if not capacity:
            raise BenchmarkError("the simulator finds no capacity for this trace: give --speed")
        setting = replace(setting, speed=round(CAPACITY_SHARE * capacity, 2))
    _, simulated = simulate(setting, f"--speed={setting.speed}")

    duration_s = setting.arrivals[-1].time_s / setting.speed / setting.time_scale
    progress(f"speed {setting.speed:g}: each run's arrivals take {duration_s:.0f} s")
    runs = []
    for api in arguments.apis:
        for entrant in choose_entrants(arguments, ROUTERS):
            runs.append(replay(setting, entrant, api))
            progress(" | ".join(run_cells(runs[-1])))

    if arguments.plot:
        title = f"{name} at speed {setting.speed:g}, live before {setting.engines}"
        arguments.plot.write_text(draw(f"{title} simulated engines", simulated, runs))
    return render(setting, name, simulated, runs)


if __name__ == "__main__":
    options = parse_arguments()
    run_benchmark(lambda: run(options))
