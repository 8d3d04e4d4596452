"""Plays coding agents in a closed loop, through real routers, to simulated engines.

There are more agents than the caches hold. Prints Markdown: turns a second, hit rate and time to
first token (TTFT), beside the simulator's for the same conversations. The routers run at the same
time, each before engines of its own. A failed request fails the run; a missed goal is only marked.
"""

import argparse
from contextlib import ExitStack
from pathlib import Path

from downloads import REPOSITORY
from looping.engines import EngineModel
from looping.loop import Window
from looping.report import render
from looping.runs import ROUTERS, Setting, calibrated, play
from processes import run_benchmark
from replaying.entrants import add_entrant_arguments, choose_entrants


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_entrant_arguments(parser, ROUTERS)
    add("--agents", type=int, default=96, help="(default: 96)")
    add("--engines", type=int, default=4, help="(default: 4)")
    add("--warmup", type=float, default=600, help="in the model's seconds (default: 600)")
    add("--duration", type=float, default=1800, help="with the warm-up (default: 1800)")
    add("--time-scale", type=float, default=20, help="model seconds in a real one (default: 20)")
    add(
        "--shrink",
        type=int,
        default=8,
        choices=[1, 2, 4, 8, 16],
        help="divides every count of tokens, to save CPU time (default: 8)",
    )
    add("--seed", type=int, default=1, help="of the conversations' lengths (default: 1)")
    add("--build", type=Path, default=REPOSITORY / "build", help="holds kvroute (default: build/)")

    arguments = parser.parse_args()
    for name in ("agents", "engines", "warmup", "time_scale"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be above zero")
    if not arguments.duration > arguments.warmup:
        parser.error("--duration includes --warmup, and so must be longer")
    return arguments


def run(arguments: argparse.Namespace) -> str:
    engines = EngineModel(arguments.engines, arguments.shrink, arguments.time_scale)
    window = Window(arguments.warmup, arguments.duration)
    setting = Setting(arguments.build.resolve(), engines, arguments.agents, window, arguments.seed)
    routers = {name: calibrated(proxy, engines) for name, proxy in ROUTERS.items()}
    with ExitStack() as cleanup:
        entrants = choose_entrants(arguments, routers)
        runs = play(setting, {one: engines.serve(setting.build, cleanup) for one in entrants})
    return render(setting, "simulated engines", runs)


if __name__ == "__main__":
    options = parse_arguments()
    run_benchmark(lambda: run(options))
